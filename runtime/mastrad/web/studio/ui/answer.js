// Shows one run live: its transcript, what it waits for, and how it ended.

import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { nextTick } from "../core/live.js";
import { link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { action } from "./actions.js";
import { data, failure, notice } from "./parts.js";
import { Transcript } from "./transcript.js";
import { approvalCard, waitingCard } from "./waiting.js";

const PAUSED = { suspended: "waiting", interrupted: "interrupted" };
const CUT_SHORT = {
  length: "The answer was cut off at the model's limit of output tokens.",
  max_steps: "The run used all of its steps before it had an answer.",
  budget: "The run spent its budget of tokens.",
  timeout: "The run ran out of time.",
  refusal: "The model refused to answer.",
};

/** Follows the run from its start, through pauses and lost connections, until `signal` aborts. */
export function answer(run_id, signal, { onResult = () => {}, linked = true } = {}) {
  const transcript = new Transcript();
  const ending = h("div.stack");
  let [after, shown] = [0, null];

  function show(result) {
    if (shown === JSON.stringify(result)) return;
    shown = JSON.stringify(result);
    const { status } = result;
    transcript.mark(status === "running" ? status : (PAUSED[status] ?? "stopped"));
    fill(ending, status === "running" ? working() : [outcome(result), linked && footer(result)]);
    onResult(result);
  }

  function onEvent(event) {
    after = event.seq;
    show({ status: "running" });
    transcript.show(event);
    if (event.type === "finish" && event.status === "suspended") showPause(after);
  }

  /** The stream stays open while a workflow sleeps, so no result comes to say for how long. */
  async function showPause(seq) {
    const result = await call("runs.get", { run_id }, { signal }).catch(() => null);
    if (result?.status === "suspended" && after === seq) show(result);
  }

  async function follow() {
    for (; !signal.aborted; await nextTick()) {
      try {
        const result = await call("runs.attach", { run_id, after }, { signal, onEvent });
        show(result);
        if (!PAUSED[result.status]) return;
      } catch (error) {
        if (!error.passing && !signal.aborted) return show({ status: "unknown", error });
      }
    }
  }

  show({ status: "running" });
  follow();
  return h("div.answer", transcript.element, ending);
}

const working = () =>
  h("div.working", { role: "status", "aria-label": "Working" }, h("i"), h("i"), h("i"));

function outcome({ run_id, status, finish_reason, error, object, approvals, waiting }) {
  const resume = () => call("runs.resume", { run_id, detach: true });
  return [
    object != null && h("div.part", h("span.caption", "Output"), data(object)),
    error && failure(error),
    CUT_SHORT[finish_reason] && notice("wait", CUT_SHORT[finish_reason]),
    status === "cancelled" && h("p.aside", "Stopped."),
    status === "interrupted" &&
      notice(
        "wait",
        "The daemon stopped during this run. ",
        action("button.link", "Resume it", resume),
      ),
    approvals?.map((approval) => approvalCard(approval)),
    waiting?.map((step) => waitingCard(run_id, step)),
  ];
}

function footer({ run_id, model, usage, cost }) {
  if (!run_id) return null;
  const spent = format.tokens(usage);
  const parts = [model, spent && format.count(spent, "token"), cost && format.cost(cost)].filter(
    Boolean,
  );
  return h(
    "p.footer",
    parts.map((text) => h("span", text)),
    h("a", { href: link("runs", run_id) }, "Trace"),
  );
}
