// Jobs in rows, and how long one has left.

import { h } from "../dom.js";
import { count, duration, secondsBetween } from "../format.js";
import { to } from "../shell.js";
import { badge, ended, hasEnded, progress, total } from "./states.js";
import { table, time } from "./widgets.js";

const WINDOW_MS = 120_000;
const ENOUGH_ENDS = 10;
const MOST_JOBS = 500;
/** For each running job: `[time, ended tasks]`, as this page has seen them lately. */
const sightings = new Map();
/** For each running job: how many tasks were left at the last change, and when they should have ended. */
const promises = new Map();

/** Tasks a second: lately, if enough have ended while the page looked on, and otherwise since the job's start. */
export function pace(job) {
  const [now, done] = [performance.now(), ended(job.tasks)];
  if (job.state !== "running" || sightings.size > MOST_JOBS) sightings.delete(job.id);
  if (job.state !== "running" || done === 0) return null;
  const seen = (sightings.get(job.id) ?? []).filter(([at, then]) => now - at < WINDOW_MS && then <= done);
  if (now - (seen.at(-1)?.[0] ?? -Infinity) > 1000) seen.push([now, done]);
  sightings.set(job.id, seen);
  const [at, then] = seen[0];
  if (done - then >= ENOUGH_ENDS && now - at > 5000) return ((done - then) / (now - at)) * 1000;
  return done / Math.max(1, secondsBetween(job.started));
}

/** `null` once the estimate has run out with no task ending: those that remain are not like the others. */
export function timeLeft(job) {
  const [rate, left, now] = [pace(job), total(job.tasks) - ended(job.tasks), performance.now()];
  if (!rate || promises.size > MOST_JOBS) promises.delete(job.id);
  if (!rate) return null;
  const seconds = left / rate;
  if (promises.get(job.id)?.left !== left) promises.set(job.id, { left, due: now + seconds * 1000 });
  if (now > promises.get(job.id).due) return null;
  return duration(seconds > 90 ? Math.round(seconds / 60) * 60 : Math.ceil(seconds));
}

export function percent(tasks) {
  return `${Math.floor((ended(tasks) / total(tasks)) * 100)}%`;
}

function timing(job) {
  if (hasEnded(job)) return job.started && `took ${duration(secondsBetween(job.started, job.ended))}`;
  const left = timeLeft(job);
  return left && `${left} left`;
}

export function jobTable(jobs) {
  const failed = ({ tasks }) => tasks.failed > 0 && h("span.failed-count", ` · ${count(tasks.failed)} failed`);
  const columns = [
    [
      "Job",
      ({ id, name }) => h("a.name", { href: to.job(id), title: name }, h("span.quiet", id), " ", h("bdi", name)),
      "lead",
    ],
    ["State", ({ state }) => badge(state), "tight"],
    ["Progress", ({ tasks }) => progress(tasks), "bar"],
    ["Tasks ended", (job) => [`${count(ended(job.tasks))} of ${count(total(job.tasks))}`, failed(job)], "tight wide"],
    ["Time", timing, "tight wide"],
    ["Owner", ({ owner }) => owner, "tight wide"],
    ["Submitted", ({ submitted }) => time(submitted), "tight wide"],
  ];
  return table(columns, jobs, ({ id }) => id);
}
