// Sorts what is wrong now into what waits for a person, and what Muster is dealing with.

import { h } from "../dom.js";
import { count, counted, told } from "../format.js";
import { to } from "../shell.js";
import { jobActions } from "./actions.js";
import { isBroken, look, mark, total } from "./states.js";
import { quiet, time } from "./widgets.js";

const MOST_SHOWN = 6;
/** More nodes than this in one state are one entry. */
const NODES_NAMED = 2;
const REPAIR_MS = 30 * 60_000;

function ofJob(job, what, verbs) {
  const title = [`Job ${job.id} `, h("bdi.subject", job.name), ` ${what}`];
  return {
    href: to.job(job.id),
    look: look(job.state),
    title,
    detail: job.reason,
    when: job.ended,
    actions: jobActions(job, verbs),
  };
}

/** The server names only the newest of each kind, so one more entry stands for the rest. */
function ofJobs({ count, newest }, rest, query, entry) {
  const more = count - newest.length;
  const others = { href: `/ui/jobs${query}`, key: rest, look: "bad bang" };
  return [...newest.map(entry), ...(more > 0 ? [{ ...others, title: `${counted(more, "older job")} ${rest}` }] : [])];
}

function ofNodes(nodes, state, plan) {
  const struck = nodes.filter((node) => node.state === state);
  const what = state === "preparing" ? "failing to prepare" : state;
  const one = ({ name, reason }) => ({ href: to.node(name), title: `Node ${name} is ${what}`, detail: reason });
  const many = () => ({
    href: `/ui/nodes?state=${state}`,
    title: `${counted(struck.length, "node")} are ${what}`,
    detail: `${struck[0].name}: ${struck[0].reason}`,
  });
  return (struck.length > NODES_NAMED ? [many()] : struck.map(one)).map((entry) => ({
    ...entry,
    look: state === "preparing" ? "warn bang" : look(state),
    plan,
  }));
}

function ofBroken(nodes, plan) {
  return ["quarantined", "preparing"].flatMap((state) => ofNodes(nodes.filter(isBroken), state, plan));
}

/** `jobs` is the answer of `/attention`, and `now` the server's time. */
export function attention({ jobs, failed, nodes, pools, now }) {
  const troubled = pools.filter(({ scaling }) => scaling?.trouble);
  const ofPool = ({ name, scaling }) => ({
    href: to.pool(name),
    look: "warn bang",
    title: `Pool ${name} has trouble with its provider`,
    detail: scaling.trouble,
  });
  const ofFailing = (job) => ({
    ...ofJob(job, `has ${counted(job.tasks.failed, "failed task")} of ${count(total(job.tasks))}`, ["retry"]),
    look: look("failed"),
  });
  const isBlocked = (pool) => pool.scaling.needs_person;
  const isReplaced = (node) => pools.some((pool) => pool.name === node.pool && pool.scaling);
  const isStubborn = (node) => Date.parse(now) - Date.parse(node.out_of_order_since) > REPAIR_MS;
  const gpus = nodes.flatMap((node) => node.gpus.filter((gpu) => gpu.fault).map((gpu) => [node, gpu]));
  return {
    yours: [
      ...ofJobs(jobs.stuck, "without a node", "", (job) => ({
        ...ofJob(job, "has no node to run on", []),
        look: "bad bang",
      })),
      ...ofJobs(jobs.held, "held", "?state=held", (job) => ofJob(job, "is held", ["resume"])),
      ...troubled.filter(isBlocked).map(ofPool),
      ...ofJobs(jobs.failing, "with failed tasks", "", ofFailing),
      ...failed.map((job) => ofJob(job, "failed", ["retry"])),
      ...ofNodes(
        nodes.filter((node) => !isReplaced(node)),
        "lost",
        "It is taken back if it returns.",
      ),
      ...ofBroken(nodes.filter(isStubborn), "Half an hour of repairs has not helped."),
      ...gpus.map(([{ name }, { id, fault }]) => ({
        key: id,
        href: to.node(name),
        look: "bad cross",
        title: `A GPU of node ${name} is withdrawn`,
        detail: fault,
      })),
    ],
    musters: [
      ...ofJobs(jobs.paused, "paused", "?state=paused", (job) => ({
        ...ofJob(job, "is paused", []),
        plan: "Its queue is safe while nodes are repaired.",
      })),
      ...ofBroken(
        nodes.filter((node) => !isStubborn(node)),
        "Out of use while it is repaired.",
      ),
      ...ofNodes(nodes, "unreachable", "Its tasks are left to run."),
      ...ofNodes(nodes.filter(isReplaced), "lost", "Its machine is being replaced."),
      ...troubled.filter((pool) => !isBlocked(pool)).map((pool) => ({ ...ofPool(pool), plan: "It is tried again." })),
    ],
  };
}

export function concerns(entries) {
  const row = ({ key = "", href, look, title, detail, plan, when, actions }) =>
    h(
      "li",
      { key: href + key },
      mark(`${look} disc`),
      h(
        "div",
        h(
          "p",
          h("a.text.strong", { href }, title),
          when && h("span.quiet", " at ", time(when)),
          plan && h("span.quiet", ` · ${plan}`),
        ),
        detail && h("p.detail", { title: detail }, told(detail)),
      ),
      h(".actions", actions),
    );
  const rest = entries.slice(MOST_SHOWN);
  return [
    h("ul.concerns", entries.slice(0, MOST_SHOWN).map(row)),
    rest.length > 0 && h("details", h("summary", quiet(`${rest.length} more`)), h("ul.concerns", rest.map(row))),
  ];
}
