// An overview of an agent's definition, from `agents.get`.

import { h } from "../core/dom.js";
import { model } from "../core/format.js";
import { markdown } from "../core/markdown.js";
import { link } from "../core/router.js";
import { facts, muted, section } from "./parts.js";

export function overview(path, agent) {
  const { instructions, workspace, descriptions } = agent;

  function parts(title, kind, linkTo) {
    const item = (name) =>
      h(
        "li",
        h(linkTo ? "a.mono" : "span.mono", { href: linkTo?.(name) }, name),
        h("p.muted", descriptions[kind]?.[name]),
      );
    return agent[kind].length > 0 && section(title, h("ul.parts", agent[kind].map(item)));
  }

  return h(
    "div.overview",
    section(
      "About",
      agent.description && h("p", agent.description),
      facts({
        Model: model(agent.model),
        Memory: agent.memory ? "On" : "Off",
        Workspace: workspace ? h("a", { href: link("workspaces", `agent:${path}`) }, "Open") : null,
      }),
    ),
    section(
      "Instructions",
      instructions == null
        ? muted("A function writes them for each run.")
        : h("div.instructions", markdown(instructions)),
    ),
    parts("Tools", "tools"),
    parts("Skills", "skills"),
    parts("Sub-agents", "subagents", (name) => link("agents", `${path}/${name}`)),
    parts("Workflows", "workflows", (name) => link("workflows", name)),
    parts("Scorers", "scorers"),
  );
}
