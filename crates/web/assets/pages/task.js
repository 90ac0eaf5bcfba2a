// One task: its attempts, what they used, and their output as it comes.

import { all, get, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, duration, secondsBetween } from "../format.js";
import { Stream } from "../parts/log.js";
import { Series, metricCharts } from "../parts/series.js";
import { badge, mark } from "../parts/states.js";
import { whyCard } from "../parts/why.js";
import { card, choice, facts, figures, heading, quiet, searchBox, table, time } from "../parts/widgets.js";
import { here, param, to } from "../shell.js";

const STREAMS = [
  ["stdout", "Output"],
  ["stderr", "Errors"],
];
const known = (value, format) => (value == null ? null : format(value));
const elapsed = ({ outcome, started, elapsed_seconds }) =>
  outcome === "running" && started ? Math.ceil(secondsBetween(started)) : elapsed_seconds;

function usage(attempt, spec) {
  const { cpu_seconds, elapsed_seconds, peak_memory_bytes } = attempt;
  const waits = attempt.outcome === "running" && "known at its end";
  return h(
    "section.card",
    { key: "usage", "aria-label": "Usage" },
    figures([
      ["Attempt", attempt.number, ["on ", h("a", { href: to.node(attempt.node) }, attempt.node)]],
      ["Time", known(elapsed(attempt), duration) ?? "–", attempt.started && ["from ", time(attempt.started, true)]],
      [
        "CPU time",
        known(cpu_seconds, duration) ?? "–",
        cpu_seconds != null && elapsed_seconds > 0
          ? `${(cpu_seconds / elapsed_seconds).toFixed(2)} of ${spec.cpus ?? 1} CPUs`
          : waits,
      ],
      [
        "Peak memory",
        known(peak_memory_bytes, bytes) ?? "–",
        peak_memory_bytes == null ? waits : spec.memory && `of ${spec.memory} asked for`,
      ],
    ]),
  );
}

function attemptsCard({ attempts }, chosen) {
  const link = ({ number }) =>
    h(
      "a",
      { href: here({ attempt: number }), "aria-current": number === chosen.number && "true" },
      `Attempt ${number}`,
    );
  const reason = ({ reason, charged }) => reason && [reason, !charged && h("span.quiet", " · not charged")];
  const columns = [
    ["Attempt", link, "tight"],
    ["Outcome", ({ outcome }) => badge(outcome), "tight"],
    ["Node", ({ node }) => h("a.text", { href: to.node(node) }, node), "tight"],
    ["Started", ({ started }) => started && time(started, true), "tight wide"],
    ["Time", (attempt) => known(elapsed(attempt), duration), "figure wide"],
    ["CPU time", ({ cpu_seconds }) => known(cpu_seconds, duration), "figure wide"],
    ["Peak memory", ({ peak_memory_bytes }) => known(peak_memory_bytes, bytes), "figure wide"],
    ["Reason", reason, "prose wide"],
  ];
  return card(
    "Attempts",
    null,
    table(columns, attempts, ({ number }) => number),
  );
}

export default function task(id, index) {
  const route = path`/jobs/${id}/tasks/${index}`;
  let logs = {};
  let metrics;
  return {
    async load() {
      const data = await all({ job: get(path`/jobs/${id}`), task: get(route), why: get(`${route}/why`) });
      const { attempts, result } = data.task;
      const attempt = attempts.find(({ number }) => number === Number(param("attempt") ?? result)) ?? attempts.at(-1);
      if (!attempt) return data;
      if (logs.stdout?.attempt !== attempt.number) {
        logs = Object.fromEntries(STREAMS.map(([name]) => [name, new Stream(`${route}/logs/${name}`, attempt.number)]));
        metrics = new Series(id, index, attempt.number);
      }
      const [streams, series] = [logs, metrics];
      const isRunning = attempt.outcome === "running";
      await series.pull(isRunning);
      return {
        ...data,
        attempt,
        streams,
        series,
        more: (await Promise.all(Object.values(streams).map((log) => log.pull(isRunning)))).some(Boolean),
      };
    },

    title: () => `Task ${index} of job ${id}`,

    view({ job, task, why, attempt, streams, series }) {
      const top = heading(
        [
          ["Jobs", "/ui/jobs"],
          [`${id} ${job.name}`, to.job(id)],
        ],
        `Task ${index}`,
        badge(task.state),
      );
      const params =
        task.params &&
        card("Parameters", null, facts(Object.entries(task.params).map(([name, value]) => [name, h("code", value)])));
      const explained = h(".columns", { key: "why" }, whyCard(why), params);
      if (!attempt) return [top, explained, card("Log", null, quiet("The task has not started."))];

      const likeliest =
        streams.stderr.offset > 0 && (attempt.reason || streams.stdout.offset === 0) ? "stderr" : "stdout";
      const name = STREAMS.some(([name]) => name === param("stream")) ? param("stream") : likeliest;
      const log = streams[name];
      const download = () => log.download(`job-${id}-task-${index}-attempt-${attempt.number}.${name}.log`);
      const tools = h(
        ".tools",
        !log.isComplete && h("span.live", mark("busy play"), "Following"),
        choice(
          "Stream",
          "stream",
          STREAMS.map(([name, text]) => [name, `${text} · ${bytes(streams[name].offset)}`]),
          name,
        ),
        searchBox("Search the log"),
        h("button", { onclick: download }, "Download"),
      );
      const empty = log.isComplete ? "It wrote nothing here." : "Nothing yet.";
      return [
        top,
        usage(attempt, job.spec),
        card("Log", tools, log.view("Lines of the log", empty)),
        metricCharts(series, job.spec),
        attemptsCard(task, attempt),
        explained,
      ];
    },
  };
}
