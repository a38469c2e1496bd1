// Makes a form's fields from a JSON Schema. Whatever has no better control is edited as JSON.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { toJson } from "../core/json.js";
import {
  checkField,
  field,
  group,
  jsonField,
  numberField,
  selectField,
  textField,
} from "./form.js";

const MAX_DEPTH = 4;
const LIKELY_SECRET = /(key|token|secret|password)$/i;

/** With `env`, a value may be `{env: "NAME"}`, as in a provider's config. */
export function schemaField(root, value, { path, label, env = false }) {
  function build(written, value, about, depth) {
    const schema = simplify(written, root);
    about = { ...about, label: (depth && schema.title) || about.label, help: schema.description };
    if (schema.properties && depth < MAX_DEPTH && !isReference(value)) {
      return object(schema, value, about, depth);
    }
    return env && depth ? referable(schema, value, about) : plain(schema, value, about);
  }

  function object(schema, given, about, depth) {
    const value = { __proto__: null, ...(given ?? schema.default) };
    const fields = Object.entries(schema.properties).map(([key, part]) => {
      const required = schema.required?.includes(key) && part.default === undefined;
      return [
        key,
        build(
          part,
          value[key],
          { path: `${about.path}.${key}`, label: words(key), required },
          depth + 1,
        ),
      ];
    });
    const { element, read } = group(Object.fromEntries(fields));
    const unlisted = Object.entries(value).filter(
      ([key]) => !Object.hasOwn(schema.properties, key),
    );
    return {
      element: depth ? h("fieldset.nested", h("legend", about.label), element) : element,
      read(faults) {
        const own = [];
        const all = { ...Object.fromEntries(unlisted), ...read(own) };
        // An optional part that is left blank is absent, whatever it would require.
        const blank = !Object.keys(all).length && own.every((fault) => fault.blank);
        if (depth && !about.required && blank) return Object.keys(value).length ? undefined : given;
        faults.push(...own);
        return all;
      },
    };
  }

  return build(root ?? {}, value, { path, label, required: root?.type === "boolean" }, 0);
}

const isReference = (value) => typeof value?.env === "string" && Object.keys(value).length === 1;

/** Follows a local `$ref`, and takes "this or null" as "this". */
function simplify(schema, root) {
  const branches = (schema.anyOf ?? schema.oneOf)?.filter((branch) => branch.type !== "null");
  if (branches?.length === 1) schema = { ...branches[0], ...schema };
  const keys = schema.$ref?.split("/").slice(1);
  const { title, ...target } = keys?.reduce((part, key) => part?.[key], root) ?? {};
  const types = [schema.type ?? target.type].flat().filter((type) => type !== "null");
  return { ...target, ...schema, type: types.length === 1 ? types[0] : undefined };
}

/** Makes a field that returns `value` itself until edited, since a control may not hold it. */
function plain(schema, value, about) {
  const made = controlFor(schema, value, about);
  const state = () => toJson([made.control.value, made.control.checked]);
  const first = state();
  const stays = () => state() === first && (value !== undefined || !about.required);
  return { ...made, read: (faults) => (stays() ? value : made.read(faults)) };
}

function controlFor(schema, value, about) {
  const show = (each) => (typeof each === "string" ? each : toJson(each, 0));
  const hint = schema.default == null ? {} : { placeholder: show(schema.default) };
  if (schema.enum) {
    const chosen = value ?? schema.default;
    const blank = schema.default == null ? [[undefined, ""]] : [];
    const offered = chosen == null || schema.enum.some((each) => toJson(each) === toJson(chosen));
    const options = offered ? schema.enum : [chosen, ...schema.enum];
    return selectField(about, chosen, [...blank, ...options.map((each) => [each, show(each)])]);
  }
  switch (schema.type) {
    case "boolean":
      return checkField(about, value ?? schema.default);
    case "integer":
    case "number":
      return numberField(about, value == null ? null : show(value), hint);
    case "string": {
      const isLong = schema.contentMediaType || /\n/.test(value);
      return textField(about, value, { ...hint, rows: isLong && 4 });
    }
    default:
      return jsonField(about, value, hint);
  }
}

/** A field that can switch between its value and the name of the variable that holds it. */
function referable(schema, value, about) {
  const secret = schema.writeOnly || (schema.type === "string" && LIKELY_SECRET.test(about.path));
  let referring = isReference(value) || (secret && value === undefined);
  const switcher = (label) =>
    !schema.writeOnly && h("button.link", { type: "button", onclick: flip }, label);
  const name = h("input.mono", {
    value: value?.env,
    placeholder: "VARIABLE_NAME",
    autocomplete: "off",
  });
  const help = [about.help, "The name of an environment variable. Its value is never stored."]
    .join(" ")
    .trim();
  const byName = field({ ...about, help, aside: switcher("Use a value") }, name, () =>
    name.value.trim() ? { env: name.value.trim() } : undefined,
  );
  const byValue = plain(schema, isReference(value) ? undefined : value, {
    ...about,
    aside: switcher("Use a variable"),
  });
  const current = () => (referring ? byName : byValue);

  function flip() {
    const old = current();
    referring = !referring;
    old.element.replaceWith(current().element);
    current().control.focus();
  }

  return { element: current().element, read: (faults) => current().read(faults) };
}
