// JSON that shows a person exactly what was sent.

const UNSEEN = /[\p{Cf}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}\x7f-\x9f]/gu;

/** An integer too long for a double keeps its digits: it may be an id that someone approves. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );
}

/** Characters that cannot be seen, or that reorder the text around them, are spelled out. */
export function toJson(value, indent = 2) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value ?? null, null, indent).replace(UNSEEN, (character) =>
    character.split("").map(escape).join(""),
  );
}
