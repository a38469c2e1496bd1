"""A Chat Completions server on loopback. Each model's turns are scripted by the test."""

import collections
import contextlib
import http.server
import itertools
import json
import select
import threading

import attrs

CALL_IDS = itertools.count()
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def says(*pieces, finish="stop"):
    words = [delta(content=piece) for piece in pieces]
    return [*words, delta(finish), {"choices": [], "usage": USAGE}, "[DONE]"]


def calls(*pairs):
    """Each pair is a tool's name and its arguments: a dict, or raw text."""
    parts = [
        {
            "index": index,
            "id": f"call_{next(CALL_IDS)}",
            "function": {
                "name": name,
                "arguments": args if type(args) is str else json.dumps(args),
            },
        }
        for index, (name, args) in enumerate(pairs)
    ]
    return [delta(tool_calls=parts), *says(finish="tool_calls")]


def call(tool, /, **args):
    return calls((tool, args))


def echo(request):
    """Says the last message back."""
    return says(request["messages"][-1]["content"])


def orders(*pairs):
    """Return the prompt on which `obey` makes these calls, given as for `calls`."""
    return json.dumps(pairs)


def order(tool, /, **args):
    return orders((tool, args))


def obey(request):
    """Make the calls that the prompt orders, then say their results. Echo any other prompt."""
    messages = request["messages"]
    if results := list(itertools.takewhile(lambda m: m["role"] == "tool", reversed(messages))):
        return says(" ".join(result["content"] for result in reversed(results)))
    if not isinstance(prompt := messages[-1]["content"], str):
        return says("I see.")
    return calls(*json.loads(prompt)) if prompt.startswith("[[") else says(prompt)


@attrs.frozen
class Refusal:
    status: int
    body: object = attrs.Factory(lambda: {"error": {"message": "no"}})
    headers: dict = attrs.Factory(dict)


@attrs.frozen
class Gate:
    """Holds a stream until it is opened, or until the client hangs up."""

    reached: threading.Event = attrs.Factory(threading.Event)
    opened: threading.Event = attrs.Factory(threading.Event)
    hung_up: threading.Event = attrs.Factory(threading.Event)


CUT = object()  # closes the socket in mid-response


def unpaired(messages):
    """What a strict provider would object to."""
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            if not waiting or message["tool_call_id"] != waiting.pop(0):
                return "a tool result that answers no call"
        elif waiting:
            return "a call with no result"
        elif not message.get("content") and not message.get("tool_calls"):
            return "an empty message"
        for made in message.get("tool_calls", ()):
            if not made["id"] or made["id"] in seen:
                return "a call id that is empty or repeated"
            json.loads(made["function"]["arguments"])
            seen.add(made["id"])
            waiting.append(made["id"])
    return "a call with no result" if waiting else None


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        turn = self.server.next_turn(request, self)
        if isinstance(turn, Refusal):
            body = turn.body if isinstance(turn.body, bytes) else json.dumps(turn.body).encode()
            self.begin(turn.status, {"content-length": len(body), **turn.headers})
            self.wfile.write(body)
            return
        self.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for item in says(turn) if isinstance(turn, str) else turn:
            if item is CUT or (isinstance(item, Gate) and not self.pass_gate(item)):
                self.close_connection = True
                return
            if not isinstance(item, Gate):
                data = f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n".encode()
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def pass_gate(self, gate):
        gate.reached.set()
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        while not gate.opened.is_set():
            if poll.poll(5):
                gate.hung_up.set()
                return False
        return True

    def handle(self):
        self.server.connections.append(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class LocalServer(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()


class Provider(LocalServer):
    def __init__(self, remember=True):
        super().__init__(Handler)
        self.remember = remember
        self.url = f"{self.origin}/v1"
        self.requests, self.headers, self.paths, self.connections = [], [], [], []
        self.turns = collections.defaultdict(collections.deque)
        self.rules = {}

    def script(self, *turns, model="main"):
        """A turn is text, a list of chunks, a `Refusal`, or a function of the request."""
        self.turns[model].extend(turns)

    def always(self, turn, model="main"):
        self.rules[model] = turn

    def next_turn(self, request, handler):
        if self.remember:
            self.requests.append(request)
            self.headers.append(dict(handler.headers))
            self.paths.append(handler.path)
        if fault := unpaired(request["messages"]):
            return Refusal(400, {"error": {"message": fault}})
        turns = self.turns[request["model"]]
        turn = turns.popleft() if turns else self.rules.get(request["model"], echo)
        return turn(request) if callable(turn) else turn

    def asked(self, model):
        return [request for request in self.requests if request["model"] == model]

    def results(self, model="main"):
        """The tool results in the model's last request."""
        return [m["content"] for m in self.asked(model)[-1]["messages"] if m["role"] == "tool"]
