// The bar at the top of every page.

import { saved } from "../api.js";
import { h } from "../dom.js";
import { shell } from "../shell.js";
import { mark } from "./states.js";

const SECTIONS = [
  ["Overview", "/ui/", /^\/ui\/$/],
  ["Jobs", "/ui/jobs", /^\/ui\/jobs/],
  ["Nodes", "/ui/nodes", /^\/ui\/(nodes|pools)/],
  ["Events", "/ui/events", /^\/ui\/events/],
];

/** A choice that agrees with the system's theme is forgotten, so the pages follow the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = next === system ? "" : next;
  saved.set("theme", document.documentElement.dataset.theme);
}

export function header(isLive, logOut) {
  const section = ([text, href, pattern]) =>
    h("a", { href, "aria-current": pattern.test(location.pathname) && "page" }, text);
  return h(
    "header.top",
    h("a.brand", { href: "/ui/" }, h("img", { src: "/assets/icon.svg", alt: "" }), "Muster"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(section)),
    h("span.live", mark(isLive ? "good dot" : "warn bang"), isLive ? "Live" : "Offline"),
    shell.me && h("span.me.wide", { key: "me" }, `${shell.me.name} (${shell.me.role})`),
    h("button.plain.theme", { onclick: switchTheme, title: "Switch theme", "aria-label": "Switch theme" }),
    h("button.plain", { onclick: logOut }, "Log out"),
  );
}
