// A game's picture beside a table of its state.

import { fillTable, html } from "../dom.js";
import { Picture } from "../pictures.js";

class Game {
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

export const WIDGETS = { game: Game };
