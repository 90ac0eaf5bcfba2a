// Finds the page that the address names, and keeps it up to date.
//
// A page is a function of the address's parts that gives `{load, title, view}`; `title` and `view` take what was loaded.

import { get, json, logIn, request, saved } from "./api.js";
import { draw, h } from "./dom.js";
import { sentence } from "./format.js";
import events from "./pages/events.js";
import job from "./pages/job.js";
import jobs from "./pages/jobs.js";
import { login } from "./pages/login.js";
import node from "./pages/node.js";
import nodes from "./pages/nodes.js";
import overview from "./pages/overview.js";
import pool from "./pages/pool.js";
import task from "./pages/task.js";
import { header } from "./parts/header.js";
import { shell } from "./shell.js";

const ROUTES = [
  [/^$/, overview],
  [/^jobs$/, jobs],
  [/^jobs\/(\d+)$/, job],
  [/^jobs\/(\d+)\/tasks\/(\d+)$/, task],
  [/^(?:nodes|pools)$/, nodes],
  [/^nodes\/([^/]+)$/, node],
  [/^pools\/([^/]+)$/, pool],
  [/^events$/, events],
];
const PAUSE_MS = 1500;
const HIDDEN_PAUSE_MS = 30_000;
const MESSAGE_MS = 6000;

let current = {};
let round = 0;
let timer, message, messageTimer, refusal, vigil;

function find() {
  const address = location.pathname.replace(/^\/ui\/?|\/$/g, "");
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(address)) ?? [];
  try {
    return { page: page(...address.match(pattern).slice(1).map(decodeURIComponent)) };
  } catch {
    return { problem: { status: 404, message: "there is no page at this address" } };
  }
}

function arrive() {
  if (current.path !== location.pathname) {
    current = { ...find(), path: location.pathname, wantsFocus: Boolean(current.path) };
    scrollTo(0, 0);
  }
  redraw();
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const [mine, began, shown] = [++round, performance.now(), current];
  if (!saved.get("session")) return redraw();
  try {
    shell.me ??= await get("/whoami");
    const data = await shown.page?.load();
    if (mine !== round) return;
    if (data) Object.assign(shown, { data, problem: null, loaded: Date.now() });
  } catch (problem) {
    if (mine !== round) return;
    if (problem.status === 401) return leave(problem.message);
    if (problem.status === undefined) reportError(problem);
    shown.problem = problem;
  }
  // A slow server is asked less often.
  const pause = document.hidden ? HIDDEN_PAUSE_MS : Math.max(PAUSE_MS, 3 * (performance.now() - began));
  timer = setTimeout(refresh, shown.data?.more && !shown.problem ? 0 : Math.min(pause, HIDDEN_PAUSE_MS));
  redraw();
  keepVigil();
}

// One request always waits at the server, so a local cluster knows that it is watched. A hidden page only polls, as a
// browser has just six connections for all its tabs.
async function keepVigil() {
  if (vigil || document.hidden) return;
  vigil = new AbortController();
  const query = { after: Number.MAX_SAFE_INTEGER, wait_ms: 30_000 };
  try {
    for (;;) await json("GET", "/events", { query, signal: vigil.signal });
  } catch {
    vigil = null;
  }
}

function leave(cause) {
  saved.set("session", null);
  vigil?.abort();
  [shell.me, refusal, current] = [null, cause, {}];
  arrive();
}

async function logOut() {
  try {
    await request("DELETE", "/sessions/current");
    leave();
  } catch (problem) {
    leave(problem.status === 401 ? null : `logged out in this browser only, as ${problem.message}`);
  }
}

async function enter(bearer, tries = 3) {
  try {
    await logIn(bearer);
    [shell.me, refusal] = [null, null];
  } catch (problem) {
    if (problem.status === 0 && tries > 1) return setTimeout(enter, 500, bearer, tries - 1);
    refusal = problem.message;
  }
  arrive();
}

function content({ page, data, problem, loaded }) {
  const isFinal = [400, 403, 404].includes(problem?.status);
  if (isFinal || (problem && !data)) {
    const title = problem.status === 404 ? "Not found" : "This page cannot be shown";
    return [
      title,
      h("section.blank", h("h1", title), h("p", sentence(problem.message)), h("a", { href: "/ui/" }, "Overview")),
    ];
  }
  if (!data) return [null, h("p.blank.loading", "Loading…")];
  const since = `This is how things stood at ${new Date(loaded).toLocaleTimeString()}. Trying again.`;
  const stale = problem && h("p.notice.warn", { role: "alert", key: "stale" }, `${sentence(problem.message)} ${since}`);
  return [page.title(data), [stale, page.view(data)]];
}

function redraw() {
  const root = document.getElementById("app");
  if (!saved.get("session")) {
    document.title = "Log in · Muster";
    return draw(root, login(refusal, enter));
  }
  const [title, body] = content(current);
  document.title = title ? `${title} · Muster` : "Muster";
  const toContent = (event) => (event.preventDefault(), root.querySelector("main").focus());
  draw(
    root,
    h("a.skip", { href: "#content", onclick: toContent }, "Skip to the content"),
    header(!current.problem || current.problem.status > 0, logOut),
    h("main", { id: "content", tabindex: -1, key: current.path }, body),
    h(".messages", { role: "status" }, message && h("p.notice", { class: message.tone }, message.text)),
  );
  if (current.wantsFocus) root.querySelector("main").focus({ preventScroll: true });
  current.wantsFocus = false;
}

function tell(text, tone) {
  message = text && { text, tone };
  clearTimeout(messageTimer);
  if (text) messageTimer = setTimeout(tell, MESSAGE_MS);
  redraw();
}

function go(address) {
  if (address !== location.pathname + location.search) history.pushState(null, "", address);
  arrive();
}

/** `muster ui` puts a ticket after the `#`. It leaves the address before it is spent. */
function start() {
  const ticket = location.hash.match(/^#(ticket1_\w+)$/)?.[1];
  if (!ticket) return arrive();
  history.replaceState(null, "", location.pathname + location.search);
  enter(ticket);
}

Object.assign(shell, { redraw, refresh, tell });
addEventListener("popstate", start);
addEventListener("storage", ({ key }) => key === "session" && ((shell.me = null), arrive()));
document.addEventListener("visibilitychange", () => (document.hidden ? vigil?.abort() : refresh()));
document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith("/ui/") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(address);
});
document.addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key !== "/" || !box || event.target.matches("input")) return;
  event.preventDefault();
  box.focus();
});
start();
