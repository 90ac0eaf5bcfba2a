// The text of `muster why`, and failures by cause.

import { h } from "../dom.js";
import { capital, count, counted } from "../format.js";
import { to } from "../shell.js";
import { badge } from "./states.js";
import { card } from "./widgets.js";

/** A step may end in a command, which is set apart. */
function step(text) {
  const [, prose, command] = text.match(/^(|.*: )(muster .*)$/) ?? [null, text];
  return h("li", capital(prose), command && h("code", command));
}

export function whyCard({ summary, evidence, next }) {
  return card(
    "Why",
    null,
    h("p.summary", capital(summary)),
    evidence.length > 0 &&
      h(
        "ul.points",
        evidence.map((line) => h("li", capital(line))),
      ),
    next.length > 0 && [h("h3", "Next"), h("ul.points", { key: "next" }, next.map(step))],
  );
}

export function failuresCard(job, failures) {
  const group = ({ cause, outcome, count: amount, example, of_gang }) =>
    h(
      "li",
      h(".cause", h("b.amount", `${count(amount)}×`), badge(outcome), h("span", cause)),
      example.last_lines.length > 0 && h("pre", example.last_lines.join("\n")),
      h(
        "p.quiet",
        "Latest: ",
        h(
          "a",
          { href: `${to.task(job, example.task)}?attempt=${example.attempt}` },
          `${of_gang ? "rank" : "task"} ${example.task}`,
        ),
        " on ",
        h("a", { href: to.node(example.node) }, example.node),
      ),
    );
  const aside = h("span.quiet", counted(failures.length, "cause"));
  return failures.length > 0 && card("Failures by cause", aside, h("ul.failures", failures.map(group)));
}
