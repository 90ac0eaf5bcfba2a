// A job's attempts over time, in one lane for each node.

import { h } from "../dom.js";
import { byName, count, counted, duration, exactClock, moment, words } from "../format.js";
import { to } from "../shell.js";
import { look, mark, tally, tone } from "./states.js";
import { card, quiet } from "./widgets.js";

const MOST_LANES = 24;
const MOST_TRACKS = 8;
const isWrong = ({ outcome }) => ["bad", "warn"].includes(tone(outcome));

/** Attempts that overlap get tracks of their own, while there are any. */
function lane(job, node, stints, across) {
  const ends = [];
  const placed = stints
    .sort((one, other) => one.from - other.from)
    .map((stint) => {
      let track = ends.findIndex((end) => across(end) <= across(stint.from) + 0.3);
      if (track < 0) track = ends.length < MOST_TRACKS ? ends.length : ends.indexOf(Math.min(...ends));
      ends[track] = stint.to;
      return { ...stint, track };
    });
  const bar = ({ task, number, outcome, from, to: until, track }) =>
    h("a.stint", {
      key: `${task}.${number}`,
      href: `${to.task(job, task)}?attempt=${number}`,
      tabindex: -1,
      class: `${look(outcome)} ${isWrong({ outcome }) ? "wrong" : outcome}`,
      title: `Task ${task}, attempt ${number}: ${words(outcome)}, ${duration((until - from) / 1000)}`,
      style: { left: `${across(from)}%`, width: `${across(until) - across(from)}%`, "--row": track },
    });
  const wrong = stints.filter(isWrong).length;
  return h(
    "li",
    { key: node },
    h("a.text", { href: to.node(node), title: node }, node),
    h(".lane", { "aria-hidden": "true", style: { "--tracks": ends.length } }, placed.map(bar)),
    h(
      "span.wrongs",
      { title: `${count(wrong)} of ${counted(stints.length, "attempt")} went wrong` },
      wrong > 0 && [mark("bad cross"), count(wrong)],
    ),
  );
}

export function timeline(job, { attempts, sampled, now }) {
  if (attempts.length === 0) return false;
  const stints = attempts.map((attempt) => {
    const from = Date.parse(attempt.started);
    return {
      ...attempt,
      from,
      to: attempt.outcome === "running" ? Math.max(from, Date.parse(now)) : from + attempt.elapsed_seconds * 1000,
    };
  });
  const [start, end] = [Math.min(...stints.map((stint) => stint.from)), Math.max(...stints.map((stint) => stint.to))];
  const across = (time) => ((time - start) / (end - start || 1)) * 100;
  const lanes = [...Map.groupBy(stints, (stint) => stint.node)];
  const worst = lanes.toSorted(([, one], [, other]) => other.filter(isWrong).length - one.filter(isWrong).length);
  const shown = worst.slice(0, MOST_LANES).sort(([one], [other]) => byName(one, other));
  const outcomes = Object.fromEntries(
    [...Map.groupBy(stints, (stint) => stint.outcome)].map(([outcome, all]) => [outcome, all.length]),
  );
  return card(
    "Attempts by node",
    tally(outcomes, ["succeeded", "running"]),
    h(
      "ul.timeline",
      shown.map(([node, own]) => lane(job, node, own, across)),
    ),
    h(
      ".axis.under-lanes",
      [start, (start + end) / 2, end].map((time) => h("span", moment(time, exactClock))),
    ),
    sampled && quiet("This is a sample: tasks from all through the job, and more of the attempts that went wrong."),
    lanes.length > MOST_LANES &&
      quiet(`These are the ${MOST_LANES} of ${count(lanes.length)} nodes on which most went wrong.`),
  );
}
