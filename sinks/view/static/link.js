// Talking to the page's process.

const token = new URLSearchParams(location.search).get("token");
const headers = { Authorization: `Bearer ${token}` };
const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, int32: Int32Array, float32: Float32Array };
const PATIENCE = 4000;

export async function fetchNews(after, wishes) {
  const query = new URLSearchParams({ after, wishes: JSON.stringify(wishes) });
  const response = await fetch(`/news?${query}`, {
    headers,
    signal: AbortSignal.timeout(PATIENCE),
  });
  if (!response.ok) throw new Error(await response.text());
  const buffer = await response.arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  const text = new TextDecoder().decode(new Uint8Array(buffer, 4, length));
  return JSON.parse(text, (_, value) =>
    ARRAYS[value?.$] ? new ARRAYS[value.$](buffer, 4 + length + value.at, value.length) : value,
  );
}

// Resolves to why the order was refused, or to "".
export async function order(path, body = {}) {
  try {
    const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
    return await response.text();
  } catch {
    return "The run does not answer.";
  }
}
