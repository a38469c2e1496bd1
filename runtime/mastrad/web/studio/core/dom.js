// Builds elements. A string always becomes a text node, so no markup is ever parsed.

/** `h("a.button.small", {href, onclick}, "Open")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return add(element, children);
}

/** Lists are flattened, and `null`, `undefined` and `false` are left out. */
export function add(element, ...children) {
  for (const child of children.flat(Infinity)) if (isShown(child)) element.append(child);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren();
  return add(element, children);
}

/** Like `fill`, but the focus passes to the new control with the same `data-key` or `href`. */
export function refill(element, ...children) {
  const nameOf = (control) => control.dataset.key ?? control.getAttribute("href");
  const name = element.contains(document.activeElement) && nameOf(document.activeElement);
  const controls = fill(element, children).querySelectorAll("[data-key], [href]");
  const match = name && [...controls].find((control) => nameOf(control) === name);
  if (match) match.focus({ preventScroll: true });
  return Boolean(match);
}

const isShown = (value) => value != null && value !== false;
