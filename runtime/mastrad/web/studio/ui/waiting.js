// What a suspended run asks of a person: approval of a tool call, or a value for a workflow's step.

import { h } from "../core/dom.js";
import { moment } from "../core/format.js";
import { call } from "../core/rpc.js";
import { action } from "./actions.js";
import { form } from "./form.js";
import { data } from "./parts.js";
import { schemaField } from "./schema.js";

export function approvalCard({ approval_id, agent, tool, args, resource }, ...more) {
  const label = "Reason, if you decline";
  const reason = h("input", { placeholder: label, "aria-label": label, "data-key": approval_id });
  const answer = (approve) => () =>
    call("approvals.answer", { approval_id, approve, reason: reason.value || null, detach: true });
  const asked = [h("strong", agent), " wants to call ", h("code", tool)];
  return h(
    "div.ask",
    { role: "group", "aria-label": `Approval of ${tool}` },
    h("div.row.apart", h("p", asked, resource && [" for ", h("code", resource)]), more),
    data(args),
    h(
      "div.row",
      action("button.primary", "Approve", answer(true)),
      action("button", "Decline", answer(false)),
      reason,
    ),
  );
}

export function waitingCard(run_id, { step, payload, schema, until, interrupted, name }) {
  if (until) return h("p.aside", `Asleep until ${moment(until)}.`);
  const send = (answer) => call("workflows.resume", { run_id, step, ...answer, detach: true });
  const resume = (value = null) => send({ value });
  const field = (label) => schemaField(schema, undefined, { path: "value", label });
  if (interrupted) {
    const repeat = action("button", "Repeat the step", () => send({ repeat: true }));
    return h(
      "div.ask",
      { role: "group", "aria-label": "A step that was cut short" },
      h("strong", "The step ", h("code", name), " was cut short"),
      h("p", "It may have had its effect. Check, then give its result or run it again."),
      form(field("Result"), "Resume with this result", resume, repeat),
    );
  }
  return h(
    "div.ask",
    { role: "group", "aria-label": "A step that waits" },
    h("strong", "The workflow waits for your answer"),
    payload != null && data(payload),
    schema?.type === "boolean"
      ? h(
          "div.row",
          action("button.primary", "Yes", () => resume(true)),
          action("button", "No", () => resume(false)),
        )
      : form(field("Value"), "Resume", resume),
  );
}
