// Lines and stacked areas. The drawing stretches with the page, and its labels are ordinary text beside it.

import { h } from "../dom.js";
import { compact, number } from "../format.js";
import { shell } from "../shell.js";

const SIZE = 1000;
/** For each chart by name: the x that the pointer or the arrow keys have chosen. */
const cursors = new Map();

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((digit) => digit * power).find((step) => step >= least * 0.999);
}

function ticksOver(low, high, smallest) {
  const step = Math.max(smallest, roundStep((high - low || Math.abs(high) || 1) / 4));
  const first = Math.floor(low / step);
  const steps = Math.max(1, Math.ceil(high / step) - first);
  return Array.from({ length: steps + 1 }, (_, place) => (first + place) * step);
}

/** Runs of points with no gap wider than `gap` between them. */
function runs(points, gap) {
  const found = [];
  points.forEach((point, place) =>
    place && point.x - points[place - 1].x <= gap ? found.at(-1).push(point) : found.push([point]),
  );
  return found;
}

/**
 * Each of `series` is `{name, tone, points: [[x, y]]}`, with x rising; if `stacked`, all have the same xs.
 * One without a name is drawn faintly, and is not in the legend. The legend shows `now`, or else the last y.
 */
export function chart({ name, series, from, to, labelX, stacked = false, gap = Infinity, smallest = 0 }) {
  const floors = [];
  const lines = series.map((line) => {
    const points = line.points.map(([x, value], place) => {
      const floor = stacked ? (floors[place] ?? 0) : 0;
      return { x, value, floor, y: (floors[place] = floor + value) };
    });
    return { ...line, points };
  });
  const ys = lines.flatMap((line) => line.points.map((point) => point.y));
  const bound = (pick) => (ys.length ? ys.reduce((one, other) => pick(one, other)) : 0);
  const ticks = ticksOver(stacked ? 0 : bound(Math.min), bound(Math.max), smallest);
  const across = (x) => Math.max(0, (x - from) / (to - from || 1));
  const up = (y) => (y - ticks[0]) / (ticks.at(-1) - ticks[0]);
  const at = (x, y) => `${(across(x) * SIZE).toFixed(1)} ${((1 - up(y)) * SIZE).toFixed(1)}`;

  const shape = (line, place) => {
    const pieces = runs(line.points, gap);
    // A layer with nothing in it must not paint its edge over the one below.
    const isSeen = (point, index, run) =>
      !stacked || [index - 1, index, index + 1].some((near) => run[near]?.value > 0);
    const edge = pieces.flatMap((run) =>
      run.map((point, index) =>
        isSeen(point, index, run)
          ? `${index && isSeen(null, index - 1, run) ? "L" : "M"}${at(point.x, point.y)}h0`
          : "",
      ),
    );
    const area = pieces.map(
      (run) => `M${[...run.map((p) => at(p.x, p.y)), ...run.toReversed().map((p) => at(p.x, p.floor))].join("L")}Z`,
    );
    return h(
      "g",
      { key: place, class: `${line.tone} ${line.name ? `dash-${line.dash ?? 0}` : "faint"}` },
      stacked && h("path.area", { d: area.join("") }),
      h("path.line", { d: edge.join("") }),
    );
  };

  const named = lines.filter((line) => line.name);
  const xs = [...new Set(named.flatMap((line) => line.points.map((point) => point.x)))].sort((a, b) => a - b);
  const nearest = (x) => xs.reduce((best, next) => (Math.abs(next - x) < Math.abs(best - x) ? next : best), xs[0]);
  const cursor = cursors.get(name) == null ? null : nearest(cursors.get(name));
  const point = (x) => (cursors.set(name, x), x !== cursor && shell.redraw());
  const handlers = {
    onpointermove: ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      point(nearest(from + ((clientX - left) / width) * (to - from)));
    },
    onpointerleave: () => point(null),
    onblur: () => cursor != null && queueMicrotask(() => point(null)),
    onkeydown: ({ key }) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (move) point(xs[cursor == null ? xs.length - 1 : xs.indexOf(cursor) + move] ?? cursor);
    },
  };
  const entry = (line) => {
    const plotted = line.points.findLast((candidate) => cursor == null || candidate.x <= cursor)?.value;
    const value = cursor == null ? (line.now ?? plotted) : plotted;
    const swatch = h(
      "svg.swatch",
      { class: `${line.tone} dash-${line.dash ?? 0}`, viewBox: "0 0 18 6" },
      h("path.line", { d: "M1 3h16" }),
    );
    const text = line.href ? h("a.text", { href: line.href }, line.name) : line.name;
    return h("li", swatch, text, h("b", value == null ? "–" : number(value)));
  };
  const percent = (part) => `${part * 100}%`;
  return h(
    "figure.chart",
    { key: name },
    h("ul.legend", named.map(entry)),
    h(
      ".plot",
      { tabindex: 0, role: "img", "aria-label": `Chart of ${name}; the arrow keys move through it`, ...handlers },
      ticks.map((tick) => h(".rule", { style: { bottom: percent(up(tick)) } }, h("span", compact(tick)))),
      h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" }, lines.map(shape).reverse()),
      cursor != null &&
        h(".cursor", { key: "cursor", style: { left: percent(across(cursor)) } }, h("span", labelX(cursor))),
    ),
    h(
      ".axis",
      [0, 0.5, 1].map((part) => h("span", labelX(from + part * (to - from)))),
    ),
  );
}
