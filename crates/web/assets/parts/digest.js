// What broke in the chosen stretch of time, and what Muster did about it.

import { h } from "../dom.js";
import { capital, count, counted, sum, told } from "../format.js";
import { eventMark, eventText } from "./event-list.js";
import { mark } from "./states.js";
import { quiet, time } from "./widgets.js";

/** For each kind of trouble: what it strikes, what happened to that, and what Muster does about it. */
const TELLINGS = {
  job_failed: ["job", "failed"],
  job_held: ["job", "held", "queue kept safe"],
  job_paused: ["job", "paused", "queue kept safe, nodes probed"],
  node_quarantined: ["node", "quarantined", "taken out for repair"],
  node_lost: ["node", "lost", "tasks queued again"],
  gpu_withdrawn: ["node", "had a GPU fail", "GPU taken out of use"],
  preparation_failed: ["node", "failed to prepare", "steps run again"],
  launch_refused: ["pool", "had a launch refused", "tried again"],
  machine_failed: ["pool", "had a machine fail", "machine deleted"],
  listing_failed: ["pool", "could not be listed", "machines left alone"],
  node_killer: ["job", "had a task that kills nodes", "task failed"],
  job_mostly_fails: ["job", "mostly failing"],
  gang_restarting: ["job", "lost a gang member", "gang started again"],
  node_unreachable: ["node", "fell silent", "tasks left to run"],
};
const SEQUELS = {
  node_ready: "ready again",
  node_removed: "removed",
  node_joined: "a machine joined",
  gpu_restored: "in use again",
  gang_started: "running again",
};

function outcome({ struck, over, cases }) {
  if (over < struck)
    return h(
      "span.outcome",
      mark("idle ring"),
      over ? `${count(over)} resolved, ${count(struck - over)} open` : "still open",
    );
  const [{ sequel }] = cases;
  const text =
    struck > 1 ? "resolved" : [SEQUELS[sequel.kind] ?? sequel.kind.replace(/^[a-z]+_/, ""), " at ", time(sequel.time)];
  return h("span.outcome", struck > 1 ? mark("good check") : eventMark(sequel), h("span", text));
}

function trouble(found) {
  const { kind, struck, cases } = found;
  const [noun, what, remedy] = TELLINGS[kind] ?? ["job", kind];
  const story = ({ event, times, sequel }) => [
    h(
      "li",
      time(event.time),
      eventMark(event),
      h("span", eventText(event), times > 1 && h("span.quiet", ` (${count(times)} times)`)),
    ),
    sequel && h("li", time(sequel.time), eventMark(sequel), h("span.quiet", told(sequel.message))),
  ];
  const { event } = cases[0];
  const who = struck === 1 ? `${capital(noun)} ${event[noun]}` : counted(struck, noun);
  const cause = told(event.message.replace(/^.*?: /, ""));
  return h(
    "details.trouble",
    { key: kind },
    h(
      "summary",
      time(event.time),
      h(
        "span",
        h("b", `${who} ${what}`),
        remedy && ` → ${remedy}`,
        h("span.detail", struck > 1 && `${capital(noun)} ${event[noun]}: `, cause),
      ),
      outcome(found),
    ),
    h("ol.events", cases.map(story)),
    struck > cases.length && quiet(`And ${count(struck - cases.length)} more.`),
  );
}

export function digestList({ troubles }) {
  // A pause that became a hold is told as the hold.
  const isTold = ({ struck, cases }) =>
    struck > cases.length || cases.some(({ sequel }) => sequel?.kind !== "job_held");
  return troubles.length > 0 ? troubles.filter(isTold).map(trouble) : quiet("Nothing broke.");
}

/** The stretch in one sentence. */
export function digestSentence({ events, spoiled_attempts }, { points }) {
  const [succeeded, failed] = ["succeeded", "failed"].map((key) => sum(points.map((point) => point[key])));
  const jobs = (amount) => (amount ? ` and ${counted(amount, "job")}` : "");
  const failures =
    failed || events.job_failed ? `; ${counted(failed, "attempt")}${jobs(events.job_failed)} failed` : "";
  const spoiled = spoiled_attempts
    ? `. Nodes spoiled ${counted(spoiled_attempts, "attempt")}, at no cost to any task's retries`
    : "";
  return `${counted(succeeded, "task")}${jobs(events.job_succeeded)} succeeded${failures}${spoiled}`;
}
