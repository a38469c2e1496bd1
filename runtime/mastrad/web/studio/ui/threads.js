// An agent's threads, each called by its title or else its first message.

import { h } from "../core/dom.js";
import { textOf } from "../core/format.js";
import { live } from "../core/live.js";
import { go, link } from "../core/router.js";
import { call } from "../core/rpc.js";
import { action, confirmed } from "./actions.js";
import { icon } from "./icons.js";
import { muted, time } from "./parts.js";

const PAGE = 25;
const MOST = 1000;
const TITLE = 80;
const titles = new Map();

/** `current()` gives the thread that is open. */
export function threadList(agent, current, signal) {
  let limit = PAGE;

  async function load() {
    const { threads, cursor } = await call("threads.list", { agent, limit });
    return {
      threads: await Promise.all(threads.map(titled)),
      more: Boolean(cursor) && limit < MOST,
      open: current(),
    };
  }

  async function erase(thread) {
    if (
      !(await confirmed("Delete this thread?", "Its messages and its runs are erased for good."))
    ) {
      return;
    }
    await call("threads.delete", { thread });
    titles.delete(thread);
    if (thread === current()) go(link("agents", agent));
  }

  function draw({ threads, more, open }) {
    const row = ({ thread, title, resource, updated_at }) =>
      h(
        "li",
        h(
          "a",
          { href: link("agents", agent, { thread }), "aria-current": thread === open && "page" },
          h("span", title),
          muted(time(updated_at), resource && ` · ${resource}`),
        ),
        action("button.quiet", icon("trash"), () => erase(thread), {
          "aria-label": `Delete ${title}`,
        }),
      );
    return [
      threads.length
        ? h("ul.threads", threads.map(row))
        : h("p.help", "Conversations will be kept here."),
      more && action("button.quiet", "Show more", () => (limit += PAGE), { "data-key": "more" }),
    ];
  }

  return live(signal, load, draw);
}

async function titled(record) {
  const { thread, title } = record;
  if (!title && !titles.has(thread)) {
    const [first] = (await call("threads.messages", { thread, limit: 1 })).messages;
    if (first) titles.set(thread, textOf(first.content).slice(0, TITLE));
  }
  return { ...record, title: title || titles.get(thread) || thread };
}
