// Buttons that ask the daemon for something, and the confirmation before an irreversible one.

import { h } from "../core/dom.js";
import { tick } from "../core/live.js";
import { failure } from "./parts.js";

const TOAST_TIME = 8000;

/** Takes one click at a time, and shows a failure. */
export function action(selector, label, work, attributes = {}) {
  const button = h(selector, { type: "button", ...attributes }, label);
  button.onclick = ({ detail: clicks }) => {
    // A double click's second half may land on what took this button's place: the next approval.
    if (clicks < 2) whileBusy(button, work).catch((error) => toast(failure(error)));
  };
  return button;
}

/** `disabled` would throw the keyboard's focus away. */
export async function whileBusy(element, work) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await work();
  } finally {
    element.ariaBusy = null;
    tick();
  }
}

export function toast(content) {
  document.querySelector(".toast")?.remove();
  const element = document.body.appendChild(h("div.toast", content));
  setTimeout(() => element.remove(), TOAST_TIME);
}

export const announce = (text) => toast(h("div.notice.good", { role: "status" }, text));

export function confirmed(question, consequence, verb = "Delete") {
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h(
      "form.stack",
      { method: "dialog" },
      h("h2", question),
      h("p.muted", consequence),
      h("div.row.end", h("button", "Cancel"), h("button.danger", { value: "yes" }, verb)),
    ),
  );
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
