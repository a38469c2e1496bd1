// The workspaces, and one of them with its files and a shell.

import { fill, h } from "../core/dom.js";
import { live } from "../core/live.js";
import { link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { fileBrowser } from "../ui/files.js";
import { form, group, textField } from "../ui/form.js";
import { icon } from "../ui/icons.js";
import { badge, card, chip, empty, facts, page, section } from "../ui/parts.js";
import { terminal } from "../ui/terminal.js";

/** Lists the workspaces in use, each with its stored record if it has one. */
async function load() {
  const [all, stored] = await Promise.all([
    call("workspaces.list"),
    call("editor.workspaces.list"),
  ]);
  return all.map((workspace) => ({
    ...workspace,
    ...stored.find(({ id }) => id === workspace.id),
  }));
}

export async function workspacesPage({ signal }) {
  const create = h(
    "a.button.primary",
    { href: link("workspaces", null, { edit: "new" }) },
    icon("plus"),
    "New workspace",
  );
  return page(
    { title: "Workspaces", lead: "Where agents keep files and run commands.", actions: create },
    await live(signal, load, draw),
  );
}

function draw(workspaces) {
  if (workspaces.length) return h("div.cards", workspaces.map(workspaceCard));
  return empty("workspaces", "No workspaces yet", [
    "Make one here, or give an agent a ",
    h("code", "workspace/"),
    " folder.",
  ]);
}

function workspaceCard({ id, name, description, agents, live, sandbox, filesystem, source }) {
  const users = agents.length ? `Used by ${agents.join(", ")}.` : "No agent uses it yet.";
  return card(
    link("workspaces", id),
    name || id,
    description || users,
    [sandbox, filesystem].map((part) => part && chip(part.provider)),
    chip(source ?? "the agent's own"),
    live > 0 && badge("up", `${live} live`),
  );
}

/** `agent:<path>` is that agent's workspace, with its seeds, whether it is a stored one or not. */
export async function workspacePage({ id: address, signal }) {
  const agent = /^agent:(.*)/.exec(address)?.[1];
  const workspace = (await load()).find(
    ({ id, agents }) => id === address || agents.includes(agent),
  );
  if (!workspace) {
    return empty(
      "workspaces",
      `There is no workspace ${address}`,
      h("a", { href: link("workspaces") }, "See the workspaces"),
    );
  }
  const { id, name, description, agents, sandbox, filesystem, scope, source } = workspace;
  const opened = h("div.split");

  // Opening may start a sandbox that costs money, so it waits for a click.
  async function open(whose) {
    const where = { ...(agent ? { agent } : { workspace: id }), ...whose };
    await call("workspaces.list_files", where);
    const files = fileBrowser(where);
    const hasShell = sandbox || !filesystem;
    fill(
      opened,
      section("Files", files.element),
      hasShell && section("Shell", terminal(where, signal, files.refresh)),
    );
  }

  const users = agents.map((path) => h("a", { href: link("agents", path) }, path));
  const edit =
    source === "database" &&
    h("a.button", { href: link("workspaces", id, { edit: "it" }) }, "Edit");
  return page(
    { up: "Workspaces", title: name || id, lead: description, actions: edit },
    h(
      "div.panel.padded.stack",
      facts({
        Sandbox: sandbox?.provider,
        Filesystem: filesystem?.provider,
        Scope: scope,
        "Kept in": source ?? "its agent's folder",
        "Used by": users.length ? h("span.row", users) : "no agent",
      }),
      h("div.opener", form(owner(scope), "Open", open)),
    ),
    opened,
  );
}

/** The fields that say whose files these are. The scope of an agent's own workspace is unknown. */
function owner(scope) {
  const optional = (path, label, placeholder) => textField({ path, label }, "", { placeholder });
  return group(
    {
      ...(scope !== "shared" && { resource: optional("resource", "Resource", "The operator") }),
      ...(scope !== "shared" && scope !== "run" && {
        thread: optional("thread", "Thread", scope === "thread" ? "" : "If files are by thread"),
      }),
      ...((!scope || scope === "run") && {
        run_id: optional("run_id", "Run id", scope ? "" : "If files are by run"),
      }),
    },
    "div.row",
  );
}
