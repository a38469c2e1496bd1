// A workspace's files, one folder or file at a time. `where` says whose they are.

import { fill, h } from "../core/dom.js";
import { size } from "../core/format.js";
import { call } from "../core/rpc.js";
import { action, announce } from "./actions.js";
import { icon } from "./icons.js";
import { failure, muted, time } from "./parts.js";

export function fileBrowser(where) {
  const element = h("div.panel.files");
  let folder = [];

  /** Shows the file or folder at the path `names`, or the error. */
  async function visit(names, draw) {
    const content = await draw(names).catch(failure);
    const focused = element.contains(document.activeElement);
    const crumbs = ["workspace", ...names].map((name, depth) =>
      draw === file && depth === names.length
        ? h("strong", name)
        : action("button.link", name, () => open(names.slice(0, depth))),
    );
    fill(element, h("nav.crumbs", { "aria-label": "Path" }, crumbs), content);
    if (focused) element.querySelector("li button, textarea, button").focus();
  }

  function open(names) {
    folder = names;
    return visit(names, listing);
  }

  async function listing(names) {
    const entries = await call("workspaces.list_files", { ...where, path: names.join("/") || "." });
    const isFolder = (entry) => entry.type === "directory";
    entries.sort((a, b) => isFolder(b) - isFolder(a) || a.name.localeCompare(b.name));
    const row = (entry) => {
      const inside = [...names, entry.name];
      const label = isFolder(entry)
        ? [icon("directory"), h("span.name", entry.name)]
        : [
            icon("file"),
            h("span.name", entry.name),
            muted(size(entry.size)),
            muted(time(entry.modified_at)),
          ];
      return h(
        "li",
        action("button.quiet", label, () => (isFolder(entry) ? open(inside) : read(inside))),
      );
    };
    return entries.length ? h("ul", entries.map(row)) : h("p.help", "This folder is empty.");
  }

  function read(names) {
    folder = null;
    return visit(names, file);
  }

  async function file(names) {
    const path = names.join("/");
    const { content } = await call("workspaces.read_file", { ...where, path });
    if (content === undefined) {
      return h("p.help", "This file is not UTF-8 text, so it is not shown.");
    }
    const editor = h(
      "textarea.mono",
      { "aria-label": path, spellcheck: "false", wrap: "off" },
      content,
    );

    async function save() {
      // A text area turns every line's ending into LF.
      const text = content.includes("\r\n") ? editor.value.replaceAll("\n", "\r\n") : editor.value;
      await call("workspaces.write_file", { ...where, path, content: text });
      announce(`Saved ${path}.`);
    }
    return h("div.stack", editor, h("div.row", action("button", "Save file", save)));
  }

  fill(element, h("p.help", "Opening…"));
  open(folder);
  return { element, refresh: () => folder && open(folder) };
}
