// Markdown's blocks, as elements: whole, or piece by piece as a model writes them.

import { add, h } from "./dom.js";
import { inline } from "./inline.js";

const MAX_DEPTH = 12;
const MAX_COLUMNS = 64;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) /;
const UNDERLINE = /^(:?)-+(:?)$/;

export const markdown = (text) =>
  h(
    "div.markdown",
    blocks(split(text), 0).map(({ node }) => node),
  );

/** Only the last two blocks can still change, so only they are read again. */
export class MarkdownStream {
  element = h("div.markdown");
  #tail = "";
  #unsettled = [];
  #frame = 0;

  write(text) {
    this.#tail += text;
    this.#frame ||= requestAnimationFrame(() => this.flush());
  }

  flush() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const lines = split(this.#tail);
    const found = blocks(lines, 0);
    for (const { node } of this.#unsettled) node.remove();
    add(
      this.element,
      found.map(({ node }) => node),
    );
    this.#unsettled = found.slice(-2);
    this.#tail = lines.slice(this.#unsettled[0]?.start).join("\n");
  }
}

const split = (text) => text.split(/\r?\n/);
const isBlank = (line) => !line.trim();
const indent = (line) => line.search(/[^ ]|$/);

function blocks(lines, depth) {
  const found = [];
  const readers =
    depth < MAX_DEPTH ? [fence, heading, rule, quote, list, table, paragraph] : [paragraph];
  for (let start = 0; start < lines.length;) {
    let read;
    if (!isBlank(lines[start])) readers.some((reader) => (read = reader(lines, start, depth)));
    if (read) found.push({ node: read.node, start });
    start = read?.end ?? start + 1;
  }
  return found;
}

/** The first line from `start` on that fails the test, or the end. */
function until(lines, start, belongs) {
  while (start < lines.length && belongs(lines[start], start)) start++;
  return start;
}

// Each reader gives `{node, end}` if its kind of block begins at `start`.

function fence(lines, start) {
  const [, margin, marks] = FENCE.exec(lines[start]) ?? [];
  if (!marks) return;
  const closes = (line) => line.trim().startsWith(marks) && /^[`~]+$/.test(line.trim());
  const end = until(lines, start + 1, (line) => !closes(line));
  const code = lines.slice(start + 1, end).map((line) => dedent(line, margin.length));
  return { node: h("pre", h("code", code.join("\n"))), end: end + 1 };
}

function heading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]) ?? [];
  // The page's own headings come above any that a model writes.
  return marks && { node: h(`h${Math.min(marks.length + 2, 6)}`, inline(text)), end: start + 1 };
}

function rule(lines, start) {
  return RULE.test(lines[start]) && { node: h("hr"), end: start + 1 };
}

function quote(lines, start, depth) {
  const end = until(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start && { node: h("blockquote", nested(inner, depth)), end };
}

function list(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (!first) return;
  const node = first[2] ? h("ol", { start: first[2] }) : h("ul");
  let end = start;
  for (let item; (item = ITEM.exec(lines[end] ?? "")) && !item[2] === !first[2];) {
    const [{ length: width }, { length: margin }] = item;
    const from = end;
    end = until(lines, from + 1, (line) => isBlank(line) || indent(line) > margin + 1);
    const rest = lines.slice(from + 1, end).map((line) => dedent(line, width));
    node.append(h("li", nested([lines[from].slice(width), ...rest], depth)));
  }
  return { node, end };
}

function table(lines, start) {
  const aligns = alignments(lines, start);
  if (!aligns) return;
  const row = (tag, line) =>
    h(
      "tr",
      cells(line)
        .slice(0, aligns.length)
        .map((text, n) => h(`${tag}.${aligns[n]}`, inline(text))),
    );
  const end = until(lines, start + 2, (line) => line.includes("|"));
  const body = lines.slice(start + 2, end).map((line) => row("td", line));
  return {
    node: h("div.scroll", h("table", h("thead", row("th", lines[start])), h("tbody", body))),
    end,
  };
}

function paragraph(lines, start) {
  const begins = (line, n) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((block) => block.test(line)) || alignments(lines, n);
  const end = until(lines, start + 1, (line, n) => !isBlank(line) && !begins(line, n));
  const text = lines.slice(start, end).map((line) => line.trim());
  return { node: h("p", inline(text.join("\n"))), end };
}

/** Returns each column's alignment, if a table begins at `start`. */
function alignments(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return;
  const marks = cells(lines[start + 1]).map((cell) => UNDERLINE.exec(cell));
  if (marks.includes(null) || marks.length > MAX_COLUMNS) return;
  return marks.map(([, left, right]) => (right ? (left ? "center" : "right") : "left"));
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

const dedent = (line, width) => line.slice(Math.min(indent(line), width));
const nested = (lines, depth) => blocks(lines, depth + 1).map(({ node }) => node);
