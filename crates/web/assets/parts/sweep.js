// The best of a job's trials, and the curves of their metric.

import { path, seldom } from "../api.js";
import { h } from "../dom.js";
import { count, counted, number } from "../format.js";
import { param, to } from "../shell.js";
import { Series, curves, numeric, stepAmong } from "./series.js";
import { badge } from "./states.js";
import { card, choice, quiet, table } from "./widgets.js";

const MOST_PAGES = 5;
const BEST_LISTED = 8;
const OTHER_CURVES = 20;
const DIVERGED_CURVES = 10;
const MOST_CHOICES = 8;
const TONES = ["busy", "good", "odd", "warn", "bad"];
const BETTER_WHEN_HIGH = /acc|score|reward|auc|f1|precision|recall|bleu/i;

const hasDiverged = (value) => ["NaN", "Infinity", "-Infinity"].includes(value);

export class Sweep {
  pages = Array.from({ length: MOST_PAGES }, () => seldom(4000));
  series = new Map();

  /** Of a job that is no sweep, only a few tasks are read unless they have metrics. */
  async rows({ id, spec, state }) {
    const route = path`/jobs/${id}/results`;
    const hasMetrics = ({ rows }) => rows.some(({ metrics }) => Object.keys(metrics).length > 0);
    this.isWanted ||=
      spec.grid || spec.random || spec.early_stopping || hasMetrics(await this.pages[0](route, { limit: 10 }, state));
    const all = { rows: [], parameters: [], more: Boolean(this.isWanted) };
    for (const getPage of this.pages) {
      if (!all.more) break;
      const page = await getPage(route, { after: all.rows.at(-1)?.index }, state);
      Object.assign(all, page, { rows: all.rows.concat(page.rows) });
    }
    return all;
  }

  /** `null` while no task has reported a number. */
  async load(job) {
    const { rows, parameters, more } = await this.rows(job);
    const rule = job.spec.early_stopping;
    const isFigure = (value) => numeric(value) != null || hasDiverged(value);
    const all = [
      ...new Set(rows.flatMap(({ metrics }) => Object.keys(metrics).filter((name) => isFigure(metrics[name])))),
    ];
    const step = stepAmong(all, job.spec);
    const names = all.filter((name) => name !== step);
    const metric = [param("metric"), rule?.metric, "loss", names[0]].find((name) => names.includes(name));
    if (metric == null) return null;

    const usual = metric === rule?.metric ? (rule.goal ?? "min") : BETTER_WHEN_HIGH.test(metric) ? "max" : "min";
    const goal = ["min", "max"].includes(param("goal")) ? param("goal") : usual;
    const value = (row) => numeric(row.metrics[metric]);
    const ranked = rows
      .filter((row) => value(row) != null)
      .sort((one, other) => (value(one) - value(other)) * (goal === "max" ? -1 : 1));
    const stride = Math.ceil((ranked.length - TONES.length) / OTHER_CURVES);
    const diverged = rows.filter((row) => hasDiverged(row.metrics[metric]));
    const drawn = [
      ...ranked.filter((_, rank) => rank < TONES.length || rank % stride === 0),
      ...diverged.slice(0, DIVERGED_CURVES),
    ];
    const key = ({ index, attempt }) => `${index}.${attempt}`;
    const series = new Map(
      drawn.map((row) => [key(row), this.series.get(key(row)) ?? new Series(job.id, row.index, row.attempt)]),
    );
    this.series = series;
    await Promise.all(drawn.map((row) => series.get(key(row)).pull(row.state === "running")));
    const name = (row) => `trial ${row.index}${value(row) == null ? " (diverged)" : ""}`;
    const lines = drawn.map((row, rank) => ({
      ...(rank < TONES.length && { name: name(row), href: to.task(job.id, row.index), dash: rank }),
      tone: TONES[rank] ?? "off",
      points: series.get(key(row)).curve(metric, step),
    }));
    return { names, metric, goal, step, parameters, lines, ranked, diverged, read: more && rows.length };
  }

  view({ id }, { names, metric, goal, step, parameters, lines, ranked, diverged, read }) {
    const choices = [...new Set([...names.slice(0, MOST_CHOICES), metric])].map((name) => [name, name]);
    const shown = (value) => (hasDiverged(value) ? value : Number(numeric(value).toPrecision(5)));
    const columns = [
      ["Trial", ({ index }) => h("a", { href: to.task(id, index) }, index), "tight"],
      [metric, ({ metrics }) => h("b", shown(metrics[metric])), "figure"],
      ...(step ? [[step, ({ metrics }) => number(numeric(metrics[step]) ?? 0), "figure"]] : []),
      ...parameters.map((name) => [name, ({ params }) => h("span.name.value", params[name]), "tight"]),
      ["State", ({ state, stopped_early }) => badge(stopped_early ? "stopped_early" : state), "tight wide"],
    ];
    return h(
      ".columns.tall",
      { key: "sweep" },
      card("Metric curves", choice("Metric", "metric", choices, metric, { goal: null }), curves(metric, step, lines)),
      card(
        "Best trials",
        choice(
          "What is best",
          "goal",
          [
            ["min", "Lowest"],
            ["max", "Highest"],
          ],
          goal,
        ),
        table(columns, [...ranked, ...diverged].slice(0, BEST_LISTED), ({ index }) => index),
        diverged.length > 0 &&
          quiet(`${counted(diverged.length, "trial")} diverged: the last ${metric} is not finite.`),
        read && quiet(`Of the first ${count(read)} trials. For all, run `, h("code", `muster job results ${id}`)),
      ),
    );
  }
}
