// One pool: its nodes, and what its autoscaler wants, did and spent.

import { all, get, getAll, path } from "../api.js";
import { h } from "../dom.js";
import { count, money, number, sum } from "../format.js";
import { eventList } from "../parts/event-list.js";
import { exceptions, nodeGrid } from "../parts/node-grid.js";
import { NODE_STATES, tally } from "../parts/states.js";
import { whyCard } from "../parts/why.js";
import { card, figures, file, heading } from "../parts/widgets.js";

const DECISIONS = /^(machines?|launch|listing|pool)_|^node_(draining|terminating|removed)$/;
const EVENTS_SHOWN = 12;

export default function pool(name) {
  const route = path`/pools/${name}`;
  return {
    load: () =>
      all({
        pool: get(route),
        why: get(`${route}/why`),
        nodes: getAll("/nodes"),
        events: get("/events", { pool: name, limit: 1000 }),
      }),

    title: () => `Pool ${name}`,

    view({ pool: { scaling, cost, spec, nodes: counts }, why, nodes, events }) {
      const own = nodes.filter((node) => node.pool === name);
      const ready = own.filter((node) => node.state === "ready");
      const cpus = (key) => number(sum(ready.map((node) => node[key])));
      const everything = h("a", { href: `/ui/events?pool=${encodeURIComponent(name)}` }, "All events");
      const decisions = events.filter(({ kind }) => DECISIONS.test(kind));
      return [
        heading([["Nodes", "/ui/nodes"]], `Pool ${name}`),
        h(
          "section.card",
          figures([
            ["Nodes", count(own.length), `${count(ready.length)} ready`],
            ["CPUs in use", cpus("cpus_in_use"), `of ${cpus("cpus")}`],
            scaling && [
              "Machines wanted",
              count(scaling.wanted),
              `min ${count(scaling.min)}, max ${count(scaling.max)}`,
            ],
            scaling && ["Starting", count(scaling.starting), `${count(scaling.leaving)} leaving`],
            ["Provider", scaling?.provider ?? "none", !scaling && "agents are started by hand"],
            cost != null && ["Cost so far", money(cost)],
          ]),
        ),
        card("Nodes", tally(counts, NODE_STATES), nodeGrid(name, own), exceptions(own)),
        h(
          ".columns",
          whyCard(why),
          card(
            scaling ? "The autoscaler's decisions" : "Events",
            everything,
            eventList((scaling ? decisions : events).slice(-EVENTS_SHOWN)),
          ),
        ),
        spec && file("Pool file", spec),
      ];
    },
  };
}
