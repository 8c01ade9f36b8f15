// Frames with their cells' outlines, and the cells' scrolling traces.

import { fieldOf, isFixed } from "../controls.js";
import { checkbox, figure, html, key, svg, write } from "../dom.js";
import { Picture } from "../pictures.js";
import { AXIS, LABEL, plotIn, withGaps } from "../plots.js";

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

// The cells whose traces were asked for, by the name of their activity.
const pinned = new Map();
addEventListener("run", () => pinned.clear());

// The cells that these parameters name, by the part that they play.
function rolesOf(picks) {
  const ids = (wanted) =>
    picks.filter(([, name]) => wanted(name)).flatMap((pick) => fieldOf(...pick)?.control.ids ?? []);
  return { watched: ids((name) => name !== "targets"), target: ids((name) => name === "targets") };
}

class Cells {
  constructor(body, { activity, picks }) {
    Object.assign(this, {
      activity,
      picks,
      picture: new Picture(),
      layer: svg("g"),
      shapes: new Map(),
      silent: [],
    });
    const { stage, overlay, tools } = this.picture;
    overlay.append(this.layer);
    body.append(stage, tools);
    // A single frame of a calcium movie is mostly noise.
    const average = this.picture.averaging(true);
    this.settable = isFixed ? [] : picks;
    const actions = this.settable
      .map(([node, name]) => `sets ${node}.${name}`)
      .concat("shows its trace");
    this.action = html("select", {}, ...actions.map((text) => html("option", {}, text)));
    stage.classList.add("no-numbers");
    const more = [
      html("label", { title: "Shift-click adds or removes a cell" }, "a click", this.action),
      checkbox("outlines", true, (on) => stage.classList.toggle("no-outlines", !on)),
      checkbox("ids", false, (on) => stage.classList.toggle("no-numbers", !on)),
      average,
    ];
    body.append(html("div", { className: "tools" }, ...more));
    // Not "click", which is lost if the cell is redrawn while the button is down.
    this.layer.onpointerdown = ({ target, button, shiftKey }) =>
      button || this.choose(+target.dataset.id, shiftKey);
  }

  show({ picture, cells, silent, shift }) {
    this.picture.show(picture, { shift: shift?.map((by) => Math.round(by / picture.step)) });
    if (cells) this.outline(cells, picture.step);
    if (silent) this.silent = silent;
    this.mark();
  }

  outline(cells, step) {
    const gone = new Map(this.shapes);
    for (const [id, [x, y, points]] of Object.entries(cells)) {
      if (!gone.delete(+id)) {
        const shape = svg(
          "polygon",
          { class: "cell", "data-id": id },
          svg("title", {}, `cell ${id}`),
        );
        this.shapes.set(+id, [shape, svg("text", { x, y }, id)]);
        this.layer.prepend(shape);
        this.layer.append(this.shapes.get(+id)[1]);
        this.marked = "";
      }
      const [shape] = this.shapes.get(+id);
      if (shape.getAttribute("points") !== points) shape.setAttribute("points", points);
    }
    for (const [id, parts] of gone) {
      parts.forEach((part) => part.remove());
      this.shapes.delete(id);
    }
    this.layer.setAttribute("transform", `scale(${1 / step})`);
    this.layer.setAttribute("font-size", step * this.picture.fontSize());
  }

  mark() {
    const roles = { ...rolesOf(this.picks), pinned: pinned.get(this.activity) ?? [] };
    const marks = JSON.stringify([roles, this.silent]);
    if (marks === this.marked) return;
    this.marked = marks;
    const silent = new Set(this.silent);
    for (const [id, [shape, number]] of this.shapes) {
      const own = Object.keys(roles).filter((role) => roles[role].includes(id));
      shape.setAttribute("class", ["cell", ...own].join(" "));
      shape.classList.toggle("silent", silent.has(id));
      shape.firstChild.textContent = `cell ${id}${silent.has(id) ? ", silent" : ""}`;
      number.classList.toggle("chosen", own.length > 0);
    }
  }

  choose(id, isAdding) {
    const toggled = (ids) =>
      ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id];
    const pick = this.settable[this.action.selectedIndex];
    if (pick) {
      const field = fieldOf(...pick);
      field.send(
        (isAdding && field.control.takes_many ? toggled(field.control.ids) : [id]).join(", "),
      );
    } else {
      pinned.set(this.activity, toggled(pinned.get(this.activity) ?? []));
    }
  }
}

class Traces {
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

  request() {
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

export const WIDGETS = { cells: Cells, traces: Traces };
