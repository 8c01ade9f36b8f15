// Scrolling traces and learning curves, on uPlot.

import { fieldOf, rolesOf } from "./controls.js";
import { COLOURS, figure, html, key, write } from "./dom.js";
import { pinned } from "./pictures.js";

const AXIS = { stroke: "#9aa4b0", grid: { stroke: "#ffffff10", width: 1 }, ticks: { show: false } };
const LABEL = { labelSize: 18, labelFont: "12px system-ui, sans-serif", size: 26 };
const COLOUR = {
  watched: "#57b8ff",
  target: "#ff6b6b",
  pinned: "#ffffff",
  other: "#a3adb9",
  spike: "#5ec98a",
  stimulus: "#ffb347",
};
const LANE_HEIGHTS = [0.25, 0.5, 1, 2, 4, 8, 16, 32];
const LEAST_SPIKE = 0.05; // of a lane

function plotIn(stage, options) {
  const size = () => ({ width: stage.clientWidth, height: stage.clientHeight });
  const common = { legend: { show: false }, cursor: { show: false }, ...size() };
  const plot = new uPlot({ ...common, ...options }, null, stage);
  const observer = new ResizeObserver(() =>
    plot.root.isConnected ? plot.setSize(size()) : observer.disconnect(),
  );
  observer.observe(stage);
  return plot;
}

function withGaps(values, gain = 1, offset = 0) {
  const line = new Array(values.length);
  for (let at = 0; at < line.length; at++)
    line[at] = Number.isFinite(values[at]) ? gain * values[at] + offset : null;
  return line;
}

export class Traces {
  constructor(body, { title, picks }) {
    Object.assign(this, {
      title,
      picks,
      page: 0,
      stage: html("div", { className: "stage" }),
      scale: html("span"),
    });
    const turn = (text, by) =>
      html("button", { title: "Other cells", onclick: () => (this.page += by) }, text);
    const keys = picks.length ? ["watched", "target", "spike", "stimulus"] : ["spike"];
    const tools = [
      turn("‹", -1),
      turn("›", 1),
      this.scale,
      ...keys.map((name) => key(COLOUR[name], name)),
    ];
    body.append(this.stage, html("div", { className: "tools" }, ...tools));
  }

  wish() {
    const { watched, target } = rolesOf(this.picks);
    return [[...watched, ...target, ...(pinned.get(this.title) ?? [])].slice(0, 64), this.page];
  }

  show(traces) {
    const { ids, dff, seconds, end } = traces;
    this.traces = traces;
    const peaks = dff.map((line) => line.reduce((most, value) => (value > most ? value : most), 0));
    // One very bright cell may reach into the row above, but the top row has none to reach into.
    const usual = peaks.toSorted((a, b) => a - b)[Math.floor(0.75 * (peaks.length - 1))];
    const peak = Math.max(usual ?? 0, ...peaks.map((most, row) => most / (row ? 2 : 1)));
    this.lane = LANE_HEIGHTS.find((height) => 1.3 * height >= peak) ?? peak;
    write(this.scale, `rows are ${figure(this.lane)} ΔF/F apart`);
    const chosen = { ...rolesOf(this.picks), pinned: pinned.get(this.title) ?? [] };
    const roles = ids.map(
      (id) => Object.keys(chosen).find((role) => chosen[role].includes(id)) ?? "other",
    );
    if (`${ids} ${roles}` !== this.layout) this.layOut(ids, roles);
    this.plot.setData([
      withGaps(seconds, 1, end),
      ...dff.map((line, n) => withGaps(line, 1 / this.lane, -n)),
    ]);
  }

  layOut(ids, roles) {
    this.layout = `${ids} ${roles}`;
    this.plot?.destroy();
    this.plot = plotIn(this.stage, {
      scales: {
        x: { time: false, range: () => this.traces.span },
        y: { range: [0.6 - Math.max(ids.length, 1), 1.3] },
      },
      axes: [
        { ...AXIS, ...LABEL, label: "seconds" },
        {
          ...AXIS,
          size: 62,
          splits: () => ids.map((_, n) => -n).reverse(),
          values: (_, lanes) => lanes.map((y) => `cell ${ids[-y]}`),
        },
      ],
      series: [
        {},
        ...roles.map((role) => ({ stroke: COLOUR[role], width: 1, points: { show: false } })),
      ],
      hooks: { drawAxes: [(plot) => this.annotate(plot)] },
    });
  }

  annotate(plot) {
    const { ctx, bbox } = plot;
    const { ids, seconds, end, spikes, stimuli } = this.traces;
    const x = (value) => Math.round(plot.valToPos(value, "x", true));
    const y = (value) => Math.round(plot.valToPos(value, "y", true));
    const pixel = Math.round(devicePixelRatio);
    ctx.save();
    ctx.fillStyle = `${COLOUR.stimulus}b0`;
    for (const time of stimuli) ctx.fillRect(x(time), bbox.top, pixel, bbox.height);
    ctx.fillStyle = COLOUR.spike;
    spikes.forEach((line, n) =>
      line.forEach(
        (size, at) =>
          size > LEAST_SPIKE * this.lane &&
          ctx.fillRect(x(seconds[at] + end), y(-n - 0.15), pixel, 5 * pixel),
      ),
    );
    // A threshold on the mean of several cells belongs to no one row.
    ctx.fillStyle = COLOUR.watched;
    for (const [node, name] of this.picks) {
      const cells = fieldOf(node, name)?.control.ids ?? [];
      const level = fieldOf(node, "threshold")?.control.text / this.lane;
      const row = name === "cells" && cells.length === 1 ? ids.indexOf(cells[0]) : -1;
      if (row < 0 || !this.traces.thresholds.includes(node) || !(Math.abs(level) <= 1.3)) continue;
      for (let left = 0; left < bbox.width; left += 8 * pixel)
        ctx.fillRect(bbox.left + left, y(level - row), 4 * pixel, pixel);
    }
    ctx.restore();
  }
}

export class Curves {
  constructor(body) {
    Object.assign(this, { body, plots: [] });
  }

  show({ charts }) {
    const layout = JSON.stringify(charts.map(({ label, names }) => [label, names]));
    if (layout !== this.layout) {
      this.layout = layout;
      this.plots.forEach((plot) => plot.destroy());
      const stages = charts.map(() => html("div", { className: "stage" }));
      const keys = ({ names }) =>
        names.length > 1 ? names.map((name, n) => key(COLOURS[n % COLOURS.length], name)) : [];
      this.body.replaceChildren(
        ...charts.flatMap((chart, n) => [
          stages[n],
          html("div", { className: "tools" }, ...keys(chart)),
        ]),
      );
      this.plots = charts.map((chart, n) => curveIn(stages[n], chart));
    }
    charts.forEach(({ x, lines }, n) =>
      this.plots[n].setData([Array.from(x), ...lines.map((line) => withGaps(line))]),
    );
  }
}

function curveIn(stage, { label, x_label, names }) {
  const range = (_, least, most) => (least < most ? [least, most] : [least - 1, most + 1]);
  // Left to itself, uPlot draws a line of zeros on a scale up to 100.
  const levels = (_, least, most) =>
    least || most ? uPlot.rangeNum(least, most, 0.1, true) : [0, 1];
  return plotIn(stage, {
    scales: { x: { time: false, range }, y: { range: levels } },
    axes: [
      { ...AXIS, ...LABEL, label: x_label, space: 70 },
      {
        ...AXIS,
        ...LABEL,
        label: label || (names.length > 1 ? "" : names[0]),
        size: 48,
        space: 24,
      },
    ],
    series: [{}, ...names.map((_, n) => ({ stroke: COLOURS[n % COLOURS.length], width: 1.5 }))],
  });
}
