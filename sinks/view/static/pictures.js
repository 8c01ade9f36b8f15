// Frames with cell outlines, segments, and games.

import { fieldOf, isFixed, rolesOf } from "./controls.js";
import { RGB, checkbox, figure, fillTable, html, svg, write } from "./dom.js";

// The cells whose traces were asked for, by the name of their activity.
export const pinned = new Map();

const NEWEST_SHARE = 0.25; // of a running average

function greys(black, scale) {
  const table = new Int32Array(1 << 16);
  for (let level = 0; level < table.length; level++) {
    const grey = Math.min(Math.max((level - black) * scale, 0), 255) | 0;
    table[level] = (grey * 0x010101) | (255 << 24);
  }
  return table;
}

function paintGrey(data, levels, table) {
  const pixels = new Int32Array(data.buffer);
  for (let at = 0; at < pixels.length; at++) pixels[at] = table[levels[at]];
}

// Moves each pixel of `mean` by this share of the way to the shifted picture's, and paints it.
function paintMean(data, levels, table, mean, width, [down, right], share) {
  const pixels = new Int32Array(data.buffer);
  const [height, weight] = [pixels.length / width, Math.round(256 * share)];
  for (let row = Math.max(down, 0); row < height + Math.min(down, 0); row++) {
    const [end, back] = [(row + 1) * width + Math.min(right, 0), down * width + right];
    for (let at = row * width + Math.max(right, 0); at < end; at++) {
      const fine = mean[at] + ((((table[levels[at - back]] & 0xff00) - mean[at]) * weight) >> 8);
      mean[at] = fine;
      pixels[at] = ((fine >> 8) * 0x010101) | (255 << 24);
    }
  }
}

function paintColour(data, levels, black, scale) {
  for (let from = 0, to = 0; to < data.length; from++, to += from % 3 ? 1 : 2) {
    data[to] = (levels[from] - black) * scale;
  }
}

class Picture {
  constructor() {
    const canvas = html("canvas");
    // Handed over, a canvas reaches the screen without the page's style, layout and paint.
    this.canvas = canvas.transferControlToOffscreen();
    this.overlay = svg("svg");
    this.stage = html("div", { className: "stage" }, canvas, this.overlay);
    new ResizeObserver(([{ contentRect }]) => (this.room = contentRect)).observe(this.stage);
    this.auto = html("input", { type: "checkbox", checked: true });
    this.auto.onchange = () => {
      this.range = null;
      this.repaint();
    };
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

  // `shift` is (y, x), in whole pixels of the picture.
  show(picture, { tint, shift = [0, 0] } = {}) {
    Object.assign(this, { picture, tint, shift });
    this.repaint(NEWEST_SHARE);
  }

  repaint(share = 1) {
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
      new Int32Array(this.image.data.buffer).fill(255 << 24);
      [this.mean, share] = [new Uint16Array(width * height), 1];
    }
    const [black, white] = this.contrast().map((value) => (value - offset) / gain);
    const { data } = this.image;
    const scale = 255 / (white - black || 1);
    if (channels === 1 && this.greysFor !== `${black} ${scale}`)
      [this.greys, this.greysFor] = [greys(black, scale), `${black} ${scale}`];
    const isMean = channels === 1 && this.isAveraging;
    if (isMean) paintMean(data, levels, this.greys, this.mean, width, this.shift, share);
    else if (channels === 1) paintGrey(data, levels, this.greys);
    else paintColour(data, levels, black, scale);
    this.tint?.(data);
    const [y, x] = isMean ? [0, 0] : this.shift;
    const context = canvas.getContext("2d", { alpha: false });
    if (x || y) context.clearRect(0, 0, width, height);
    context.putImageData(this.image, x, y);
  }

  contrast() {
    const { least, low, high, most } = this.picture;
    if (this.auto.checked) {
      // It moves only for a real change, or the picture would flicker with the noise.
      const isNear = (value, end) => Math.abs(value - this.range?.[end]) < (high - low) / 12;
      if ([low, high].every(isNear)) return this.range;
      this.range = [low, high];
      this.ends.forEach(({ slider }, end) =>
        Object.assign(slider, { min: least, max: most, value: this.range[end] }),
      );
    } else {
      this.range = this.ends.map(({ slider }) => +slider.value);
    }
    this.ends.forEach(({ shown }, end) => write(shown, figure(this.range[end])));
    return this.range;
  }

  // In the overlay's units, so that it is 11 px on the screen.
  fontSize() {
    return 11 / this.zoom();
  }

  zoom() {
    const [width, height] = this.picture.size;
    this.room ??= this.stage.getBoundingClientRect();
    return Math.min(this.room.width / width, this.room.height / height);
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
    // A single frame of a calcium movie is mostly noise.
    this.picture.isAveraging = Boolean(activity);
    const setAveraging = (on) => {
      this.picture.isAveraging = on;
      this.picture.repaint();
    };
    const average = checkbox("average", this.picture.isAveraging, setAveraging);
    if (!activity) {
      tools.append(average);
      return;
    }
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

  show({ picture, cells, shift }) {
    this.picture.show(picture, { shift: shift?.map((by) => Math.round(by / picture.step)) });
    if (cells) this.outline(cells, picture.step);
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
    this.picture.show(picture, {
      tint: (data) => this.isTinted && tint(data, labels, picture.size[0]),
    });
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
