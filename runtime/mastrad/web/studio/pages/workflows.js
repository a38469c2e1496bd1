// The workflows, and the form that runs one. A run is followed and resumed on its own page.

import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { go, link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { form } from "../ui/form.js";
import { card, chip, empty, page, section } from "../ui/parts.js";
import { runTable } from "../ui/run-table.js";
import { schemaField } from "../ui/schema.js";

const RECENT = 10;

export async function workflowsPage({ signal }) {
  return page(
    {
      title: "Workflows",
      lead: "Steps in a fixed order, which can wait for a person and survive a restart.",
    },
    await live(signal, () => call("workflows.list"), draw),
  );
}

function draw(workflows) {
  if (!workflows.length) {
    return empty("workflows", "No workflows yet", [
      "Add one as ",
      h("code", "workflows/<name>.py"),
      ".",
    ]);
  }
  const inputs = (schema) => Object.keys(schema?.properties ?? {}).map(chip);
  return h(
    "div.cards",
    workflows.map(({ id, description, input_schema }) =>
      card(link("workflows", id), id, description, inputs(input_schema)),
    ),
  );
}

export async function workflowPage({ id, signal }) {
  const workflow = (await call("workflows.list")).find((each) => each.id === id);
  if (!workflow) {
    return empty(
      "workflows",
      `There is no workflow ${id}`,
      h("a", { href: link("workflows") }, "See the workflows"),
    );
  }

  async function run(input = null) {
    const params = { workflow: id, input, detach: true, operator_workspace: true };
    const { run_id } = await call("workflows.run", params);
    go(link("runs", run_id));
  }

  const input = schemaField(workflow.input_schema, undefined, { path: "input", label: "Input" });
  const recent = () => call("runs.list", { agent: `workflow:${id}`, limit: RECENT });
  return page(
    { up: "Workflows", title: id, lead: workflow.description },
    h("div.panel.padded.narrow", form(input, "Run workflow", run)),
    await live(signal, recent, (runs) => runs.length > 0 && section("Recent runs", runTable(runs))),
  );
}
