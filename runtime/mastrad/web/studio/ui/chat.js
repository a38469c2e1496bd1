// A conversation with one agent. Each turn is a detached run, so it outlives the page.

import { fill, h } from "../core/dom.js";
import { textOf } from "../core/format.js";
import { call, newId } from "../core/rpc.js";
import { action, whileBusy } from "./actions.js";
import { answer } from "./answer.js";
import { icon } from "./icons.js";
import { failure } from "./parts.js";

const TURNS_AT_ONCE = 20;
const NEAR_THE_END = 80;

/**
 * `turns` is a list of `{run_id, content}`, and `welcome` shows while it is empty. `start` begins
 * the run of the next turn. A turn gains its `reply` when that is known.
 */
export function chat({ name, turns, welcome, start, signal }) {
  const log = h("div.log");
  const errors = h("div.live");
  const input = h("textarea", {
    rows: 1,
    placeholder: `Message ${name}`,
    "aria-label": "Message",
    "data-focus": true,
  });
  const send = h(
    "button.primary.round",
    { title: "Send (Enter)", "aria-label": "Send" },
    icon("send"),
  );
  const running = new Set();
  const stop = action("button.round", icon("stop"), cancel, {
    title: "Stop (Esc)",
    "aria-label": "Stop",
    hidden: true,
  });
  const composer = h("form.composer", { onsubmit: submit, onkeydown: press }, input, send, stop);
  const scroller = autoScroll(log);

  function draw(turn) {
    const { run_id, content } = turn;
    function onResult({ status, text }) {
      turn.reply = text ?? turn.reply; // the daemon may have forgotten an old run
      running[status === "running" ? "add" : "delete"](run_id);
      send.hidden = running.size > 0;
      stop.hidden = !send.hidden;
    }
    const question = h("p.question", textOf(content));
    return h("article.turn", question, answer(run_id, signal, { onResult }));
  }

  function earlier(end) {
    const from = Math.max(end - TURNS_AT_ONCE, 0);
    const more = h(
      "button.quiet",
      { onclick: () => more.replaceWith(...earlier(from)) },
      "Show earlier messages",
    );
    return [...(from ? [more] : []), ...turns.slice(from, end).map(draw)];
  }

  function submit(event) {
    event.preventDefault();
    const turn = { run_id: newId(), content: input.value };
    if (running.size || !turn.content.trim()) return;
    whileBusy(send, async () => {
      fill(errors);
      await start(turn);
      turns.push(turn);
      input.value = input.value.replace(turn.content, "");
      welcome.remove();
      log.append(draw(turn));
      scroller.scrollTop = scroller.scrollHeight;
      input.focus();
    }).catch((error) => fill(errors, failure(error)));
  }

  async function cancel() {
    input.focus();
    await Promise.all([...running].map((run_id) => call("runs.cancel", { run_id })));
  }

  function press(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") stop.click();
    if (event.key === "Enter" && !event.shiftKey && event.target === input) submit(event);
  }

  fill(log, turns.length ? earlier(turns.length) : welcome);
  return h("div.chat", scroller, h("div.dock", errors, composer));
}

/** Stays at the end as the content grows, unless the reader has scrolled up. */
function autoScroll(content) {
  const scroller = h("div.scroller", content);
  let [following, last] = [true, 0];
  scroller.onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    following =
      scrollHeight - scrollTop - clientHeight < NEAR_THE_END || (following && scrollTop >= last);
    last = scrollTop;
  };
  new ResizeObserver(() => following && (scroller.scrollTop = scroller.scrollHeight)).observe(
    content,
  );
  return scroller;
}
