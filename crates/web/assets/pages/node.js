// One node: its load, its GPUs, its checks and preparation, and what has happened to it.

import { absent, all, get, path, request } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { nodeActions } from "../parts/actions.js";
import { eventList } from "../parts/event-list.js";
import { Lines, save } from "../parts/log.js";
import { badge } from "../parts/states.js";
import { whyCard } from "../parts/why.js";
import { card, choice, facts, figures, heading, meter, quiet, searchBox, table, time } from "../parts/widgets.js";
import { param, to } from "../shell.js";

/** The agent's log names the step or the check that a line is about. */
const PARTS = {
  all: ["Everything", /^/],
  preparation: ["Preparation", /^\S+ +\w+ (step|file|image) "/],
  checks: ["Checks", /^\S+ +\w+ check "/],
};

/** How a step or a check last went, by the agent's log. */
function lastRun(lines, kind, name) {
  const title = `${kind} ${JSON.stringify(name)} `;
  const entry = lines.map((line) => line.match(/^(\S+) +\w+ (.*)/)).findLast((entry) => entry?.[2].startsWith(title));
  if (!entry) return { state: "pending" };
  const [when, said] = [entry[1], entry[2].slice(title.length)];
  const state = { passes: "passing", is: "done", starts: "running" }[said.match(/^(passes|is(?= done)|starts)/)?.[0]];
  return { when, state: state ?? "failing", said: !state && said };
}

function upkeep(spec, lines) {
  const entries = (key, kind) =>
    (spec?.[key] ?? []).map((entry) => ({ ...entry, kind, ...lastRun(lines, kind, entry.name) }));
  const rows = [...entries("prepare", "step"), ...entries("checks", "check")];
  const columns = [
    ["Name", ({ kind, name }) => [h("span.quiet", kind), " ", name], "tight"],
    ["State", ({ state }) => badge(state), "tight"],
    ["Since", ({ when }) => when && time(when, true), "tight wide"],
    ["Command", ({ run, said }) => [h("code", run), said && h("p", said)], "prose"],
  ];
  const none = quiet("Its pool has no steps or checks, so it runs only the built-in checks.");
  return card(
    "Preparation and checks",
    null,
    rows.length ? table(columns, rows, ({ kind, name }) => kind + name) : none,
  );
}

function gpuCard(gpus) {
  const columns = [
    ["GPU", ({ id }) => h("span.name", id), "lead"],
    ["Model", ({ model }) => model || null, "tight wide"],
    ["State", ({ fault }) => badge(fault ? "withdrawn" : "ready"), "tight"],
    ["Given out", ({ given }) => [meter(given, 1), `${count(given * 100)}%`], "tight wide"],
    ["Busy", ({ busy_percent: busy }) => (busy == null ? null : [meter(busy, 100), `${busy}%`]), "tight"],
    [
      "Memory",
      ({ memory_used_bytes: used, memory_bytes: all }) => (used == null ? null : `${bytes(used)} of ${bytes(all)}`),
      "tight wide",
    ],
    ["Fault", ({ fault }) => fault, "prose wide"],
  ];
  return (
    gpus.length > 0 &&
    card(
      "GPUs",
      null,
      table(columns, gpus, ({ id }) => id),
    )
  );
}

export default function node(name) {
  const route = path`/nodes/${name}`;
  let shown = {};
  return {
    async load() {
      const node = await get(route);
      return all({
        node,
        why: get(`${route}/why`),
        pool: get(path`/pools/${node.pool}`).catch(absent),
        events: get("/events", { node: name, limit: 12 }),
        log: request("GET", `${route}/logs`).then(({ bytes }) => new TextDecoder().decode(bytes)),
      });
    },

    title: () => `Node ${name}`,

    view({ node, why, pool, events, log }) {
      const part = Object.hasOwn(PARTS, param("log")) ? param("log") : "all";
      const lines = log.split("\n");
      if (shown.log !== log || shown.part !== part) {
        shown = { log, part, lines: new Lines().add(lines.filter((line) => PARTS[part][1].test(line)).join("\n")) };
      }
      const tools = h(
        ".tools",
        choice(
          "Part of the log",
          "log",
          Object.entries(PARTS).map(([key, [text]]) => [key, text]),
          part,
        ),
        searchBox("Search the log"),
        h("button", { onclick: () => save(`${name}.log`, [log]) }, "Download"),
      );
      const labels = Object.entries(node.labels).map((pair) => [h("code", pair.join("=")), " "]);
      return [
        heading(
          [
            ["Nodes", "/ui/nodes"],
            [`Pool ${node.pool}`, to.pool(node.pool)],
          ],
          name,
          badge(node.removed ? "removed" : node.state),
          nodeActions(node),
        ),
        h(
          "section.card",
          figures([
            ["Tasks", count(node.running), `${count(node.queued)} queued`],
            ["CPUs in use", number(node.cpus_in_use), `of ${number(node.cpus)}`],
            ["Memory given out", bytes(node.memory_in_use_bytes), `of ${bytes(node.memory_bytes)}`],
          ]),
          facts([
            ["Joined", time(node.joined)],
            ["Address", node.address],
            ["Version", node.version],
            ["Labels", labels.length > 0 && labels],
          ]),
        ),
        h(
          ".columns",
          whyCard(why),
          card(
            "History",
            h("a", { href: `/ui/events?node=${encodeURIComponent(name)}` }, "All events"),
            eventList(events),
          ),
        ),
        gpuCard(node.gpus),
        upkeep(pool?.spec, lines),
        card("The agent's log", tools, shown.lines.view("Lines of the log", "Nothing here.")),
      ];
    },
  };
}
