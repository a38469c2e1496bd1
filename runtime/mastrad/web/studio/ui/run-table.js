// A page of `runs.list`.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { toJson } from "../core/json.js";
import { link } from "../core/router.js";
import { badge, table, time } from "./parts.js";

const PREVIEW = 200;

export function runTable(runs) {
  return table(runs, {
    Agent: (run) => h("a.whole", { href: link("runs", run.run_id) }, run.agent),
    Status: runBadge,
    "Result.fill.wide": (run) => preview(run).trimStart().slice(0, PREVIEW).split("\n")[0],
    "Tokens.right.wide": (run) => format.number(format.tokens(run.usage)),
    "Cost.right.wide": (run) => format.cost(run.cost),
    "Time.right.wide": (run) =>
      run.finished_at ? format.duration(run.finished_at - run.started_at) : format.NONE,
    "Started.right": (run) => time(run.started_at),
  });
}

/** A run that was cut short is `completed`, but must not look like a success. */
export function runBadge({ status, finish_reason }) {
  const cut = status === "completed" && finish_reason && finish_reason !== "stop";
  return cut ? badge("interrupted", finish_reason.replace("_", " ")) : badge(status);
}

function preview({ error, text, object }) {
  return error?.message ?? (text || (object == null ? "" : toJson(object, 0)));
}
