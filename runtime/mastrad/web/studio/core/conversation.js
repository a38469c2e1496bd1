// Where a chat's turns are kept, and how the next one starts.

import { go, link, remember } from "./router.js";
import { call, newId } from "./rpc.js";

/** With no end user, a run has the operator's files. */
const run = (params) => call("agents.run", { ...params, operator_workspace: !params.resource });

/** The daemon keeps the conversation. */
export async function onThread(id, thread) {
  const { messages = [], resource } = thread ? await call("threads.export", { thread }) : {};
  const asked = messages.filter((message) => message.role === "user");
  return {
    turns: [...new Map(asked.map((message) => [message.run_id, message])).values()],
    resource,
    thread: () => thread,
    restart: () => go(link("agents", id)),
    async start(turn, params) {
      const [chosen, address] = [thread ?? newId(), location.hash];
      await run({ ...params, input: turn.content, thread: chosen });
      thread = chosen;
      if (location.hash === address) remember(link("agents", id, { thread }));
    },
  };
}

/** The tab keeps the conversation, and sends all of it each time. */
export function inThisTab(id) {
  const key = `mastrad.chat.${id}`;
  const turns = JSON.parse(sessionStorage.getItem(key)) ?? [];
  return {
    turns,
    thread: () => null,
    restart() {
      sessionStorage.removeItem(key);
      go();
    },
    async start(turn, params) {
      const earlier = turns.filter(({ reply }) => reply);
      const input = earlier.flatMap(({ content, reply }) => [
        { content },
        { role: "assistant", content: reply },
      ]);
      sessionStorage.setItem(key, JSON.stringify([...turns, turn]));
      await run({ ...params, input: [...input, { content: turn.content }] }).catch((error) => {
        sessionStorage.setItem(key, JSON.stringify(turns));
        throw error;
      });
    },
  };
}
