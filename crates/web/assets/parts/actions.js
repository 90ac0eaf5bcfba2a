// The buttons that change something. They are offered by the role, and the server checks it again.

import { path, request } from "../api.js";
import { draw, h } from "../dom.js";
import { counted, sentence } from "../format.js";
import { shell } from "../shell.js";
import { hasEnded } from "./states.js";

const underWay = new Set();

function confirmed({ question, detail, yes }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", question);
  const answer = (value) => () => dialog.close(value);
  const buttons = [
    h("button", { onclick: answer("") }, "Go back"),
    h("button.danger", { onclick: answer("yes") }, yes),
  ];
  draw(dialog, h("h2", question), h("p", detail), h(".actions", buttons));
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => (dialog.remove(), resolve(dialog.returnValue === "yes"))));
}

function button(text, route, done, { warning, classes } = {}) {
  const onclick = async () => {
    if (underWay.has(route) || (warning && !(await confirmed(warning)))) return;
    underWay.add(route);
    shell.redraw();
    const [message, tone] = await request("POST", route).then(
      () => [done, "good"],
      (problem) => [problem.message, "bad"],
    );
    underWay.delete(route);
    shell.tell(sentence(message), tone);
    shell.refresh();
  };
  return h("button", { key: text, class: classes, onclick, "aria-disabled": underWay.has(route) && "true" }, text);
}

/** With `only`, just those of these verbs. */
export function jobActions({ id, owner, state, tasks }, only) {
  const { role, name } = shell.me ?? {};
  if (role !== "admin" && !(role === "user" && name === owner)) return [];
  const [isOpen, again] = [!hasEnded({ state }), tasks.failed + tasks.canceled];
  const route = (verb) => path`/jobs/${id}/${verb}`;
  const warning = {
    question: `Cancel job ${id}?`,
    detail: `This stops ${counted(tasks.running, "running task")}, and starts no more. Results so far are kept.`,
    yes: "Cancel the job",
  };
  const offers = {
    resume:
      ["held", "paused"].includes(state) &&
      button("Resume", route("resume"), `job ${id} is resumed`, { classes: "main" }),
    hold: isOpen && state !== "held" && button("Hold", route("hold"), `job ${id} is held; its running tasks go on`),
    retry:
      again > 0 && button(`Retry ${counted(again, "task")}`, route("retry"), `job ${id} has its tasks queued again`),
    cancel: isOpen && button("Cancel", route("cancel"), `job ${id} is canceled`, { warning, classes: "risky" }),
  };
  return (only ?? Object.keys(offers)).map((verb) => offers[verb]);
}

export function nodeActions({ name, state, removed, gpus }) {
  if (shell.me?.role !== "admin" || removed || ["provisioning", "terminating"].includes(state)) return [];
  const isDrained = ["draining", "drained"].includes(state);
  const mayResume = isDrained || state === "quarantined" || gpus.some((gpu) => gpu.fault);
  return [
    mayResume &&
      button("Resume", path`/nodes/${name}/resume`, `node ${name} is resumed`, { classes: isDrained && "main" }),
    !isDrained && button("Drain", path`/nodes/${name}/drain`, `node ${name} finishes its tasks, and gets no more`),
  ];
}
