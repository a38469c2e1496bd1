// Calls the daemon's methods over HTTP.

import { parse } from "./json.js";
import { token } from "./token.js";

export class RpcError extends Error {
  constructor({ code, message, details }) {
    super(message);
    Object.assign(this, { code, details });
  }

  /** Whether the error is transient, so that the same request may soon work. */
  get passing() {
    return ["offline", "restarting", "shutting_down"].includes(this.code);
  }
}

const offline = () =>
  new RpcError({ code: "offline", message: "The daemon does not answer. Is it running?" });

/** With `onEvent`, the method must be one that streams. */
export async function call(method, params = {}, { signal, onEvent, bearer = token() } = {}) {
  const response = await fetch(`/rpc/${method}`, {
    method: "POST",
    headers: { authorization: `Bearer ${bearer}`, "content-type": "application/json" },
    body: JSON.stringify(params),
    signal,
  }).catch(lost);
  if (response.status === 401) {
    throw new RpcError({ code: "unauthorized", message: "The daemon does not know this token." });
  }
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("text/event-stream")) return readStream(response, onEvent);
  if (!type.startsWith("application/json")) throw offline(); // a proxy speaks in its place
  const body = parse(await response.text().catch(lost));
  if (!response.ok) throw new RpcError(body.error);
  return body;
}

async function readStream(response, onEvent) {
  let name;
  for await (const line of lines(response)) {
    if (line.startsWith("event:")) name = line.slice("event:".length).trim();
    if (!line.startsWith("data:")) continue;
    const data = parse(line.slice("data:".length));
    if (name === "result") return data;
    if (name === "error") throw new RpcError(data);
    onEvent(data);
  }
  throw offline();
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read().catch(lost)).done;) {
    const whole = chunk.value.split("\n");
    whole[0] = rest + whole[0];
    rest = whole.pop();
    yield* whole;
  }
}

function lost(error) {
  throw error.name === "AbortError" ? error : offline();
}

/** `crypto.randomUUID` is missing from pages that are served over plain HTTP by another host. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
