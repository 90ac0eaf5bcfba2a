// What happened, to the whole cluster or to one job, node or pool.

import { all, get } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { eventList } from "../parts/event-list.js";
import { heading, matches, quiet, searchBox } from "../parts/widgets.js";
import { param } from "../shell.js";

const NEWEST = 1000;

const filters = () => ["job", "node", "pool"].map((key) => [key, param(key)]).filter(([, value]) => value);

export default function events() {
  return {
    load: () => all({ events: get("/events", { ...Object.fromEntries(filters()), limit: NEWEST }) }),

    title: () => "Events",

    view({ events }) {
      const subject = filters()
        .map((pair) => pair.join(" "))
        .join(", ");
      return [
        heading(
          subject ? [["Events", "/ui/events"]] : [],
          subject ? `Events of ${subject}` : "Events",
          null,
          searchBox("Search the events"),
        ),
        h(
          "section.card",
          eventList(events.filter(({ kind, message, author }) => matches(kind, message, author ?? ""))),
          events.length === NEWEST &&
            quiet(`These are the newest ${count(NEWEST)}. For more, run `, h("code", "muster events")),
        ),
      ];
    },
  };
}
