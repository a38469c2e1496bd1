"""A daemon of a later version sends fields, events and notifications that we do not know."""

import json
import socketserver
import tempfile
import threading

import anyio
import msgpack
import pytest

from mastrad import AsyncClient, Client, MastradError
from tests.support.project import agent

NEW = {"novel": {"deep": [1]}}
RESULT = NEW | {
    "run_id": "r",
    "status": "completed",
    "finish_reason": "stop",
    "text": "Hi",
    "model": "m",
    "usage": NEW | {"input_tokens": 3},
}
NESTED = RESULT | {
    "status": "suspended",
    "approvals": [NEW | {"approval_id": "a", "agent": "main", "tool": "pay", "args": NEW}],
    "waiting": [NEW | {"step": "s"}],
    "error": NEW | {"code": "odd", "message": "Odd."},
}
SCORE = NEW | {"scorer": "s", "score": 1, "reason": None, "error": None}
EVENT = NEW | {"run_id": "r", "seq": 1, "type": "novel", "agent": "main"}


class NewerDaemon(socketserver.BaseRequestHandler):
    def handle(self):
        requests = msgpack.Unpacker()
        while data := self.request.recv(2**16):
            requests.feed(data)
            for _, id, method, [params] in requests:
                self.send(2, "daemon.novel", [NEW])
                if params.get("stream"):
                    self.send(2, "run.event", [EVENT])
                if params.get("agent") == "refused":
                    self.send(1, id, ["novel_code", "Refused.", NEW, "more"], None)
                elif method == "scores.evaluate":
                    self.send(1, id, None, NEW | {"result": RESULT, "scores": [SCORE]})
                else:
                    self.send(1, id, None, NESTED if params.get("agent") == "nested" else RESULT)

    def send(self, *frame):
        self.request.sendall(msgpack.packb(frame))


@pytest.fixture
def socket():
    with (
        tempfile.TemporaryDirectory() as folder,  # tmp_path can be too long for a socket
        socketserver.ThreadingUnixStreamServer(f"{folder}/s", NewerDaemon) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_address
        server.shutdown()


def test_the_blocking_client_reads_its_results_events_and_errors(socket):
    with Client(socket=socket) as client:
        result = client.run("nested", "Hi")
        assert (result.usage.input_tokens, result.error.code) == (3, "odd")
        assert (result.approvals[0].args, result.waiting[0].step) == (NEW, "s")
        stream = client.stream("main", "Hi")
        assert (list(stream), stream.result.text) == ([EVENT], "Hi")
        assert client.call("runs.get", run_id="r") == RESULT
        with pytest.raises(MastradError) as raised:
            client.run("refused", "Hi")
    assert (raised.value.code, raised.value.details) == ("novel_code", NEW)


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_so_does_the_async_client(socket, backend):
    async def main():
        async with AsyncClient(socket=socket) as client:
            stream = client.stream("nested", "Hi")
            return [event async for event in stream], stream.result.approvals[0].tool

    assert anyio.run(main, backend=backend) == ([EVENT], "pay")


def test_so_does_the_command_line(socket, project):
    project.write({"cases.jsonl": '{"input": "Hi"}'})
    done = project.cli("run", "main", "Hi", "--socket", socket)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Hi\n", "")
    assert project.cli("run", "refused", "Hi", "--socket", socket).stderr == "mastrad: Refused.\n"
    assert project.cli("eval", "main", "cases.jsonl", "--socket", socket).returncode == 0


def test_a_client_finds_the_socket_in_its_lock_record(socket, project):
    record = json.dumps(NEW | {"pid": 1, "socket": socket})
    with Client(project.write(agent(), {".mastra/daemon.lock": record}).root) as client:
        assert client.run("main", "Hi").text == "Hi"
