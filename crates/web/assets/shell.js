// What a page may ask of the app around it.

import { path, search } from "./api.js";

export const shell = {
  /** The answer of `whoami`. */
  me: null,
  /** Draws again from the data at hand. */
  redraw() {},
  /** Loads the data again, and draws. */
  refresh() {},
  /** Shows a passing message. */
  tell() {},
};

export const to = {
  job: (id) => path`/ui/jobs/${id}`,
  task: (id, index) => path`/ui/jobs/${id}/tasks/${index}`,
  node: (name) => path`/ui/nodes/${name}`,
  pool: (name) => path`/ui/pools/${name}`,
};

export function param(name) {
  return new URLSearchParams(location.search).get(name);
}

/** This page's address with some of its query changed. */
export function here(changes) {
  return location.pathname + search({ ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });
}

/** For a search box: the address follows, and the history does not grow. */
export function setParam(name, value) {
  history.replaceState(null, "", here({ [name]: value }));
  shell.redraw();
}
