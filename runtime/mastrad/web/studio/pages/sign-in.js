// The sign-in page, for a browser with no token.

import { h } from "../core/dom.js";
import { call } from "../core/rpc.js";
import { signIn } from "../core/token.js";
import { form, textField } from "../ui/form.js";

export function signInPage() {
  const help = [
    "It is ",
    h("code", "MASTRAD_TOKEN"),
    ", or else in ",
    h("code", ".mastra/token"),
    ".",
  ];
  const token = textField({ path: "token", label: "Token", help }, "", {
    type: "password",
    autofocus: true,
  });

  async function submit(pasted = "") {
    const bearer = pasted.trim().replace(/^.*#token=/, "");
    if (!/^[ -~]+$/.test(bearer)) throw new Error("Paste the token, or the whole link.");
    await call("daemon.status", {}, { bearer });
    signIn(bearer);
  }

  return h(
    "main.sign-in",
    h(
      "div.panel.padded.stack",
      h("img", { src: "/studio/icon.svg", alt: "" }),
      h("h1", "Sign in to Studio"),
      h(
        "p.muted",
        "Open the link that ",
        h("code", "mastrad dev"),
        " printed, or paste its token here.",
      ),
      form(token, "Sign in", submit),
    ),
  );
}
