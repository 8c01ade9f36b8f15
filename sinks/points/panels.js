// A point cloud from above. The wheel zooms, and a drag moves it.

import { COLOURS, RGB, html, key } from "../dom.js";

const GROUND = [74, 70, 60];
const LOOSE = [150, 158, 168];
const CATEGORIES = { ground: GROUND, vegetation: RGB[2], building: RGB[7] };
const BOX = 6; // numbers: x, y, length, width, yaw, points
const MOST_NUMBERED = 30;
const css = (rgb) => `rgb(${rgb})`;

class Cloud {
  constructor(body, { categories }) {
    this.canvas = html("canvas");
    const stage = html("div", { className: "stage" }, this.canvas);
    const keys = html("span", { className: "tools" });
    const choice = html(
      "select",
      { hidden: !categories },
      html("option", {}, "clusters"),
      html("option", {}, "categories"),
    );
    choice.onchange = () => {
      this.byCategory = choice.selectedIndex > 0;
      const named = this.byCategory ? CATEGORIES : { ground: GROUND, "in no cluster": LOOSE };
      keys.replaceChildren(...Object.entries(named).map(([name, rgb]) => key(css(rgb), name)));
      this.paint();
    };
    choice.onchange();
    keys.style.margin = 0;
    const fit = html("button", { onclick: () => this.look(null) }, "Fit");
    body.append(
      stage,
      html("div", { className: "tools" }, fit, choice, keys, "the wheel zooms, a drag moves"),
    );
    new ResizeObserver(() => this.paint()).observe(stage);
    stage.onwheel = (event) => {
      event.preventDefault();
      const { x, y, scale } = this.eye;
      const zoomed = scale * 1.2 ** -Math.sign(event.deltaY);
      const shift = 1 / scale - 1 / zoomed;
      const [right, down] = [
        event.offsetX - this.canvas.width / 2,
        event.offsetY - this.canvas.height / 2,
      ];
      this.look({ x: x + right * shift, y: y - down * shift, scale: zoomed });
    };
    stage.onpointermove = ({ buttons, movementX, movementY }) => {
      const { x, y, scale } = this.eye;
      if (buttons) this.look({ x: x - movementX / scale, y: y + movementY / scale, scale });
    };
  }

  show(cloud) {
    this.cloud = cloud;
    this.paint();
  }

  look(eye) {
    Object.assign(this, { eye, isSteered: Boolean(eye) });
    this.paint();
  }

  // It stays put from scan to scan, unless the scene has changed a lot.
  fit(width, height) {
    const [[left, bottom], [right, top]] = this.cloud.bounds;
    const scale = 0.9 * Math.min(width / (right - left || 1), height / (top - bottom || 1));
    const [x, y] = [(left + right) / 2, (bottom + top) / 2];
    const { eye } = this;
    const isNear =
      eye &&
      Math.abs(Math.log(scale / eye.scale)) < 0.4 &&
      Math.hypot(x - eye.x, y - eye.y) * scale < height / 5;
    if (!this.isSteered && !isNear) this.eye = { x, y, scale };
  }

  paint() {
    const { canvas, cloud } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!cloud || !width) return;
    Object.assign(canvas, { width, height });
    this.fit(width, height);
    const { x, y, scale } = this.eye;
    const across = (metres) => width / 2 + (metres - x) * scale;
    const down = (metres) => height / 2 - (metres - y) * scale;
    const pack = ([r, g, b]) => (255 << 24) | (b << 16) | (g << 8) | r;
    const palette = (this.byCategory ? Object.values(CATEGORIES) : [GROUND, LOOSE, ...RGB]).map(
      pack,
    );
    const colours = this.byCategory ? cloud.categories : cloud.colours;
    const image = new ImageData(width, height);
    const pixels = new Int32Array(image.data.buffer);
    for (let n = 0; n < colours.length; n++) {
      const [column, row] = [
        Math.floor(across(cloud.points[2 * n])),
        Math.floor(down(cloud.points[2 * n + 1])),
      ];
      if (column < 0 || row < 0 || column >= width - 1 || row >= height - 1) continue;
      const at = row * width + column;
      pixels[at] =
        pixels[at + 1] =
        pixels[at + width] =
        pixels[at + width + 1] =
          palette[colours[n]] ?? pack(LOOSE);
    }
    const context = canvas.getContext("2d");
    context.putImageData(image, 0, 0);
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = "white";
    if (!this.byCategory) this.drawBoxes(context, across, down, scale);
    const metres = [5, 2, 1]
      .map((digit) => digit * 10 ** Math.floor(Math.log10(150 / scale)))
      .find((m) => m * scale <= 150);
    context.fillRect(8, height - 8, metres * scale, 2);
    context.fillText(`${+metres.toPrecision(1)} m`, 8, height - 14);
  }

  drawBoxes(context, across, down, scale) {
    const boxes = this.cloud.ids.map((id, n) => [
      id,
      ...this.cloud.boxes.subarray(BOX * n, BOX * (n + 1)),
    ]);
    boxes.sort((a, b) => b[BOX] - a[BOX]);
    boxes.forEach(([id, x, y, length, width, yaw], rank) => {
      context.translate(across(x), down(y));
      if (rank < MOST_NUMBERED) context.fillText(id, 5, -5);
      context.rotate(-yaw);
      context.strokeStyle = `${COLOURS[id % COLOURS.length]}90`;
      context.strokeRect(
        (-length * scale) / 2,
        (-width * scale) / 2,
        length * scale,
        width * scale,
      );
      context.resetTransform();
    });
  }
}

export const WIDGETS = { cloud: Cloud };
