// Every pool, with its nodes.

import { all, getAll } from "../api.js";
import { h } from "../dom.js";
import { capital, money } from "../format.js";
import { exceptions, nodeGrid } from "../parts/node-grid.js";
import { NODE_STATES, tally } from "../parts/states.js";
import { heading, matches, quiet, searchBox } from "../parts/widgets.js";
import { here, param, to } from "../shell.js";

export default function nodes() {
  return {
    load: () => all({ pools: getAll("/pools"), nodes: getAll("/nodes") }),

    title: () => "Nodes",

    view({ pools, nodes }) {
      const chosen = param("state");
      const isShown = ({ name, pool, state, labels }) =>
        (!chosen || state === chosen) && matches(name, pool, ...Object.entries(labels).map((pair) => pair.join("=")));
      const shown = Map.groupBy(nodes.filter(isShown), (node) => node.pool);
      const section = ({ name, nodes: counts, scaling, reason, cost }) => {
        const own = shown.get(name) ?? [];
        const notes = [
          scaling && `${scaling.provider} provider: ${scaling.summary}`,
          !scaling && reason,
          cost != null && `cost so far ${money(cost)}`,
        ];
        return h(
          "section.card",
          { key: name, "aria-label": `Pool ${name}` },
          h(
            "header",
            h("h2", h("a", { href: to.pool(name) }, `Pool ${name}`)),
            tally(counts, NODE_STATES, (state) => here({ state: state === chosen ? null : state }), chosen),
          ),
          notes.some(Boolean) && quiet(capital(notes.filter(Boolean).join(" · "))),
          nodeGrid(name, own),
          exceptions(own),
        );
      };
      return [
        heading([], "Pools and nodes", null, searchBox("Filter by name or label")),
        pools.length
          ? pools.map(section)
          : h("section.card", quiet("No node has joined. Start one with ", h("code", "muster agent"))),
      ];
    },
  };
}
