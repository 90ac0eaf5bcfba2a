// Numbers, sizes and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const FEW_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MONEY = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const EXACT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const count = WHOLE.format;
export const money = MONEY.format;
export const clock = CLOCK.format;
export const exactClock = EXACT.format;
export const day = DAY.format;

export function number(value) {
  const size = Math.abs(value);
  if (size > 0 && (size < 1e-4 || size >= 1e15)) return value.toExponential(2);
  return (size < 1000 ? FEW_DIGITS : WHOLE).format(value);
}

export function compact(value) {
  return Math.abs(value) < 1000 || Math.abs(value) >= 1e15 ? number(value) : COMPACT.format(value);
}

export function counted(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, amount)) / 10));
  return `${number(amount / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  const whole = Math.round(seconds);
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ];
  const [[large, name], [small, lesser]] = units.slice(units.findIndex(([size]) => whole >= size));
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)} ${name}${rest ? ` ${rest} ${lesser}` : ""}`;
}

/** The time of day, with the date unless it is today's. */
export function moment(time, format = clock) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? format(date) : `${day(date)}, ${format(date)}`;
}

export function secondsBetween(from, to) {
  return Math.max(0, ((to ? new Date(to) : Date.now()) - new Date(from)) / 1000);
}

/** For Muster's own words. A key of a file stays as it is. */
export function capital(text) {
  return /^\S*[_./\d]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
}

/** An event or a cause may start with a user's name or output, so only openings that are surely ours get a capital. */
export function told(text) {
  return /^(the |(job|task) \d|(node|pool|machine|shape|check|step) ")/.test(text) ? capital(text) : text;
}

/** The server's messages start small and have no full stop. */
export function sentence(text) {
  return capital(text) + (/[.!?]$/.test(text) ? "" : ".");
}

export function words(name) {
  return name.replaceAll("_", " ");
}

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

export const byName = new Intl.Collator("en", { numeric: true }).compare;
