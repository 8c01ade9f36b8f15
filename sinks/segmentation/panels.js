// A frame, tinted by its labels.

import { RGB, checkbox, svg } from "../dom.js";
import { Picture } from "../pictures.js";

class Segments {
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

export const WIDGETS = { segments: Segments };
