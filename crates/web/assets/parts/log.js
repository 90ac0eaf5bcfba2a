// Lines of text that grow, with a search. The browser holds a bounded end of them, and draws a bounded end of that.

import { request } from "../api.js";
import { h } from "../dom.js";
import { count, counted, sentence } from "../format.js";
import { param, shell } from "../shell.js";
import { quiet } from "./widgets.js";

const MOST_CHARACTERS = 16 << 20;
const MOST_LINES = 200_000;
const LONGEST_LINE = 4000;
const LINES_DRAWN = 1000;
const MOST_DRAWN = 10_000;
const FULL_PAGE = 4 << 20;
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?)/g;

/** As a terminal would leave it: without colours, and with only the last state of a progress bar. */
function clean(line) {
  return line.replace(ESCAPES, "").split("\r").findLast(Boolean) ?? "";
}

export class Lines {
  lines = [];
  /** The line that has no end yet. */
  rest = "";
  dropped = 0;
  characters = 0;
  drawn = LINES_DRAWN;

  add(text) {
    const pieces = (this.rest + text).split("\n");
    this.rest = pieces.pop().slice(-MOST_CHARACTERS / 4);
    for (const piece of pieces) {
      const line = clean(piece);
      this.lines.push(line);
      this.characters += line.length;
    }
    let surplus = 0;
    while (this.lines.length - surplus > MOST_LINES || this.characters > MOST_CHARACTERS) {
      this.characters -= this.lines[surplus++].length;
    }
    this.dropped += this.lines.splice(0, surplus).length;
    this.found = null;
    return this;
  }

  /** `[number, text]` of each line that holds what is sought. */
  matching(sought, pattern) {
    if (this.found?.sought !== sought) {
      const lines = [...this.lines, ...(this.rest ? [clean(this.rest)] : [])].map((text, place) => [
        this.dropped + place + 1,
        text,
      ]);
      this.found = { sought, lines: sought ? lines.filter(([, text]) => pattern.test(text)) : lines };
    }
    return this.found.lines;
  }

  view(label, empty) {
    const sought = param("q") ?? "";
    const pattern = new RegExp(`(${sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
    const lines = this.matching(sought, pattern);
    const row = ([number, whole]) => {
      const start = whole.length > LONGEST_LINE ? Math.max(0, whole.search(pattern) - 100) : 0;
      const text =
        (start ? "…" : "") +
        whole.slice(start, start + LONGEST_LINE) +
        (whole.length > start + LONGEST_LINE ? "…" : "");
      const pieces = sought ? text.split(pattern).map((piece, place) => (place % 2 ? h("mark", piece) : piece)) : text;
      return h(".row", { key: number, "data-number": number }, h("span", pieces));
    };
    const earlier = () => ((this.drawn += 3 * LINES_DRAWN), shell.redraw());
    const hidden = lines.length - this.drawn;
    const above =
      this.drawn < MOST_DRAWN
        ? h("button", { onclick: earlier }, `Show more of ${counted(hidden, "earlier line")}`)
        : quiet("Search or download to see earlier lines.");
    const none = quiet(sought ? "No line matches." : empty);
    return [
      h(
        ".log",
        { key: label, role: "region", "aria-label": label, tabindex: 0 },
        h("div", hidden > 0 && above, lines.length ? lines.slice(-this.drawn).map(row) : none),
      ),
      h(
        "p.quiet",
        { key: "count" },
        counted(lines.length, sought ? "matching line" : "line"),
        this.dropped > 0 && `; the first ${count(this.dropped)} are only in the download`,
      ),
    ];
  }
}

/** One stream of one attempt, read by offset. */
export class Stream extends Lines {
  offset = 0;
  isComplete = false;
  decoder = new TextDecoder();

  constructor(route, attempt) {
    super();
    Object.assign(this, { route, attempt });
  }

  async page(offset) {
    const { headers, bytes } = await request("GET", this.route, { query: { attempt: this.attempt, offset } });
    return { bytes, isLast: headers.get("muster-complete") === "true", length: Number(headers.get("muster-length")) };
  }

  /** Whether more is waiting. */
  async pull(isRunning) {
    if (this.isComplete) return false;
    const { offset } = this;
    const { bytes, isLast } = await this.page(offset);
    // Of two pulls that overlap, only one may count.
    if (offset !== this.offset) return true;
    [this.offset, this.isComplete] = [offset + bytes.byteLength, isLast];
    if (bytes.byteLength > 0 || isLast) this.add(this.decoder.decode(bytes, { stream: !isLast }));
    return !isLast && bytes.byteLength >= (isRunning ? FULL_PAGE : 1);
  }

  /** Every byte so far, unchanged. A short page need not be the last, and a running task may never pause. */
  async download(name) {
    try {
      const pages = [];
      for (let offset = 0, end = Infinity; offset < end; ) {
        const { bytes, length } = await this.page(offset);
        if (bytes.byteLength === 0) break;
        pages.push(bytes);
        [offset, end] = [offset + bytes.byteLength, Math.min(end, length)];
      }
      save(name, pages);
    } catch (problem) {
      shell.tell(sentence(`the download failed: ${problem.message}`), "bad");
    }
  }
}

export function save(name, pieces) {
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
