// The pieces that every page is made of.

import { h } from "../dom.js";
import { exactClock, moment } from "../format.js";
import { here, param, setParam } from "../shell.js";

export function card(title, aside, ...body) {
  return h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), aside), body);
}

/** `trail` holds `[text, address]` for each page above this one. */
export function heading(trail, title, badge, actions) {
  return h(
    "header.heading",
    trail.length > 0 &&
      h(
        "nav",
        { "aria-label": "Breadcrumb" },
        trail.map(([text, href]) => h("a", { href }, text)),
      ),
    h(".title", h("h1", title), badge),
    h(".actions", actions),
  );
}

export function quiet(...text) {
  return h("p.quiet", text);
}

/** `columns` holds `[title, cell, classes]`. A column with the class `wide` is left out on a phone. */
export function table(columns, rows, key) {
  const cells = (row) =>
    columns.map(([, cell, classes]) => h("td", { class: classes }, cell(row) ?? h("span.quiet", "–")));
  return h(
    ".scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map(([title, , classes]) => h("th", { scope: "col", class: classes }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) => h("tr", { key: key(row) }, cells(row))),
      ),
    ),
  );
}

/** `[name, value]`; one without a value is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** `[name, value, note]`, in large type. */
export function figures(triples) {
  const figure = ([name, value, note]) =>
    h("div", { key: name }, h("dt", name), h("dd", h("b", value), note && h("span", note)));
  return h("dl.figures", triples.filter(Boolean).map(figure));
}

/** Links that set one key of the query. `options` holds `[value, text]`. */
export function choice(label, name, options, chosen, also = {}) {
  const option = ([value, text]) =>
    h("a", { href: here({ [name]: value, ...also }), "aria-current": value === chosen && "true" }, text);
  return h("nav.choice", { "aria-label": label }, options.map(option));
}

export function searchBox(label) {
  const oninput = (event) => setParam("q", event.target.value);
  return h("input", { type: "search", placeholder: label, "aria-label": label, value: param("q"), oninput });
}

export function matches(...texts) {
  return texts
    .join(" ")
    .toLowerCase()
    .includes((param("q") ?? "").toLowerCase());
}

export function time(value, exact) {
  return h(
    "time",
    { datetime: value, title: new Date(value).toLocaleString() },
    moment(value, exact ? exactClock : undefined),
  );
}

export function meter(part, whole) {
  return h("span.meter", { "aria-hidden": "true", style: { "--part": whole > 0 ? Math.min(1, part / whole) : 0 } });
}

export function file(title, spec) {
  return h(
    "details.card",
    { key: title },
    h("summary", title),
    h("pre", { tabindex: 0 }, JSON.stringify(spec, null, 2)),
  );
}

/** `links` holds `[text, changes to the query]`, or `false`. */
export function pager(links) {
  const shown = links.filter(Boolean).map(([text, changes]) => h("a.button", { key: text, href: here(changes) }, text));
  return shown.length > 0 && h("nav.pager", { "aria-label": "Pages" }, shown);
}
