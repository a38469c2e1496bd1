// One run: its figures, its waterfall, its scores, and its transcript.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { live, tick } from "../core/live.js";
import { link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { action } from "../ui/actions.js";
import { answer } from "../ui/answer.js";
import { facts, page, section, table } from "../ui/parts.js";
import { runBadge } from "../ui/run-table.js";
import { timeWorked, waterfall } from "../ui/waterfall.js";

const UNFINISHED = ["running", "suspended", "interrupted"];

export async function runPage({ id: run_id, signal }) {
  let trace, loading;

  async function load() {
    const result = await call("runs.get", { run_id });
    const stamp = result.status === "running" ? Date.now() : JSON.stringify(result);
    if (trace?.stamp !== stamp) trace = { ...(await call("runs.trace", { run_id })), stamp };
    return { ...result, ...trace, scores: await call("scores.list", { run_id }) };
  }

  const shared = () => (loading ??= load().finally(() => (loading = null)));
  const [figures, measures] = await Promise.all([
    live(signal, shared, drawFigures),
    live(signal, shared, drawMeasures),
  ]);
  const transcript = section(
    "Transcript",
    h(
      "div.panel.padded.turn",
      trace.input && h("p.question", trace.input),
      answer(run_id, signal, { linked: false, onResult: tick }),
    ),
  );
  // A workflow has no chat, so this is where it is watched and answered.
  const parts = trace.agent.startsWith("workflow:")
    ? [transcript, measures]
    : [measures, transcript];
  return page({ up: "Runs", title: trace.agent, lead: h("span.mono", run_id) }, figures, parts);
}

function drawFigures(run) {
  const { run_id, agent, thread, usage, spans } = run;
  const cancel = () => call("runs.cancel", { run_id });
  return h(
    "div.panel.padded.row.apart",
    facts({
      Status: runBadge(run),
      Started: spans[0] && format.moment(spans[0].started_at),
      Time: format.duration(timeWorked(spans)),
      Tokens: `${format.number(usage.input_tokens)} in, ${format.number(usage.output_tokens)} out`,
      Cost: format.cost(run.cost),
      Resource: run.resource,
      Thread: thread && h("a", { href: link("agents", agent, { thread }) }, "Open in chat"),
    }),
    UNFINISHED.includes(run.status) &&
      action("button", "Cancel run", cancel, { "data-key": "cancel" }),
  );
}

function drawMeasures({ spans, scores }) {
  return [
    spans.length > 0 && section("Trace", waterfall(spans)),
    scores.length > 0 && section("Scores", scoreTable(scores)),
  ];
}

function scoreTable(scores) {
  return table(scores, {
    Scorer: ({ scorer }) => h("strong", scorer),
    "Agent.wide": ({ agent }) => agent,
    Score: ({ score }) =>
      score == null ? format.NONE : [h("meter", { value: score }), score.toFixed(2)],
    "Reason.prose": ({ reason, error }) => (error ? h("span.fault", error) : reason),
  });
}
