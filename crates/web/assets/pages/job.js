// One job: how far it is, what went wrong, and where its tasks ran.

import { all, get, path, seldom } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, money, number, secondsBetween } from "../format.js";
import { jobActions } from "../parts/actions.js";
import { eventList } from "../parts/event-list.js";
import { pace, percent, timeLeft } from "../parts/job-table.js";
import { TASK_STATES, badge, ended, hasEnded, progress, tally, total } from "../parts/states.js";
import { Sweep } from "../parts/sweep.js";
import { mapQuery, taskMap } from "../parts/task-map.js";
import { timeline } from "../parts/timeline.js";
import { failuresCard, whyCard } from "../parts/why.js";
import { card, figures, file, heading, pager, quiet, table, time } from "../parts/widgets.js";
import { here, param, to } from "../shell.js";

const PAGE = 15;

function standing(job) {
  const { tasks, started, cost, usage } = job;
  const rate = pace(job);
  return h(
    "section.card",
    { key: "standing", "aria-label": "Progress" },
    figures([
      ["Ended", percent(tasks), `${count(ended(tasks))} of ${count(total(tasks))}`],
      !hasEnded(job) && [
        "Time left",
        timeLeft(job) ?? "–",
        rate && (rate < 1 ? `at ${number(rate * 60)} a minute` : `at ${number(rate)} a second`),
      ],
      started && [
        hasEnded(job) ? "Took" : "So far",
        duration(Math.max(1, secondsBetween(started, job.ended))),
        ["from ", time(started)],
      ],
      job.stopped_early > 0 && ["Stopped early", count(job.stopped_early), "count as succeeded"],
      usage?.peak_memory_bytes && [
        "Peak memory",
        bytes(usage.peak_memory_bytes.max),
        `median ${bytes(usage.peak_memory_bytes.median)}`,
      ],
      cost != null && ["Cost", money(cost)],
      ["Owner", job.owner, ["submitted ", time(job.submitted)]],
    ]),
    progress(tasks),
    tally(tasks, TASK_STATES),
  );
}

function taskList(job, page) {
  const chosen = param("state");
  const tasks = page.filter(({ index }) => index <= Number(param("last") ?? Infinity));
  const shown = (task) => task.attempts.find(({ number }) => number === task.result) ?? task.attempts.at(-1) ?? {};
  const measure = (key, format) => (task) => (shown(task)[key] == null ? null : format(shown(task)[key]));
  const params = (task) =>
    Object.entries(task.params ?? {})
      .map((pair) => pair.join("="))
      .join(" ");
  const columns = [
    ["Task", ({ index }) => h("a", { href: to.task(job.id, index) }, index), "tight"],
    ["State", ({ state }) => badge(state), "tight"],
    ["Node", measure("node", (node) => h("a.text", { href: to.node(node) }, node)), "tight"],
    ["Attempts", ({ attempts }) => attempts.length, "figure wide"],
    ["Time", measure("elapsed_seconds", duration), "figure"],
    ["Peak memory", measure("peak_memory_bytes", bytes), "figure wide"],
    ["Details", (task) => h("span.name", [params(task), shown(task).reason].filter(Boolean).join(" · ")), "lead wide"],
  ];
  return card(
    "Tasks",
    tally(job.tasks, TASK_STATES, (state) => here({ state: state === chosen ? null : state, after: null }), chosen),
    tasks.length ? table(columns, tasks, ({ index }) => index) : quiet("No such tasks."),
    pager([
      param("after") && ["First", { after: null }],
      tasks.length === PAGE && ["Next", { after: tasks.at(-1).index }],
    ]),
  );
}

export default function job(id) {
  const route = path`/jobs/${id}`;
  const [getWhy, getMap, getTimeline] = [seldom(3000), seldom(10_000), seldom(4000)];
  const sweep = new Sweep();
  return {
    async load() {
      const job = await get(route);
      const after = param("after") ?? (param("first") > 0 ? param("first") - 1 : null);
      return all({
        job,
        trials: sweep.load(job),
        why: getWhy(`${route}/why`, {}, job.state),
        map: getMap(`${route}/map`, mapQuery(), job.tasks),
        attempts: getTimeline(`${route}/timeline`, {}, job.state),
        tasks: get(`${route}/tasks`, { state: param("state"), after, limit: PAGE }),
        events: get("/events", { job: id, limit: 10 }),
      });
    },

    title: ({ job }) => `${hasEnded(job) ? job.state : percent(job.tasks)} · Job ${id} ${job.name}`,

    view: ({ job, trials, why, map, attempts, tasks, events }) => [
      heading(
        [["Jobs", "/ui/jobs"]],
        [h("span.quiet", id), " ", h("bdi", job.name)],
        badge(job.state),
        jobActions(job),
      ),
      standing(job),
      h(".columns", { key: "why" }, whyCard(why), failuresCard(id, why.failures)),
      trials && sweep.view(job, trials),
      total(job.tasks) > 1 && taskMap(id, map),
      timeline(id, attempts),
      taskList(job, tasks),
      card("Events", h("a", { href: `/ui/events?job=${id}` }, "All events"), eventList(events)),
      file("Job file", job.spec),
    ],
  };
}
