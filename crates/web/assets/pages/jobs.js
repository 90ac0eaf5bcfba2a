// Jobs, newest first.

import { all, get } from "../api.js";
import { h } from "../dom.js";
import { jobTable } from "../parts/job-table.js";
import { tally } from "../parts/states.js";
import { heading, matches, pager, quiet, searchBox } from "../parts/widgets.js";
import { here, param } from "../shell.js";

const PAGE = 100;
const STATES = ["held", "paused", "running", "pending", "failed", "canceled", "succeeded"];

export default function jobs() {
  return {
    load: () =>
      all({
        status: get("/status"),
        jobs: get("/jobs", { state: param("state"), before: param("before") ?? Number.MAX_SAFE_INTEGER, limit: PAGE }),
      }),

    title: () => "Jobs",

    view({ status, jobs }) {
      const chosen = param("state");
      const shown = jobs.filter(({ id, name, owner }) => matches(id, name, owner));
      const filter = (state) => here({ state: state === chosen ? null : state, before: null });
      return [
        heading([], "Jobs", null, searchBox("Filter this page")),
        h(
          "section.card",
          h("header", tally(status.jobs, STATES, filter, chosen)),
          shown.length ? jobTable(shown) : quiet("No jobs."),
          pager([
            param("before") && ["Newest", { before: null }],
            jobs.length === PAGE && ["Older", { before: jobs.at(-1).id }],
          ]),
        ),
      ];
    },
  };
}
