// A job's tasks by state. A cell is one task, or a run of them that opens when it is chosen.

import { h } from "../dom.js";
import { count } from "../format.js";
import { here, param, to } from "../shell.js";
import { cells } from "./cells.js";
import { TASK_STATES, inWords, look, total } from "./states.js";
import { card } from "./widgets.js";

export function mapQuery() {
  return { first: param("first"), last: param("last"), limit: innerWidth < 700 ? 250 : 1000 };
}

/** The shape is that of the state that most wants seeing. The fill shows each state's share. */
function cell(job, { first, last, tasks }) {
  const state = ["failed", "running", "canceled", "pending", "succeeded"].find((state) => tasks[state]);
  const [all, style] = [total(tasks), {}];
  const isMixed = tasks[state] < all;
  let reached = 0;
  for (const state of isMixed ? TASK_STATES : []) style[`--${state}`] = `${((reached += tasks[state]) / all) * 100}%`;
  const classes = `${look(state)} ${isMixed ? "mixed" : state}`;
  if (first === last) return { key: first, href: to.task(job, first), label: `Task ${first}: ${state}`, classes };
  const label = `Tasks ${count(first)} to ${count(last)}: ${inWords(tasks)}`;
  return { key: first, href: here({ first, last, after: null }), label, classes, style };
}

export function taskMap(job, { bins, tasks_per_bin }) {
  const isZoomed = param("first") != null || param("last") != null;
  const aside = h(
    "span.quiet",
    isZoomed && bins.length > 0 && `Tasks ${count(bins[0].first)} to ${count(bins.at(-1).last)} · `,
    tasks_per_bin > 1 ? `${count(tasks_per_bin)} tasks in a cell` : "One task in a cell",
    isZoomed && [" · ", h("a", { href: here({ first: null, last: null, after: null }) }, "Show all")],
  );
  const hint =
    tasks_per_bin > 1
      ? "A cross marks a cell with any failed task. Choose a cell to open it."
      : "Choose a cell to open its task.";
  const size = bins.length <= 120 ? "large" : null;
  return card(
    "Task map",
    aside,
    cells(
      "Tasks by state",
      size,
      bins.map((bin) => cell(job, bin)),
      hint,
    ),
  );
}
