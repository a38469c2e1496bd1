"""The benchmark's model server, with more scripts. Like a real one, it refuses unpaired calls.

call TOOL JSON      calls that tool; then "done: <its result>"
say TEXT            says it
stall               says a word, and then nothing
flood               says over a megabyte, and then nothing
fault HOW TIMES ID  the first TIMES requests meet one of `FAULTS`; then "recovered"
many N TOOL         calls that tool N times in one step; then "done: <its last result>"
pings               sends a comment each second, and nothing else
hold N              answers only once N such requests wait together
"""

import asyncio
import collections
import json

from scripts.compare import model_server
from scripts.compare.model_server import (
    STREAM_HEAD,
    Reply,
    chunk,
    delta,
    event,
    refusal,
    word_delta,
)
from tests.support.provider import unpaired

BEGUN = STREAM_HEAD + word_delta("half ")
RETRIED = {
    "busy": refusal("429 Too Many Requests", "slow down"),
    "down": refusal("503 Service Unavailable", "try later"),
    "hang-up": b"",
    "not-http": b"\x00\xff nonsense\r\n\r\n",
    "cut": BEGUN,
    "cut-in-a-chunk": BEGUN + word_delta("a word")[:40],
    "unfinished": BEGUN + b"0\r\n\r\n",
    "not-json": BEGUN + event('{"choices": [') + b"0\r\n\r\n",
    "error-event": BEGUN + chunk(error={"message": "overloaded"}) + b"0\r\n\r\n",
}
FAULTS = RETRIED | {
    "unauthorized": refusal("401 Unauthorized", "wrong key"),
    "invalid": refusal("400 Bad Request", "no"),
}

faults_met = collections.Counter()
held = []


class FaultyConnection(model_server.Connection):
    def answer(self, request):
        if fault := unpaired(request["messages"]):
            raise ValueError(fault)
        script, results = model_server.last_turn(request)
        verb, _, rest = script.partition(" ")
        match verb:
            case "call" | "many" if results:
                self.say(Reply(["done: ", results[-1]]))
            case "call":
                tool, _, arguments = rest.partition(" ")
                self.say(model_server.call(tool, json.loads(arguments)))
            case "many":
                self.call_many(*rest.split())
            case "pings":
                self.send(STREAM_HEAD)
                self.ping()
            case "say":
                self.say(Reply([rest]))
            case "stall":
                self.send(BEGUN)
            case "flood":
                self.send(BEGUN + word_delta("flood " * 1000) * 200)
            case "fault":
                self.fail(*rest.split())
            case "hold":
                self.hold(int(rest))
            case _:
                super().answer(request)

    def fail(self, how, times, id):
        faults_met[id] += 1
        if faults_met[id] > int(times):
            self.say(Reply(["recovered"]))
        else:
            self.send(FAULTS[how])
            self.transport.close()

    def call_many(self, count, tool):
        made = [model_server.call(tool, {}).call | {"index": n} for n in range(int(count))]
        ending = delta({}, "tool_calls") + event("[DONE]") + b"0\r\n\r\n"
        self.send(STREAM_HEAD + delta({"tool_calls": made}) + ending)

    def ping(self):
        if not self.transport.is_closing():
            self.send(b"8\r\n: ping\n\n\r\n")
            asyncio.get_running_loop().call_later(1, self.ping)

    def hold(self, count):
        held.append(self)
        if len(held) == count:
            while held:
                held.pop().say(Reply(["released"]))
