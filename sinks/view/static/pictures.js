// Frames with cell outlines, segments, and games.

import { fieldOf, rolesOf } from "./controls.js";
import { RGB, checkbox, figure, fillTable, html, svg } from "./dom.js";

// The cells whose traces were asked for, by the name of their activity.
export const pinned = new Map();

class Picture {
  constructor() {
    this.canvas = html("canvas");
    this.overlay = svg("svg");
    this.stage = html("div", { className: "stage" }, this.canvas, this.overlay);
    this.auto = html("input", { type: "checkbox", checked: true, onchange: () => this.repaint() });
    this.tools = html("div", { className: "tools" });
    this.ends = ["black", "white"].map((name) => {
      const slider = html("input", { type: "range", step: "any", ariaLabel: name });
      const shown = html("output");
      slider.oninput = () => {
        this.auto.checked = false;
        this.repaint();
      };
      this.tools.append(html("label", {}, name, slider, shown));
      return { slider, shown };
    });
    this.tools.append(html("label", {}, this.auto, "auto"));
  }

  show(picture, tint) {
    Object.assign(this, { picture, tint });
    this.repaint();
  }

  repaint() {
    const { canvas, picture } = this;
    const {
      levels,
      offset,
      gain,
      size: [width, height, channels],
    } = picture;
    if (canvas.width !== width || canvas.height !== height || !this.image) {
      Object.assign(canvas, { width, height });
      this.overlay.setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
      this.image = new ImageData(width, height);
      this.image.data.fill(255);
    }
    const [black, white] = this.contrast().map((value) => (value - offset) / gain);
    const scale = 255 / (white - black || 1);
    const { data } = this.image;
    const next = channels === 1 ? 0 : 1;
    for (let from = 0, to = 0; to < data.length; from += channels, to += 4) {
      data[to] = (levels[from] - black) * scale;
      data[to + 1] = (levels[from + next] - black) * scale;
      data[to + 2] = (levels[from + 2 * next] - black) * scale;
    }
    this.tint?.(data);
    canvas.getContext("2d").putImageData(this.image, 0, 0);
  }

  contrast() {
    const { least, low, high, most } = this.picture;
    if (this.auto.checked) {
      // Eased, or the picture would flicker with the noise. A new scene is followed at once.
      const ease = (old, value) =>
        Math.abs(value - old) < (high - low) / 4 ? old + (value - old) / 8 : value;
      this.range = [low, high].map((value, end) => ease(this.range?.[end], value));
    } else {
      this.range = this.ends.map(({ slider }) => +slider.value);
    }
    this.ends.forEach(({ slider, shown }, end) => {
      if (this.auto.checked) {
        const [min, max] = [Math.min(least, this.range[0]), Math.max(most, this.range[1])];
        Object.assign(slider, { min, max, value: this.range[end] });
      }
      shown.value = figure(this.range[end]);
    });
    return this.range;
  }

  // In the overlay's units, so that it is 11 px on the screen.
  fontSize() {
    const [width, height] = this.picture.size;
    return 11 * Math.max(width / this.stage.clientWidth, height / this.stage.clientHeight);
  }
}

export class Frames {
  constructor(body, { activity, picks }) {
    Object.assign(this, {
      activity,
      picks,
      picture: new Picture(),
      layer: svg("g"),
      shapes: new Map(),
    });
    const { stage, overlay, tools } = this.picture;
    overlay.append(this.layer);
    body.append(stage, tools);
    if (!activity) return;
    const actions = picks.map(([node, name]) => `sets ${node}.${name}`).concat("shows its trace");
    this.action = html("select", {}, ...actions.map((text) => html("option", {}, text)));
    stage.classList.add("no-numbers");
    const more = [
      html("label", { title: "Shift-click adds or removes a cell" }, "a click", this.action),
      checkbox("outlines", true, (on) => stage.classList.toggle("no-outlines", !on)),
      checkbox("ids", false, (on) => stage.classList.toggle("no-numbers", !on)),
    ];
    body.append(html("div", { className: "tools" }, ...more));
    // Not "click", which is lost if the cell moves or is redrawn while the button is down.
    this.layer.onpointerdown = ({ target, button, shiftKey }) =>
      button || this.choose(+target.dataset.id, shiftKey);
  }

  show({ picture, cells, shift }) {
    this.picture.show(picture);
    if (cells) this.outline(cells, picture.step);
    if (!shift) return;
    this.layer.setAttribute(
      "transform",
      `scale(${1 / picture.step}) translate(${-shift[1]} ${-shift[0]})`,
    );
    this.mark();
  }

  outline({ ids, centres, outlines }, step) {
    const entries = ids.map((id, n) => {
      const points = Array.from(outlines[n], (_, at) => outlines[n][at ^ 1].toFixed(1)).join(" ");
      const shape = svg(
        "polygon",
        { points, class: "cell", "data-id": id },
        svg("title", {}, `cell ${id}`),
      );
      return [id, [shape, svg("text", { y: centres[2 * n], x: centres[2 * n + 1] }, `${id}`)]];
    });
    this.shapes = new Map(entries);
    this.marked = "";
    this.layer.setAttribute("font-size", step * this.picture.fontSize());
    this.layer.replaceChildren(
      ...[0, 1].flatMap((part) => entries.map(([, parts]) => parts[part])),
    );
  }

  mark() {
    const roles = { ...rolesOf(this.picks), pinned: pinned.get(this.activity) ?? [] };
    if (JSON.stringify(roles) === this.marked) return;
    this.marked = JSON.stringify(roles);
    for (const [id, [shape, number]] of this.shapes) {
      const own = Object.keys(roles).filter((role) => roles[role].includes(id));
      shape.setAttribute("class", ["cell", ...own].join(" "));
      number.classList.toggle("chosen", own.length > 0);
    }
  }

  choose(id, isAdding) {
    const toggled = (ids) =>
      ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id];
    const pick = this.picks[this.action.selectedIndex];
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

export class Segments {
  constructor(body) {
    this.picture = new Picture();
    this.isTinted = true;
    const { stage, tools } = this.picture;
    const setTinted = (on) => {
      this.isTinted = on;
      this.picture.repaint();
    };
    tools.append(
      checkbox("labels", true, setTinted),
      checkbox("ids", true, (on) => stage.classList.toggle("no-numbers", !on)),
    );
    body.append(stage, tools);
  }

  show({ picture, labels, ids, centres }) {
    this.picture.show(picture, (data) => this.isTinted && tint(data, labels, picture.size[0]));
    const { overlay } = this.picture;
    overlay.setAttribute("font-size", this.picture.fontSize());
    overlay.replaceChildren(
      ...ids.map((id, n) => svg("text", { y: centres[2 * n], x: centres[2 * n + 1] }, `${id}`)),
    );
  }
}

function tint(data, labels, width) {
  for (let at = 0; at < labels.length; at++) {
    const id = labels[at];
    if (id <= 0) continue;
    const isInside =
      labels[at - 1] === id &&
      labels[at + 1] === id &&
      labels[at - width] === id &&
      labels[at + width] === id;
    const colour = RGB[id % RGB.length];
    for (let channel = 0; channel < 3; channel++) {
      data[4 * at + channel] += (colour[channel] - data[4 * at + channel]) * (isInside ? 0.15 : 1);
    }
  }
}

export class Game {
  constructor(body) {
    this.picture = new Picture();
    this.picture.contrast = () => {
      const { levels, least, most } = this.picture.picture;
      return levels instanceof Uint8Array ? [0, 255] : [least, most];
    };
    this.rows = html("div", { className: "rows" });
    body.append(html("div", { className: "side-by-side" }, this.picture.stage, this.rows));
  }

  show({ picture, table }) {
    this.picture.stage.hidden = !picture;
    this.rows.hidden = !table.rows.length;
    if (picture) this.picture.show(picture);
    fillTable(this.rows, table);
  }
}
