// Numbers and times, as people read them.

export const NONE = "–";

const DOLLARS = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
  maximumFractionDigits: 2,
  roundingPriority: "morePrecision",
});

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const cost = (dollars) => (dollars == null ? NONE : DOLLARS.format(dollars));
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
export const moment = (at) =>
  new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const words = (key) =>
  key.replace(/[_-]+/g, " ").replace(/^./, (first) => first.toUpperCase());

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

export function relative(at) {
  const ahead = at - Date.now() / 1000;
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [size, unit] = units.find(([size]) => Math.abs(ahead) >= size) ?? [];
  if (!unit) return ahead > 1 ? "within a minute" : "just now";
  const span = `${Math.floor(Math.abs(ahead) / size)} ${unit}`;
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20
    ? `${(bytes / 1024).toFixed(1)} KiB`
    : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** A message's content is text, or a list of parts. */
export function textOf(content) {
  if (typeof content === "string") return content;
  return content.map((part) => part.text ?? `[${part.name ?? part.type}]`).join(" ");
}

/** An agent's model is a name, a list of fallbacks, or null where a function chooses it. */
export const model = (value) => [value ?? "chosen for each run"].flat().join(" → ");
