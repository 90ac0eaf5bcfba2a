// A grid of small links that is one stop for the Tab key, and is walked with the arrows.

import { h } from "../dom.js";

function walk(event) {
  const cells = [...event.currentTarget.children];
  const columns = cells.filter((cell) => cell.offsetTop === cells[0].offsetTop).length;
  const place = cells.indexOf(event.target);
  const moves = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -columns,
    ArrowDown: columns,
    Home: -place,
    End: cells.length - 1 - place,
  };
  if (!(event.key in moves)) return;
  event.preventDefault();
  cells[place + moves[event.key]]?.focus();
}

/** Tab leaves from the cell that has the focus, and comes back to it. */
function enter({ target, currentTarget }) {
  currentTarget.querySelectorAll("[tabindex='0']").forEach((cell) => (cell.tabIndex = -1));
  target.tabIndex = 0;
}

function describe({ target, currentTarget }) {
  const label = target.closest("a")?.getAttribute("aria-label");
  if (label) currentTarget.nextSibling.dataset.text = label;
}

/** Each of `items` is `{key, href, label, classes, style, content}`. The line beneath reads out the one in hand. */
export function cells(name, classes, items, hint) {
  const cell = ({ key, href, label, classes, style, content }, place) =>
    h("a.cell", { key, href, class: classes, style, "aria-label": label, tabindex: place ? -1 : 0 }, content);
  const handlers = {
    onkeydown: walk,
    onkeyup: (event) => event.target.matches("a") && (enter(event), describe(event)),
    onpointerover: describe,
    onpointerleave: ({ currentTarget }) => (currentTarget.nextSibling.dataset.text = hint),
  };
  return [
    h(".cells", { key: name, class: classes, role: "group", "aria-label": name, ...handlers }, items.map(cell)),
    h("p.readout", { key: "readout", "data-text": hint, "aria-hidden": "true" }),
  ];
}
