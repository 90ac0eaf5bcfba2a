// Nodes by state: named tiles while they are few, and small cells when they are hundreds.

import { h } from "../dom.js";
import { byName, counted, number } from "../format.js";
import { to } from "../shell.js";
import { cells } from "./cells.js";
import { badge, look, mark } from "./states.js";
import { meter, quiet, table } from "./widgets.js";

const MOST_TILES = 24;
const MOST_ROWS = 10;

export function nodeGrid(pool, nodes) {
  if (nodes.length === 0) return quiet("No nodes.");
  const isFew = nodes.length <= MOST_TILES;
  const item = ({ name, state, reason, running, cpus, cpus_in_use }) => {
    const work = running ? counted(running, "task") : "idle";
    const cell = { key: name, href: to.node(name), label: `${name}: ${state}, ${work}${reason ? `; ${reason}` : ""}` };
    if (isFew)
      return {
        ...cell,
        content: [h("b", name), h("span", mark(look(state)), `${state} · ${work}`), meter(cpus_in_use, cpus)],
      };
    return {
      ...cell,
      classes: `${look(state)} ${state}`,
      style: { "--part": `${cpus ? (cpus_in_use / cpus) * 100 : 0}%` },
    };
  };
  const items = nodes.toSorted((one, other) => byName(one.name, other.name)).map(item);
  return cells(
    `Nodes of pool ${pool}`,
    isFew ? "tiles" : "large nodes",
    items,
    isFew ? "" : "A ready node fills with the CPUs that are in use.",
  );
}

/** The nodes that have something to say for themselves, the gravest first. */
export function exceptions(nodes) {
  const rank = ({ state }) => ["unreachable", "lost", "quarantined"].indexOf(state);
  const odd = nodes.filter((node) => node.reason).sort((one, other) => rank(other) - rank(one));
  const columns = [
    ["Node", ({ name }) => h("a", { href: to.node(name) }, name), "tight"],
    ["State", ({ state }) => badge(state), "tight"],
    ["CPUs in use", (node) => `${number(node.cpus_in_use)} of ${number(node.cpus)}`, "tight wide"],
    ["Reason", ({ reason }) => reason, "prose"],
  ];
  return (
    odd.length > 0 && [
      table(columns, odd.slice(0, MOST_ROWS), ({ name }) => name),
      odd.length > MOST_ROWS && quiet(`And ${odd.length - MOST_ROWS} more.`),
    ]
  );
}
