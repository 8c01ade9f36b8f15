// The live parameters. A field shows the run's own value, except while it is being edited.

import { byId, html, write } from "./dom.js";
import { order } from "./link.js";

const fields = new Map();
const nameOf = (node, name) => `${node}.${name}`;
const WIDEST_SLIDER = 1e6;

export const fieldOf = (node, name) => fields.get(nameOf(node, name));

// In a replay, the parameters are only shown.
export let isFixed = false;

export function clearControls(willBeFixed) {
  isFixed = willBeFixed;
  fields.clear();
  byId("fields").replaceChildren();
  byId("controls").hidden = true;
}

export function showControls(controls) {
  byId("controls").hidden = !controls.length;
  controls.forEach((control, number) => {
    const { node, name } = control;
    if (!fieldOf(node, name)) {
      if (controls[number - 1]?.node !== node) byId("fields").append(html("h3", {}, node));
      fields.set(nameOf(node, name), new Field(control));
    }
    fieldOf(node, name).update(control);
  });
}

class Field {
  constructor(control) {
    const { node, name, choices } = control;
    const id = nameOf(node, name);
    this.sending = Promise.resolve();
    this.verdict = html("p", { hidden: true });
    if (choices.length) {
      this.input = html("select", { id }, ...choices.map((text) => html("option", {}, text)));
      this.input.onchange = () => this.send(this.input.value);
    } else {
      this.input = html("input", { id, type: "text", autocomplete: "off", spellcheck: false });
      this.input.oninput = () => this.edit(this.input.value);
      this.input.onkeydown = ({ key }) => {
        if (key === "Enter") this.send(this.input.value);
        if (key === "Escape") this.revert();
      };
      this.input.onblur = () => this.input.classList.contains("unsent") && this.revert();
    }
    this.slider = html("input", { type: "range", hidden: true, ariaLabel: id });
    this.slider.oninput = () => this.edit(this.slider.value, "Let go to apply.");
    this.slider.onchange = () => this.send(this.slider.value);
    const parts = [html("label", { htmlFor: id }, name), this.input, this.slider, this.verdict];
    byId("fields").append(html("div", { className: "field" }, ...parts));
  }

  update(control) {
    this.control = control;
    if (this.input.classList.contains("unsent")) return;
    this.input.value = control.text;
    const value = Number(control.text);
    const { slider } = this;
    if (!control.slides || !(value >= 0 && value < WIDEST_SLIDER)) {
      slider.hidden = true;
    } else if (slider.hidden || value > +slider.max || (value && value < +slider.step)) {
      const max = value ? 10 ** Math.ceil(Math.log10(value) + 1e-9) : 1;
      Object.assign(slider, { min: 0, max, step: max / 100, hidden: false });
    }
    slider.value = value;
  }

  edit(text, hint = "Enter applies it.") {
    this.input.value = text;
    this.input.classList.add("unsent");
    this.tell(hint, "");
  }

  revert() {
    this.input.classList.remove("unsent");
    this.update(this.control);
    this.tell("", "");
  }

  send(text) {
    const { node, name } = this.control;
    this.input.classList.remove("unsent");
    this.sending = this.sending.then(async () => {
      const refusal = await order("/set", { node, name, text });
      if (refusal) this.update(this.control);
      this.tell(refusal, "bad");
    });
  }

  tell(text, className) {
    write(this.verdict, text);
    Object.assign(this.verdict, { className, hidden: !text });
  }
}
