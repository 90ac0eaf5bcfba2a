// How each state looks. It always has a shape and a word, and never only a colour.

import { h } from "../dom.js";
import { count, sum, words } from "../format.js";

const LOOKS = {
  pending: "idle ring",
  running: "busy play",
  succeeded: "good check",
  failed: "bad cross",
  canceled: "off dash",
  paused: "warn pause",
  held: "bad bang",
  timed_out: "bad cross",
  out_of_memory: "bad cross",
  node_fault: "warn bang",
  preempted: "off down",
  stopped_early: "off down",
  superseded: "off dash",
  provisioning: "idle ring",
  preparing: "busy up",
  ready: "good check",
  quarantined: "warn bang",
  draining: "off down",
  drained: "off pause",
  unreachable: "odd diamond",
  lost: "bad cross",
  terminating: "off dash",
  passing: "good check",
  failing: "bad cross",
  withdrawn: "bad cross",
  done: "good check",
};

export const TASK_STATES = ["succeeded", "failed", "canceled", "running", "pending"];
export const NODE_STATES = [
  "ready",
  "preparing",
  "provisioning",
  "draining",
  "drained",
  "terminating",
  "quarantined",
  "unreachable",
  "lost",
];

export const hasEnded = ({ state }) => ["succeeded", "failed", "canceled"].includes(state);
export const isTroubled = ({ state }) => ["quarantined", "unreachable", "lost"].includes(state);
/** Quarantined, or still preparing after a failure. */
export const isBroken = ({ state, out_of_order_since }) =>
  state === "quarantined" || (state === "preparing" && out_of_order_since != null);
export const look = (state) => LOOKS[state] ?? "idle ring";
export const tone = (state) => look(state).split(" ")[0];
export const total = (tasks) => sum(Object.values(tasks));
export const ended = (tasks) => tasks.succeeded + tasks.failed + tasks.canceled;

export function mark(classes) {
  return h("i.mark", { class: classes, "aria-hidden": "true" });
}

export function badge(state) {
  return h("span.badge", { class: tone(state) }, mark(look(state)), words(state));
}

/** The states that occur, each with its count. With `link`, each leads somewhere. */
export function tally(counts, order, link, chosen) {
  const states = [...new Set([...order, ...Object.keys(counts)])].filter((state) => counts[state] || state === chosen);
  const item = (state) => {
    const parts = [mark(look(state)), h("b", count(counts[state] ?? 0)), ` ${words(state)}`];
    return link ? h("a", { href: link(state), "aria-current": state === chosen && "true" }, parts) : h("span", parts);
  };
  return h(
    "ul.tally",
    states.map((state) => h("li", { key: state }, item(state))),
  );
}

export function inWords(counts) {
  return TASK_STATES.filter((state) => counts[state])
    .map((state) => `${count(counts[state])} ${state}`)
    .join(", ");
}

export function progress(tasks) {
  const part = (state) => h("span", { class: `${tone(state)} ${state}`, style: { flex: `${tasks[state]} 0 0` } });
  const label = inWords(tasks);
  return h(
    ".progress",
    { role: "img", "aria-label": label, title: label },
    TASK_STATES.filter((state) => tasks[state]).map(part),
  );
}
