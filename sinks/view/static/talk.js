// Agents in a ring, with an arrow for what each hears of another; and who spoke on which step.

import { COLOURS, html, svg } from "./dom.js";

const RADIUS = 150;
const DOT = 26;
const RECENT = 4; // steps for which a speaker stays lit

export class Talk {
  constructor(body) {
    this.ring = svg("svg", { viewBox: "-200 -200 400 400", "font-size": 12 });
    this.raster = svg("svg", { viewBox: "0 0 400 400", "font-size": 12 });
    const stages = [this.ring, this.raster].map((part) =>
      html("div", { className: "stage" }, part),
    );
    const note =
      "An arrow is as wide as the share of recent steps on which it carried a message. A tall mark is a message.";
    body.append(
      html("div", { className: "side-by-side" }, ...stages),
      html("div", { className: "tools" }, note),
    );
  }

  show({ names, turns, heard }) {
    const colour = (n) => COLOURS[n % COLOURS.length];
    const places = names.map((_, n) => {
      const angle = (2 * Math.PI * n) / names.length;
      return [RADIUS * Math.sin(angle), -RADIUS * Math.cos(angle)];
    });
    const arrows = heard.flatMap((shares, to) =>
      [...shares].flatMap((share, from) =>
        share && from !== to ? [arrow(places[from], places[to], share, colour(from))] : [],
      ),
    );
    const dots = names.flatMap((name, n) => {
      const [x, y] = places[n];
      const latest = Math.max(...turns[n].subarray(-RECENT));
      const look = {
        fill: latest === 2 ? colour(n) : "#1a1e23",
        stroke: colour(n),
        opacity: latest ? 1 : 0.35,
      };
      return [
        svg("circle", { cx: x, cy: y, r: DOT, "stroke-width": 2, ...look }),
        svg("text", { x, y }, name),
      ];
    });
    this.ring.replaceChildren(...arrows, ...dots);

    const row = Math.min(370 / names.length, 50);
    const rows = names.flatMap((name, n) => {
      const y = 190 + row * (n - (names.length - 1) / 2);
      const marks = (kind, reach) =>
        [...turns[n]]
          .map((turn, at) =>
            turn === kind ? `M${75 + (320 * at) / turns[n].length} ${y - reach}v${2 * reach}` : "",
          )
          .join("");
      return [
        svg("text", { x: 34, y }, name),
        svg("path", { d: marks(1, 1), stroke: "#6b7480", "stroke-width": 2 }),
        svg("path", { d: marks(2, row * 0.3), stroke: colour(n), "stroke-width": 2 }),
      ];
    });
    const y = 205 + (row * names.length) / 2;
    this.raster.replaceChildren(
      ...rows,
      svg("text", { x: 235, y }, `the last ${turns[0].length} steps`),
    );
  }
}

// It runs a little to one side, so that the answer has room beside it.
function arrow([x0, y0], [x1, y1], share, colour) {
  const [start, end, width] = [DOT + 3, Math.hypot(x1 - x0, y1 - y0) - DOT - 3, 1 + 5 * share];
  const transform = `translate(${x0} ${y0}) rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI}) translate(0 6)`;
  const [shaft, head] = [width / 2, 3 + width / 2];
  const d = `M${start} ${-shaft}H${end - 11}V${-head}L${end} 0L${end - 11} ${head}V${shaft}H${start}Z`;
  return svg("path", { d, transform, fill: colour, opacity: 0.5 + share / 2, class: "arrow" });
}
