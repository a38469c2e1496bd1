// The fields of a stored agent, read as the params of `editor.agents.create` or `update`.

import { fill, h } from "../core/dom.js";
import { call } from "../core/rpc.js";
import { choiceField, group, jsonField, selectField, textField } from "./form.js";
import { schemaField } from "./schema.js";

// What a blank field means. To an update, a missing one would mean "as it was".
const BLANK = {
  model: "",
  instructions: "",
  name: false,
  description: false,
  default_options: false,
};
const DETAILED = {};

export async function agentFields(saved) {
  const [tools, agents, workspaces] = await Promise.all(
    ["editor.tools", "agents.list", "editor.workspaces.list"].map((method) => call(method)),
  );
  const models = new Set(agents.flatMap(({ model }) => model ?? []));
  const others = agents
    .filter(({ id }) => id !== saved.id)
    .map(({ id, description }) => ({ id, description }));
  const fields = group({
    id: textField(
      { path: "id", label: "Id", required: true, help: "What clients call it by." },
      saved.id,
      {
        disabled: Boolean(saved.id),
        "data-focus": !saved.id,
      },
    ),
    name: textField({ path: "name", label: "Name" }, saved.name),
    description: textField(
      {
        path: "description",
        label: "Description",
        help: "An agent that delegates to it reads this.",
      },
      saved.description,
    ),
    model: textField(
      {
        path: "model",
        label: "Model",
        required: true,
        help: "provider/model, or an alias. Fallbacks follow, after commas.",
      },
      [saved.model].flat().join(", "),
      { list: "models" },
    ),
    instructions: textField(
      { path: "instructions", label: "Instructions", required: true },
      saved.instructions,
      { rows: 8 },
    ),
    tools: several(
      { path: "tools", label: "Tools", none: "The project has no tools to offer." },
      saved.tools,
      tools,
    ),
    agents: several(
      { path: "agents", label: "Sub-agents", none: "There is no other agent." },
      saved.agents,
      others,
    ),
    memory: memoryField(saved.memory),
    workspace: workspaceField(saved.workspace, workspaces),
    default_options: jsonField(
      {
        path: "default_options",
        label: "Default options",
        help: 'Such as {"temperature": 0.2, "max_steps": 10}.',
      },
      saved.default_options ?? undefined,
    ),
  });
  fields.element.append(
    h(
      "datalist",
      { id: "models" },
      [...models].map((model) => h("option", model)),
    ),
  );

  function read(faults) {
    const values = { ...BLANK, ...fields.read(faults) };
    const names = values.model
      .split(",")
      .map((name) => name.trim())
      .filter(Boolean);
    return { ...values, model: names.length === 1 ? names[0] : names };
  }
  return { element: fields.element, read };
}

/** What is chosen but no longer offered stays visible, so that a save does not drop it unseen. */
function several(about, chosen = [], offered) {
  const gone = chosen.filter((id) => !offered.some((each) => each.id === id));
  return choiceField(about, chosen, [
    ...offered,
    ...gone.map((id) => ({ id, description: "No longer there." })),
  ]);
}

function memoryField(saved) {
  const menu = selectField({ path: "memory", label: "Memory" }, saved ? DETAILED : false, [
    [false, "None"],
    [DETAILED, "Keep threads"],
  ]);
  const notes =
    saved?.working_memory?.constructor === Object
      ? { description: "The schema of the notes that the model keeps." }
      : {
          type: "string",
          contentMediaType: "text/markdown",
          description: "A template for notes that the model keeps.",
        };
  const properties = {
    last_messages: { type: "integer", description: "A plain window, in place of summaries." },
    context_window: { type: "integer", description: "In tokens. Older turns are summarised." },
    working_memory: notes,
    working_memory_scope: { enum: ["resource", "thread"], default: "resource" },
    recall: { type: "boolean", description: "Searches the end user's earlier threads." },
    embedder: { type: "string", description: "A model, to recall by meaning as well." },
  };
  return withDetails(menu, schemaField({ properties }, saved, { path: "memory" }));
}

function workspaceField(saved, stored) {
  const own = saved && !saved.ref ? saved : undefined;
  const ids = new Set([...stored.map(({ id }) => id), ...(saved?.ref ? [saved.ref] : [])]);
  const about = { path: "workspace", label: "Workspace" };
  const menu = selectField(about, own ? DETAILED : (saved ?? false), [
    [false, "None"],
    [DETAILED, "One of its own"],
    ...[...ids].map((ref) => [{ ref }, ref]),
  ]);
  const help = 'Such as {"tools": {"require_approval": true}}.';
  return withDetails(menu, jsonField({ path: "workspace", label: "Its settings", help }, own));
}

/** While the menu's choice is `DETAILED`, the details show under it and give the value. */
function withDetails(menu, details) {
  const inset = h("div.inset");
  const isDetailed = () => menu.read() === DETAILED;
  function pick() {
    inset.hidden = !isDetailed();
    fill(inset, isDetailed() && details.element); // a hidden field must not take the menu's faults
  }
  menu.control.onchange = pick;
  pick();
  return {
    element: h("div.stack", menu.element, inset),
    read: (faults) => (isDetailed() ? (details.read(faults) ?? {}) : menu.read()),
  };
}
