// The supervision tree, live.

import { h } from "../core/dom.js";
import { count, moment, number } from "../core/format.js";
import { toJson } from "../core/json.js";
import { live } from "../core/live.js";
import { call } from "../core/rpc.js";
import { action, announce } from "../ui/actions.js";
import { badge, facts, muted, notice, page } from "../ui/parts.js";

export async function systemPage({ signal }) {
  const { version } = await call("daemon.info");

  async function reload() {
    await call("daemon.reload");
    announce("The project is loaded again.");
  }

  function draw({ name, state, pid, runs, not_ready, children }) {
    const restarts = children.reduce((sum, actor) => sum + actor.restarts, 0);
    return [
      not_ready.map((reason) => notice("wait", `Not ready: ${reason}`)),
      h(
        "div.panel.padded",
        facts({
          Version: version,
          Process: pid,
          "Runs under way": number(runs),
          Restarts: number(restarts),
        }),
      ),
      h("div.panel.padded", h("ul.tree", h("li", row({ name, state }), branches(children)))),
    ];
  }

  return page(
    {
      title: "System",
      lead: "The daemon's actors. One that crashes is restarted, and the rest go on.",
      actions: action("button", "Reload project", reload),
    },
    await live(signal, () => call("daemon.status"), draw),
  );
}

/** `agent:lead/child` hangs under `agent:lead`. */
function branches(actors) {
  const names = new Set(actors.map(({ name }) => name));
  const under = Map.groupBy(actors, ({ name }) => {
    const above = name.slice(0, Math.max(name.lastIndexOf("/"), 0));
    return names.has(above) ? above : null;
  });
  const list = (parent) =>
    under.has(parent) &&
    h(
      "ul",
      under.get(parent).map((actor) => h("li", row(actor), list(actor.name))),
    );
  return list(null);
}

function row({ name, state, restarts, runs, error, failed_at, ...more }) {
  const notes = Object.entries(more).filter(([, value]) => value);
  return h(
    "div.actor",
    h(
      "div.row",
      h("span.mono", name),
      state === "running"
        ? h("span.alive", { role: "img", "aria-label": state, title: state })
        : badge(state),
      runs > 0 && badge("running", count(runs, "run")),
      restarts > 0 && badge("restarting", count(restarts, "restart")),
      notes.map(([key, value]) =>
        muted(`${key} ${typeof value === "string" ? value : toJson(value, 0)}`),
      ),
    ),
    error && h("p.fault", failed_at ? `${moment(failed_at)}: ${error}` : error),
  );
}
