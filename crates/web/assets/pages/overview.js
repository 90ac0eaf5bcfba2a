// What needs a person, what broke and what Muster did; then the cluster over time.

import { all, get, getAll, seldom } from "../api.js";
import { h } from "../dom.js";
import { clock, count, counted, day, exactClock, number, sum } from "../format.js";
import { attention, concerns } from "../parts/attention.js";
import { chart } from "../parts/chart.js";
import { digestList, digestSentence } from "../parts/digest.js";
import { eventList } from "../parts/event-list.js";
import { jobTable } from "../parts/job-table.js";
import { isTroubled, mark, total } from "../parts/states.js";
import { card, choice, quiet } from "../parts/widgets.js";
import { param } from "../shell.js";

const STRETCHES = {
  "15m": [900, "15 minutes"],
  "2h": [7200, "2 hours"],
  "24h": [86400, "24 hours"],
  "7d": [604800, "7 days"],
};
const NEWEST = Number.MAX_SAFE_INTEGER;
const JOBS_SHOWN = 8;

const stretch = () => (Object.hasOwn(STRETCHES, param("last")) ? param("last") : "24h");

function charts({ history, status }) {
  const step = history.step_seconds * 1000;
  const to = Date.parse(history.now);
  const points = history.points.map((point) => ({ ...point, x: Math.min(to, Date.parse(point.time) + step) }));
  const from = Math.min(points[0]?.x ?? to, to - 60_000);
  const labelX = to - from > 30 * 3600_000 ? (x) => `${day(x)}, ${clock(x)}` : to - from > 600_000 ? clock : exactClock;
  const line = (name, tone, dash, key, now) => ({
    name,
    tone,
    dash,
    now,
    points: points.map((point) => [point.x, point[key]]),
  });
  // Few tasks end in a short step, so the rate is that of the minute before each point.
  const rate = (name, tone, dash) => {
    const perMinute = ({ x }) => {
      const near = points.filter((point) => point.x <= x && point.x > x - Math.max(60_000, step * 1.5));
      return [x, (sum(near.map((point) => point[name])) / Math.max(1, sum(near.map((point) => point.seconds)))) * 60];
    };
    return { name, tone, dash, points: points.map(perMinute) };
  };
  const plot = (name, aside, series) =>
    card(
      name,
      h("span.quiet", aside),
      chart({ name, series, from, to, labelX, gap: step * 2.5, stacked: true, smallest: 1 }),
    );
  const { tasks, nodes } = status;
  const [ready, troubled] = [
    nodes.ready ?? 0,
    sum(Object.keys(nodes).map((state) => (isTroubled({ state }) ? nodes[state] : 0))),
  ];
  const gpus = status.gpus > 0 ? `, ${number(status.gpus_in_use)}/${number(status.gpus)} GPUs` : "";
  return h(
    ".columns.three",
    { key: "charts" },
    plot("Throughput", "attempts a minute", [rate("succeeded", "good", 0), rate("failed", "bad", 1)]),
    plot("Queue", "tasks", [
      line("running", "busy", 0, "running", tasks.running),
      line("pending", "idle", 1, "pending", tasks.pending),
    ]),
    plot("Nodes", `${number(status.cpus_in_use)}/${number(status.cpus)} CPUs${gpus} in use`, [
      line("ready", "good", 0, "nodes_ready", ready),
      line("in trouble", "warn", 1, "nodes_troubled", troubled),
      line("other", "idle", 2, "nodes_other", total(nodes) - ready - troubled),
    ]),
  );
}

export default function overview() {
  const [getHistory, getDigest] = [seldom(4000), seldom(15_000)];
  let pace = { at: -Infinity };
  return {
    async load() {
      const [seconds] = STRETCHES[stretch()];
      const first = await all({ status: get("/status"), events: get("/events", { limit: 8 }) });
      const jobsIn = (state, limit) => (first.status.jobs[state] ? get("/jobs", { state, before: NEWEST, limit }) : []);
      // A storm of events must not have the digest read for each of them.
      if (performance.now() - pace.at > 3000) pace = { at: performance.now(), event: first.events.at(-1)?.id };
      const data = await all({
        ...first,
        open: Promise.all(["held", "paused", "running", "pending"].map((state) => jobsIn(state, 100))).then((lists) =>
          lists.flat(),
        ),
        failed: jobsIn("failed", 100),
        nodes: getAll("/nodes"),
        pools: getAll("/pools"),
        jobs: get("/attention"),
        history: getHistory("/history", { seconds }),
        digest: getDigest("/digest", { seconds }, pace.event),
      });
      const since = Date.parse(data.history.now) - seconds * 1000;
      const failed = data.failed.filter((job) => Date.parse(job.ended) >= since);
      return { ...data, ...attention({ ...data, failed, now: data.history.now }) };
    },

    title: ({ yours }) => (yours.length ? `(${yours.length}) Overview` : "Overview"),

    view(data) {
      const { yours, musters, digest, history, status, open, events } = data;
      const [, period] = STRETCHES[stretch()];
      const verdict = yours.length
        ? `${counted(yours.length, "thing")} ${yours.length === 1 ? "needs" : "need"} you`
        : "Nothing needs you";
      const unfinished = sum(["held", "paused", "running", "pending"].map((state) => status.jobs[state] ?? 0));
      const idle = total(status.jobs)
        ? "No job is waiting or running."
        : ["No jobs yet. Try ", h("code", "muster run -- echo hello")];
      const now = [
        yours.length > 0 && card("Needs you", null, concerns(yours)),
        musters.length > 0 && card("Muster is handling", null, concerns(musters)),
      ];
      return [
        h(
          "header.verdict",
          mark(yours.length ? "bad bang disc" : "good check disc"),
          h(
            "div",
            h("h1", verdict),
            quiet(`In the last ${period}, ${digestSentence(digest, history)}.`),
          ),
          choice(
            "Stretch of time",
            "last",
            Object.keys(STRETCHES).map((key) => [key, key]),
            stretch(),
          ),
        ),
        h(
          ".columns",
          { key: "trouble" },
          now.some(Boolean) && h(".stack", { class: yours.length > 0 && "urgent" }, now),
          card("What broke, and what Muster did", h("span.quiet", `last ${period}`), digestList(digest)),
        ),
        charts(data),
        card(
          "Unfinished jobs",
          h("a", { href: "/ui/jobs" }, unfinished > JOBS_SHOWN ? `All ${count(unfinished)}` : "All jobs"),
          open.length ? jobTable(open.slice(0, JOBS_SHOWN)) : quiet(idle),
        ),
        card("Latest events", h("a", { href: "/ui/events" }, "All events"), eventList(events)),
      ];
    },
  };
}
