// Agents in a ring, with an arrow for what each hears of another; and who spoke on which step.

import { COLOURS, html, svg } from "../dom.js";

const RADIUS = 150;
const DOT = 31;
const ROW = 24;
const RECENT = 4; // steps for which a speaker stays lit

class Talk {
  constructor(body) {
    this.ring = svg("svg", { viewBox: "-185 -185 370 370", "font-size": 12.5 });
    this.raster = svg("svg", { "font-size": 12 });
    const stages = [this.ring, this.raster].map((part) =>
      html("div", { className: "stage" }, part),
    );
    const note =
      "A wider arrow has carried more of late. Below, a tall mark is a message and a dot is silence.";
    stages[0].style.flex = 2;
    body.append(...stages, html("div", { className: "tools" }, note));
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

    const rows = names.flatMap((name, n) => {
      const y = ROW * (n + 0.5);
      const marks = (kind, reach) =>
        [...turns[n]]
          .map((turn, at) => (turn === kind ? `M${90 + 4 * at} ${y - reach}v${2 * reach}` : ""))
          .join("");
      return [
        svg("text", { x: 44, y }, name),
        svg("path", { d: marks(1, 1), stroke: "#6b7480", "stroke-width": 3 }),
        svg("path", { d: marks(2, ROW / 3), stroke: colour(n), "stroke-width": 3 }),
      ];
    });
    const [steps, y] = [turns[0].length, ROW * (names.length + 0.5)];
    this.raster.setAttribute("viewBox", `0 0 ${92 + 4 * steps} ${y + ROW / 2}`);
    this.raster.replaceChildren(
      ...rows,
      svg("text", { x: 90 + 2 * steps, y }, `the last ${steps} steps`),
    );
  }
}

// It runs a little to one side, so that the answer has room beside it.
function arrow([x0, y0], [x1, y1], share, colour) {
  const [start, end, width] = [DOT + 3, Math.hypot(x1 - x0, y1 - y0) - DOT - 3, 1 + 7 * share];
  const transform = `translate(${x0} ${y0}) rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI}) translate(0 6)`;
  const [shaft, head] = [width / 2, 3 + width / 2];
  const d = `M${start} ${-shaft}H${end - 11}V${-head}L${end} 0L${end - 11} ${head}V${shaft}H${start}Z`;
  return svg("path", { d, transform, fill: colour, opacity: 0.5 + share / 2, class: "arrow" });
}

export const WIDGETS = { talk: Talk };
