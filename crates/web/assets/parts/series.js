// The metrics that one attempt has reported.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { chart } from "./chart.js";
import { card } from "./widgets.js";

const MOST_POINTS = 500;
const MOST_CHARTS = 9;

/** A number in quotes counts, and one that is not finite does not. */
export function numeric(value) {
  const isNumber = ["number", "string"].includes(typeof value) && value !== "" && Number.isFinite(Number(value));
  return isNumber ? Number(value) : null;
}

/** Which of these metrics says how far a task has come, if any. */
export function stepAmong(names, spec) {
  return [spec.early_stopping?.step, "step", "epoch", "iteration"].find((name) => names.includes(name));
}

export class Series {
  /** For each metric: how many values came, the newest, and every `stride`th of them with its whole line. */
  metrics = new Map();
  offset = 0;
  isComplete = false;

  constructor(job, index, attempt) {
    Object.assign(this, { route: path`/jobs/${job}/tasks/${index}/metrics`, attempt });
  }

  async pull(isRunning) {
    if (this.isComplete) return;
    const { offset, attempt } = this;
    const { points, next, more } = await get(this.route, { attempt, offset });
    if (offset !== this.offset) return;
    [this.offset, this.isComplete] = [next, !more && !isRunning];
    for (const line of points) Object.keys(line).forEach((name) => numeric(line[name]) != null && this.add(name, line));
  }

  add(name, line) {
    if (!this.metrics.has(name)) this.metrics.set(name, { seen: 0, stride: 1, kept: [] });
    const metric = this.metrics.get(name);
    metric.newest = { line, place: metric.seen + 1 };
    if (metric.seen++ % metric.stride === 0) metric.kept.push(metric.newest);
    if (metric.kept.length <= MOST_POINTS) return;
    [metric.kept, metric.stride] = [metric.kept.filter((_, place) => place % 2 === 0), metric.stride * 2];
  }

  /** `[x, y]`, by the metric `step`, or else by the number of the report. */
  curve(name, step) {
    const { kept = [], newest } = this.metrics.get(name) ?? {};
    const reports = kept.at(-1) === newest ? kept : [...kept, newest];
    const points = reports.map(({ line, place }) => [numeric(line[step]) ?? place, numeric(line[name])]);
    return points.sort(([one], [other]) => one - other);
  }
}

export function curves(name, step, series) {
  const xs = series.flatMap(({ points }) => (points.length ? [points[0][0], points.at(-1)[0]] : []));
  const [from, to] = xs.length ? [Math.min(...xs), Math.max(...xs)] : [0, 1];
  return chart({
    name,
    series,
    from,
    to,
    labelX: (x) => `${step ?? "report"} ${number(to - from > 10 ? Math.round(x) : x)}`,
  });
}

export function metricCharts(series, spec) {
  const names = [...series.metrics.keys()];
  const step = stepAmong(names, spec);
  const shown = names.filter((name) => name !== step).slice(0, MOST_CHARTS);
  const one = (name) => curves(name, step, [{ name, tone: "busy", points: series.curve(name, step) }]);
  return shown.length > 0 && card("Metrics", null, h(".columns.three", shown.map(one)));
}
