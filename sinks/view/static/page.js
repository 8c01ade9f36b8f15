// Asks for news, shows it, and asks again.

import { Cloud } from "./cloud.js";
import { clearControls, showControls } from "./controls.js";
import { byId, fillTable, html, write } from "./dom.js";
import { showGraph, showHealth } from "./health.js";
import { fetchNews, order } from "./link.js";
import { Frames, Game, Segments, pinned } from "./pictures.js";
import { Curves, Traces } from "./plots.js";
import { Talk } from "./talk.js";

const [SHORTEST_TURN, LONGEST_TURN] = [100, 500]; // ms
// The browser may share its cores with the loop, so it draws for at most this share of the time.
const DUTY = 0.1;
const SILENCE = 4000;

class Table {
  constructor(body) {
    this.rows = body.appendChild(html("div", { className: "rows" }));
  }
  show({ table }) {
    fillTable(this.rows, table);
  }
}

class Text {
  constructor(body) {
    this.text = body.appendChild(html("pre"));
  }
  show({ text }) {
    write(this.text, text);
  }
}

const WIDGETS = {
  frames: Frames,
  segments: Segments,
  game: Game,
  traces: Traces,
  curves: Curves,
  cloud: Cloud,
  talk: Talk,
  table: Table,
  text: Text,
};
const panels = new Map();
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function addPanel(number, drawn) {
  panels.get(number)?.section.remove();
  const [caption, body] = [html("small"), html("div")];
  const section = html(
    "section",
    { className: `panel ${drawn.kind}` },
    html("h2", {}, drawn.title, " ", caption),
    body,
  );
  section.style.order = number;
  body.style.display = "contents";
  byId("panels").append(section);
  panels.set(number, {
    kind: drawn.kind,
    section,
    caption,
    widget: new WIDGETS[drawn.kind](body, drawn),
  });
}

function show(news) {
  if (news.run) {
    panels.clear();
    pinned.clear();
    byId("panels").replaceChildren();
    clearControls();
    showGraph(news.run.svg);
    write(byId("recorded"), news.run.is_recorded ? "logged in the recording" : "not recorded");
  }
  if (news.controls) showControls(news.controls);
  if (news.health) showHealth(news.health);
  const changed = Object.entries(news.panels);
  // All are placed before any is drawn, so that each knows its size.
  for (const [number, drawn] of changed)
    if (panels.get(number)?.kind !== drawn.kind) addPanel(number, drawn);
  for (const [number, drawn] of changed) {
    write(panels.get(number).caption, drawn.caption);
    panels.get(number).widget.show(drawn);
  }
}

function showState(state) {
  const isBad = state === "failed" || state === "no contact";
  write(byId("state"), state);
  byId("state").className = `pill ${state === "running" ? "good" : isBad ? "bad" : ""}`;
  byId("fields").disabled = state !== "running";
  document.body.classList.toggle("stale", state === "no contact");
  document.title = `Ranvier: ${state}`;
}

// A hidden tab gets no animation frames, and so asks for nothing.
async function timeToPaint() {
  await new Promise(requestAnimationFrame);
  const began = performance.now();
  await sleep(0);
  return performance.now() - began;
}

async function follow() {
  let [version, state, heardAt, cost] = [0, "starting", 0, 0];
  for (;;) {
    const turn = sleep(Math.min(Math.max(cost / DUTY, SHORTEST_TURN), LONGEST_TURN));
    const wishing = [...panels].filter(([, { widget }]) => widget.wish);
    const wishes = Object.fromEntries(
      wishing.map(([number, { widget }]) => [number, widget.wish()]),
    );
    const news = await fetchNews(version, wishes).catch((error) => error);
    if (news instanceof Error) {
      if (news.name !== "TimeoutError" && (state === "ended" || state === "failed"))
        return showState(state);
      showState("no contact");
      await sleep(1000);
      continue;
    }
    version = news.version;
    if (news.health) [state, heardAt] = [news.health.state, performance.now()];
    const began = performance.now();
    show(news);
    const scripting = performance.now() - began;
    if (news.closed)
      return showState(state === "running" ? "no contact" : state === "failed" ? state : "ended");
    const isSilent = state === "running" && performance.now() - heardAt > SILENCE;
    showState(isSilent ? "running, but slow to answer" : state);
    cost += (scripting + (await timeToPaint()) - cost) / 4;
    await turn;
  }
}

byId("stop").onclick = async () => {
  write(byId("stop"), "Stopping");
  const refusal = await order("/stop");
  if (refusal) write(byId("stop"), "Stop: no answer");
};
await follow();
Object.assign(byId("stop"), { disabled: true, textContent: "Stop" });
