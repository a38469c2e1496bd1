// Agents that are kept in the database: their list, their form, and their versions.

import { h } from "../core/dom.js";
import { model } from "../core/format.js";
import { toJson } from "../core/json.js";
import { live } from "../core/live.js";
import { go, link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { action, announce, confirmed } from "../ui/actions.js";
import { agentFields } from "../ui/agent-fields.js";
import { changesIn, form } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { badge, card, chip, data, empty, muted, notice, page, section, time } from "../ui/parts.js";

export async function editorPage({ signal }) {
  const create = h(
    "a.button.primary",
    { href: link("editor", null, { edit: "new" }) },
    icon("plus"),
    "New agent",
  );
  return page(
    {
      title: "Editor",
      lead: "Agents that are kept in the database. Each save is a version, and goes live at once.",
      actions: create,
    },
    await live(signal, () => call("editor.agents.list"), draw),
  );
}

function draw(agents) {
  if (!agents.length) {
    return empty(
      "editor",
      "No stored agents yet",
      "Make one from a model, some instructions, and the tools that the project offers.",
    );
  }
  const agentCard = (agent) =>
    card(
      link("editor", agent.id),
      agent.name ?? agent.id,
      agent.description,
      chip(model(agent.model)),
      chip(`version ${agent.version}`),
      agent.error && badge("failed", "out of service"),
    );
  return h("div.cards", agents.map(agentCard));
}

export async function storedAgentPage({ id }) {
  const [saved, versions] = id
    ? await Promise.all([call("editor.agents.get", { id }), call("editor.agents.versions", { id })])
    : [{}];
  const fields = await agentFields(saved);

  async function save(values) {
    const record = await call(`editor.agents.${id ? "update" : "create"}`, values);
    announce(`Version ${record.version} of ${record.id} is live.`);
    go(link("editor", record.id));
  }

  async function remove() {
    if (!(await confirmed(`Delete ${id}?`, "The agent and all of its versions are erased."))) {
      return;
    }
    await call("editor.agents.delete", { id });
    go(link("editor"));
  }

  const actions = id && [
    h("a.button", { href: link("agents", id) }, icon("agents"), "Chat"),
    action("button.danger", "Delete", remove),
  ];
  return page(
    { up: "Editor", title: id || "New agent", actions },
    saved.error && notice("bad", h("strong", "Out of service. "), saved.error),
    h(
      "div.split.uneven",
      h(
        "div.panel.padded",
        id ? form(changesIn(fields), "Save", save) : form(fields, "Create agent", save),
      ),
      id &&
        section(
          "Versions",
          versions.map((version, n) => versionCard(saved, version, versions[n + 1])),
        ),
    ),
  );
}

function versionCard(current, record, previous) {
  const { version, id, created_at, updated_at, ...fields } = record;
  const changed = Object.keys(fields).filter(
    (key) => previous && toJson(fields[key]) !== toJson(previous[key]),
  );
  const shown = Object.entries(fields).filter(([key, value]) =>
    previous ? changed.includes(key) : value != null && value.length !== 0,
  );

  async function restore() {
    await call("editor.agents.restore", { id: current.id, version });
    announce(`Version ${version} is restored.`);
    go();
  }

  return h(
    "details.call",
    h(
      "summary",
      h("strong", `Version ${version}`),
      h("span.preview", version === 1 ? "created" : changed.join(", ")),
      version === current.version ? badge("active", "live") : muted(time(updated_at)),
    ),
    h(
      "div.body",
      shown.map(([key, value]) => h("div.part", h("span.caption", key), data(value))),
      version !== current.version &&
        h("div.row", action("button.small", `Restore version ${version}`, restore)),
    ),
  );
}
