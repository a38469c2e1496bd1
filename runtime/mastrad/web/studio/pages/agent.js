// One agent: a chat with it, its threads, and its overview.

import { inThisTab, onThread } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { overview } from "../ui/overview.js";
import { chat } from "../ui/chat.js";
import { group, jsonField, textField } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { empty, header, page, section } from "../ui/parts.js";
import { threadList } from "../ui/threads.js";

export async function agentPage({ id, query, signal }) {
  const load = () => call("agents.get", { agent: id });
  const agent = await load();
  const about = await live(signal, load, (latest) => overview(id, latest));
  if (id.includes("/")) return subagentPage(id, agent, about);

  const conversation = agent.memory ? await onThread(id, query.thread) : inThisTab(id);
  const settings = runSettings(id, conversation);

  async function start(turn) {
    const faults = [];
    const params = settings.read(faults);
    if (faults.length) {
      throw new Error(`The context, under Details, needs a fix. ${faults[0].message}`);
    }
    await conversation.start(turn, { agent: id, run_id: turn.run_id, detach: true, ...params });
    settings.used(params);
  }

  const kept = agent.memory
    ? "It remembers each thread."
    : "It has no memory, so only this tab keeps the conversation.";
  const welcome = empty("agents", `Talk to ${agent.name}`, agent.description, kept);
  const panes = {
    Chat: chat({ name: agent.name, turns: conversation.turns, welcome, start, signal }),
    Details: h("aside.details", about, section("Run settings", settings.element)),
  };
  if (agent.memory) {
    panes.Threads = h(
      "aside.history",
      section("Threads", await threadList(id, conversation.thread, signal)),
    );
  }

  const actions = [
    h("a.button.quiet", { href: link("runs", null, { agent: id }) }, "Runs"),
    h("button", { onclick: conversation.restart }, icon("plus"), "New chat"),
  ];
  return h("div.workbench", header({ up: "Agents", title: agent.name, actions }), tabbed(panes));
}

function subagentPage(id, agent, about) {
  const parent = id.slice(0, id.lastIndexOf("/"));
  const lead = [
    "A sub-agent. It takes its tasks from ",
    h("a", { href: link("agents", parent) }, parent),
    ".",
  ];
  return page({ up: "Agents", title: agent.name, lead }, h("div.panel.padded.narrow", about));
}

/** A thread keeps the resource that it began with. */
function runSettings(id, conversation) {
  const key = `mastrad.settings.${id}`;
  const last = JSON.parse(sessionStorage.getItem(key)) ?? {};
  const resource = textField(
    { path: "resource", label: "Resource", help: "The end user whose memory and files to use." },
    conversation.thread() ? conversation.resource : last.resource,
    { disabled: Boolean(conversation.thread()) },
  );
  const context = jsonField(
    {
      path: "context",
      label: "Context",
      help: "A map, for tools and for functions in the config.",
    },
    last.context,
  );
  return {
    ...group({ resource, context }),
    used(params) {
      // The next chat must not run as the end user whose thread was open.
      const chosen = resource.control.disabled ? last.resource : params.resource;
      sessionStorage.setItem(
        key,
        JSON.stringify(Object.assign(last, { context: params.context, resource: chosen })),
      );
      resource.control.disabled = Boolean(conversation.thread());
    },
  };
}

/** Side by side where there is room, and one at a time where there is not. */
function tabbed(panes) {
  const tabs = Object.keys(panes).map((name) =>
    h("button.quiet", { onclick: () => pick(name) }, name),
  );
  function pick(chosen) {
    for (const tab of tabs) tab.ariaPressed = String(tab.textContent === chosen);
    for (const [name, pane] of Object.entries(panes)) {
      pane.classList.toggle("picked", name === chosen);
    }
  }
  pick("Chat");
  return [h("div.tabs", tabs), h("div.panes", panes.Threads, panes.Chat, panes.Details)];
}
