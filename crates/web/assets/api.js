// The server's API. The session is sent as a header and never as a cookie, which every port of the host would get.

const DEADLINE_MS = 45_000;
const PAGE = 1000;
const memory = new Map();

/** What the browser remembers for this origin; in memory, if it allows no storage. */
export const saved = {
  get(key) {
    try {
      return localStorage.getItem(key);
    } catch {
      return memory.get(key) ?? null;
    }
  },
  set(key, value) {
    try {
      if (value) localStorage.setItem(key, value);
      else localStorage.removeItem(key);
    } catch {
      memory.set(key, value);
    }
  },
};

/** `status` is 0 if the server was not reached. */
class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template whose values each stay within one segment of a path. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export function search(query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return text.size ? `?${text}` : "";
}

/** Gives the answer's `headers` and `bytes`. */
export async function request(method, route, { query = {}, bearer = saved.get("session"), signal } = {}) {
  let response, bytes;
  try {
    response = await fetch(`/v1${route}${search(query)}`, {
      method,
      headers: { Authorization: `Bearer ${bearer}` },
      credentials: "omit",
      signal: AbortSignal.any([AbortSignal.timeout(DEADLINE_MS), ...(signal ? [signal] : [])]),
    });
    bytes = await response.arrayBuffer();
  } catch {
    throw new Problem(0, "the server does not answer");
  }
  if (response.ok) return { headers: response.headers, bytes };
  const body = await new Response(bytes).json().catch(() => ({}));
  throw new Problem(response.status, body.message ?? `the server answered ${response.status}`);
}

export async function json(method, route, options) {
  return new Response((await request(method, route, options)).bytes).json();
}

export function get(route, query) {
  return json("GET", route, { query });
}

/** Every page of a list that is sorted by name. */
export async function getAll(route) {
  const pages = [await get(route, { limit: PAGE })];
  while (pages.at(-1).length === PAGE) pages.push(await get(route, { limit: PAGE, after: pages.at(-1).at(-1).name }));
  return pages.flat();
}

/** For a `catch`: what is not found is `null`. */
export function absent(problem) {
  if (problem.status !== 404) throw problem;
  return null;
}

/** A `get` that asks again only after `ms` (later, if it was slow), or when the question or its `version` has changed. */
export function seldom(ms) {
  let last = {};
  return async (route, query = {}, version = null) => {
    const key = JSON.stringify([route, query, version]);
    const began = performance.now();
    if (last.key === key && began < last.until) return last.answer;
    const answer = await get(route, query);
    last = { key, answer, until: began + Math.max(ms, 10 * (performance.now() - began)) };
    return answer;
  };
}

/** Awaits an object's values together. */
export async function all(promises) {
  const values = await Promise.all(Object.values(promises));
  return Object.fromEntries(Object.keys(promises).map((name, place) => [name, values[place]]));
}

export async function logIn(bearer) {
  saved.set("session", (await json("POST", "/sessions", { bearer })).session);
}
