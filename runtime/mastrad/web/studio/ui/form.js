// Forms that put each fault beside its field.
//
// A field is `{element, read}`. `read(faults)` gives its value, or `undefined` if it is blank, and
// adds what is wrong to `faults`. Its `path` is the one that the daemon uses for it, with dots.

import { fill, h } from "../core/dom.js";
import { parse, toJson } from "../core/json.js";
import { whileBusy } from "./actions.js";
import { failure, sentence } from "./parts.js";

const MAX_ROWS = 20;
let made = 0;

export function form(fields, verb, submit, ...others) {
  const general = h("div.live");
  const button = h("button.primary", verb);
  const element = h(
    "form.stack",
    { novalidate: true },
    fields.element,
    general,
    h("div.row", button, others),
  );

  async function send() {
    const faults = [];
    const value = fields.read(faults);
    show(faults);
    try {
      if (!faults.length) await submit(value);
    } catch (error) {
      show(error.details?.faults ?? [{ path: "", message: error.message }]);
    }
  }

  function show(faults) {
    const slots = [...element.querySelectorAll("[data-path]")];
    const left = Map.groupBy(faults, ({ path }) => {
      const dotted = `${path}.`;
      return slots.findLast((slot) => dotted.startsWith(`${slot.dataset.path}.`));
    });
    for (const slot of slots) {
      const messages = (left.get(slot) ?? []).map(({ path, message }) => {
        const within = path.slice(slot.dataset.path.length + 1);
        return within ? `${within}: ${message}` : sentence(message);
      });
      slot.querySelector(":scope > .fault").textContent = messages.join(" ");
      slot.querySelector(":scope > [id]")?.setAttribute("aria-invalid", left.has(slot));
    }
    fill(
      general,
      left
        .get(undefined)
        ?.map(({ path, message }) => failure({ message: path ? `${path}: ${message}` : message })),
    );
    element.querySelector("[aria-invalid=true]")?.focus();
  }

  element.onsubmit = (event) => {
    event.preventDefault();
    whileBusy(button, send);
  };
  return element;
}

/** Gives a control its label, its help, and a place for its faults. `read` may throw a fault. */
export function field({ path, label, help, required, aside }, control, read) {
  control.id = `field-${++made}`;
  control.ariaRequired = required ? "true" : null;
  control.setAttribute("aria-describedby", `${control.id}-fault ${control.id}-help`);
  const element = h(
    "div.field",
    { "data-path": path },
    h(
      "div.label",
      h("label", { for: control.id }, label),
      required && h("span.muted", "required"),
      aside,
    ),
    control,
    h("p.fault", { id: `${control.id}-fault` }),
    h("p.help", { id: `${control.id}-help` }, help),
  );
  return {
    element,
    control,
    read(faults) {
      try {
        const value = read();
        if (required && value === undefined) {
          faults.push({ path, message: "Fill this in.", blank: true });
        }
        return value;
      } catch (error) {
        faults.push({ path, message: error.message });
      }
    },
  };
}

export function textField(about, value, { rows, ...attributes } = {}) {
  const control = h(rows ? "textarea" : "input", { rows, autocomplete: "off", ...attributes });
  control.value = value ?? "";
  return field(about, control, () => control.value || undefined);
}

export function numberField(about, value, attributes) {
  const control = h("input", { inputmode: "decimal", value, ...attributes });
  return field(about, control, () => {
    if (!control.value.trim()) return undefined;
    if (!Number.isFinite(Number(control.value))) {
      throw new Error("Write a number, such as 30 or 0.5.");
    }
    return /^-?[1-9]\d*$/.test(control.value) ? parse(control.value) : Number(control.value);
  });
}

export function jsonField(about, value, attributes) {
  const text = value === undefined ? "" : toJson(value);
  const control = h("textarea.mono", {
    rows: Math.min(text.split("\n").length + 1, MAX_ROWS),
    spellcheck: "false",
    placeholder: "JSON",
    ...attributes,
  });
  control.value = text;
  return field(about, control, () => {
    try {
      return control.value.trim() ? parse(control.value) : undefined;
    } catch (error) {
      throw new Error(`This is not JSON. ${error.message}`);
    }
  });
}

export function checkField(about, value) {
  const control = h("input", { type: "checkbox", checked: Boolean(value) });
  const made = field({ ...about, required: false }, control, () => control.checked);
  made.element.classList.add("check");
  return made;
}

/** `choices` is a list of `[value, label]`. */
export function selectField(about, value, choices) {
  const option = ([each, label]) =>
    h("option", { selected: toJson(each) === toJson(value) }, label);
  const control = h("select", choices.map(option));
  return field(about, control, () => choices[control.selectedIndex]?.[0]);
}

/** Any number of the `choices`, or with `type: "radio"` one. Each is `{id, name, description}`. */
export function choiceField({ path, label, none, type = "checkbox" }, chosen, choices) {
  const name = `choice-${++made}`;
  const inputs = choices.map(({ id }) =>
    h("input", { type, name, value: id, checked: chosen.includes(id) }),
  );
  const labels = choices.map((choice, n) =>
    h(
      "label.choice",
      inputs[n],
      h("strong", choice.name ?? choice.id),
      h("span.muted", choice.description),
    ),
  );
  const element = h(
    "fieldset.field",
    { "data-path": path },
    h("legend", label),
    choices.length ? h("div.choices", labels) : h("p.help", none),
    h("p.fault"),
  );
  return {
    element,
    read: () => inputs.filter((input) => input.checked).map((input) => input.value),
  };
}

/** For an update: reads the `id` and what was changed, so the rest stays just as it is stored. */
export function changesIn({ element, read }) {
  const before = read([]);
  const isNeeded = ([key, value]) => key === "id" || toJson(value) !== toJson(before[key]);
  return {
    element,
    read: (faults) => Object.fromEntries(Object.entries(read(faults)).filter(isNeeded)),
  };
}

/** Fields by key, read as one object. */
export function group(fields, selector = "div.stack") {
  return {
    element: h(
      selector,
      Object.values(fields).map((each) => each.element),
    ),
    read(faults) {
      const values = Object.entries(fields).map(([key, each]) => [key, each.read(faults)]);
      return Object.fromEntries(values.filter(([, value]) => value !== undefined));
    },
  };
}
