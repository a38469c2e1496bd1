// The small components that pages share.

import { h } from "../core/dom.js";
import { NONE, moment, relative } from "../core/format.js";
import { toJson } from "../core/json.js";
import { link } from "../core/router.js";
import { icon } from "./icons.js";

const AGE_INTERVAL = 20_000;
const TONES = {
  good: ["completed", "done", "active", "up"],
  busy: ["running", "starting"],
  wait: ["suspended", "waiting", "interrupted", "restarting", "stopping", "paused"],
  bad: ["failed"],
};

export function badge(state, label = state) {
  const tone = Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";
  return h(`span.badge.${tone}`, label);
}

export function header({ title, lead, up, actions }) {
  return h(
    "header.header",
    h(
      "div",
      h("div.title", up && h("a.up", { href: link(up.toLowerCase()) }, up), h("h1", title)),
      lead && h("p.muted", lead),
    ),
    h("div.row", actions),
  );
}

export const page = (heading, ...content) => h("div.page", header(heading), content);
export const section = (title, ...content) => h("section.section", h("h2", title), content);
export const chip = (text) => h("span.chip", text);
export const muted = (...text) => h("span.muted", text);

export function empty(symbol, title, ...help) {
  return h(
    "div.empty",
    icon(symbol),
    h("h2", title),
    help.map((part) => h("p", part)),
  );
}

export function notice(tone, ...content) {
  return h(`div.notice.${tone}`, { role: "alert" }, icon("warning"), h("div", content));
}

/** The daemon's messages begin in lower case, to follow a prefix. */
export const sentence = (message) =>
  message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
export const failure = (error) => notice("bad", sentence(error.message));

/** Text as it is, and any other value as JSON. */
export const data = (value) => h("pre.data", typeof value === "string" ? value : toJson(value));

export function time(at) {
  if (at == null) return NONE;
  return h(
    "time",
    { datetime: new Date(at * 1000).toISOString(), title: moment(at) },
    relative(at),
  );
}

setInterval(() => {
  for (const each of document.querySelectorAll("time")) {
    each.textContent = relative(Date.parse(each.dateTime) / 1000);
  }
}, AGE_INTERVAL);

/** Labelled values. Those that are missing are left out. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value != null);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function card(href, title, description, ...footer) {
  return h("a.card", { href }, h("h2", title), h("p.muted", description), h("div.row", footer));
}

/** `columns` maps a heading, with classes after dots, to the function that gives a row's cell. */
export function table(rows, columns) {
  const each = (tag, content) =>
    Object.entries(columns).map(([key, cell]) => {
      const [heading, ...classes] = key.split(".");
      return h([tag, ...classes].join("."), content(heading, cell));
    });
  return h(
    "div.panel.scroll",
    h(
      "table.table",
      h(
        "thead",
        h(
          "tr",
          each("th", (heading) => heading),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            each("td", (_, cell) => cell(row)),
          ),
        ),
      ),
    ),
  );
}
