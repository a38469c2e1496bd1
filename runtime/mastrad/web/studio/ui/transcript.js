// Draws a run's events: text as Markdown, each tool call as a card, a sub-agent's work in its card.

import { add, fill, h } from "../core/dom.js";
import { duration } from "../core/format.js";
import { toJson } from "../core/json.js";
import { MarkdownStream, markdown } from "../core/markdown.js";
import { icon } from "./icons.js";
import { badge, data, notice } from "./parts.js";

const DELEGATION = "agent-";
const PREVIEW = 200;
const MAX_ITEMS = 1000;

export class Transcript {
  #root = new Lane();
  #lanes = new Map();
  #open = new Map(); // the cards that have no result yet
  element = this.#root.element;

  show(event) {
    if (event.type === "start") this.#lanes.set(event.agent, this.#laneFor(event.agent));
    const lane = this.#lanes.get(event.agent);
    const card = this.#open.get(event.call_id);
    switch (event.type) {
      case "step-start":
        return lane?.beginStep();
      case "text-delta":
        return lane?.say(event.text);
      case "reasoning-delta":
        return lane?.think(event.text);
      case "retry":
        return lane?.retry(event);
      case "tripwire":
        return lane?.trip(event);
      case "tool-call":
        return lane && this.#open.set(event.call_id, lane.call(event));
      case "tool-output":
        return card?.print(event.text);
      case "tool-result":
        this.#open.delete(event.call_id);
        return card?.end(event);
    }
  }

  /** Marks the calls that have no result yet as running, waiting or stopped, like their run. */
  mark(state) {
    for (const card of this.#open.values()) card.mark(state);
    for (const lane of this.#lanes.values()) lane?.flush();
  }

  /** Events name their agent but not its call, so two calls at once to one agent have no lane. */
  #laneFor(path) {
    const cut = path.lastIndexOf("/");
    if (cut < 0) return this.#root;
    const [above, key] = [path.slice(0, cut), path.slice(cut + 1)];
    const tool = key.startsWith("workflow:") ? key.replace(":", "-") : DELEGATION + key;
    const callers = [...this.#open.values()].filter(
      (card) => card.agent === above && card.tool === tool,
    );
    if (callers.length === 1) return callers[0].nest();
    for (const card of callers) card.unnest();
    return null;
  }
}

/** One agent's text and tool calls, in order. */
class Lane {
  element = h("div.lane");
  #text;
  #thoughts;
  #step = [];

  beginStep() {
    this.flush();
    this.#text = this.#thoughts = null;
    this.#step = [];
  }

  say(text) {
    if (!this.#text) this.#addToStep((this.#text = new MarkdownStream()).element);
    this.#text.write(text);
  }

  think(text) {
    if (!this.#thoughts) {
      this.#thoughts = h("p");
      this.#addToStep(h("details.thoughts", h("summary", "Reasoning"), this.#thoughts));
    }
    this.#thoughts.append(text);
  }

  retry({ model, delay, reason }) {
    this.#startOver(h("p.aside", `Asking ${model} again after ${duration(delay)}: ${reason}`));
  }

  trip({ processor, reason, retry }) {
    if (retry) this.#startOver(h("p.aside", `${processor} asked for another answer: ${reason}`));
    else add(this.element, notice("wait", h("strong", `Stopped by ${processor}. `), reason));
  }

  call(event) {
    const card = new Card(event);
    this.element.append(card.element);
    if (this.element.childElementCount > MAX_ITEMS) {
      this.element.firstChild.remove();
      this.element.firstChild.replaceWith(h("p.aside", "The steps before these are not shown."));
    }
    return card;
  }

  flush() {
    this.#text?.flush();
  }

  #addToStep(element) {
    this.#step.push(this.element.appendChild(element));
  }

  #startOver(why) {
    for (const element of this.#step) element.remove();
    this.beginStep();
    this.element.append(why);
  }
}

class Card {
  #state = h("span");
  #body = h("div.body");
  #delegates;
  #output;
  #lane;

  constructor({ agent, tool, args }) {
    Object.assign(this, { agent, tool });
    this.#delegates = tool.startsWith(DELEGATION);
    const task = this.#delegates && typeof args?.prompt === "string" && args.prompt;
    const preview = task || summarize(args);
    if (preview) this.#body.append(task ? h("p.task", task) : part("Input", data(args)));
    this.element = h(
      "details.call",
      h(
        "summary",
        icon(this.#delegates ? "agents" : "tool"),
        h("strong", this.#delegates ? tool.slice(DELEGATION.length) : tool),
        h("span.preview", preview.slice(0, PREVIEW)),
        this.#state,
      ),
      this.#body,
    );
    this.mark("running");
  }

  mark(state) {
    fill(this.#state, badge(state));
  }

  nest() {
    if (!this.#lane) this.#body.append((this.#lane = new Lane()).element);
    this.element.open = true;
    return this.#lane;
  }

  unnest() {
    this.#lane?.element.remove();
    this.#lane = null;
  }

  print(text) {
    if (!this.#output) {
      this.#body.append(part("Output", (this.#output = data(""))));
      this.element.open = true;
    }
    this.#output.append(text);
  }

  end({ result, is_error }) {
    this.mark(is_error ? "failed" : "done");
    this.#lane?.flush();
    const answer = this.#delegates && !is_error && typeof result === "string";
    if (!answer) this.#body.append(part(is_error ? "Error" : "Result", data(result)));
    else if (!this.#lane) this.#body.append(markdown(result));
  }
}

function summarize(args) {
  if (args?.constructor !== Object) return toJson(args, 0);
  return Object.entries(args)
    .map(([key, value]) => `${key}: ${toJson(value, 0)}`)
    .join(", ");
}

const part = (name, content) => h("div.part", h("span.caption", name), content);
