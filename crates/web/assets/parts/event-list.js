// Events, newest first.

import { h } from "../dom.js";
import { told } from "../format.js";
import { to } from "../shell.js";
import { look, mark } from "./states.js";
import { quiet, time } from "./widgets.js";

const LOOKS = [
  [/_(failed|refused|withdrawn|killer)$/, "bad cross"],
  [/_(suspected|leaked|restarting|mostly_fails|rebooted|restarted)$/, "warn bang"],
  [/_(resumed|retried|started|submitted)$/, "busy play"],
  [/_(launched|joined)$/, "busy up"],
  [/_restored$/, "good check"],
  [/_(removed|deleted|canceling)$/, "off dash"],
];

export function eventMark({ kind }) {
  return mark(LOOKS.find(([pattern]) => pattern.test(kind))?.[1] ?? look(kind.replace(/^[a-z]+_/, "")));
}

function subjectOf({ job, node, pool }) {
  return job != null ? to.job(job) : node ? to.node(node) : pool ? to.pool(pool) : null;
}

export function eventText(event) {
  const href = subjectOf(event);
  return h(href && href !== location.pathname ? "a.text" : "span", { href }, told(event.message));
}

export function eventList(events) {
  if (events.length === 0) return quiet("No events.");
  const signed = (event) => h("span", eventText(event), event.author && h("span.quiet.author", ` · ${event.author}`));
  const row = (event) => h("li", { key: event.id }, time(event.time, true), eventMark(event), signed(event));
  return h("ol.events", events.toReversed().map(row));
}
