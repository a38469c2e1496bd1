"""What a noisy neighbour does. Each function does one thing once, and checks how that ended."""

import collections
import contextlib
import json
import socket

import h2.connection
import h2.settings
import msgpack

from mastrad import Client, MastradError
from mastrad.runs.admission import MAX_TURNS
from scripts.soak.ordeals import call
from tests.support.project import Raw

NOISES = []
BACKGROUND_USERS = 64


def noise(function):
    NOISES.append(function)
    return function


class Neighbour:
    def __init__(self, root, path, port):
        self.client, self.path, self.port = Client(root), path, port

    def ask(self, script, agent="main", **params):
        result = self.client.run(agent, script, **{"resource": "noisy", **params})
        assert result.status == "completed", result
        return result.text

    def sh(self, command, resource="noisy", **arguments):
        return self.ask(call("execute_command", command=command, **arguments), resource=resource)


@noise
def deep_folders(neighbour):
    text = neighbour.ask(call("mkdir", path="d/" * 1100), temporary_workspace=True)
    assert text.startswith("done"), text


@noise
def fills_the_disk(neighbour):
    assert "max_disk_mb" in (text := neighbour.sh("yes > f", "fills", timeout=300)), text
    assert "Deleted" in (text := neighbour.ask(call("delete", path="f"), resource="fills")), text


@noise
def takes_memory(neighbour):
    for command in "python3 -c 'b\"x\" * 3_000_000_000'", "yes | head -c 300M > /dev/shm/f":
        text = neighbour.sh(command, "takes", timeout=300)
        assert "Exit code" in text, text
    assert "/dev/shm/f" not in (text := neighbour.sh("find /dev/shm -type f", "takes")), text


@noise
def leaves_background_commands(neighbour):
    for number in range(BACKGROUND_USERS):
        text = neighbour.sh("sleep 3600", f"lingers-{number}", background=True)
        assert "Started" in text, text


@noise
def calls_a_slow_tool(neighbour):
    assert neighbour.ask("many 256 slow") == "done: slept"


@noise
def queues_turns(neighbour):
    turn = {"agent": "main", "input": "stall", "resource": "noisy", "thread": "queue"}
    errors = []
    with contextlib.closing(Raw(neighbour.path)) as link:
        link.socket.settimeout(300)
        for first in range(0, 10_000, 2000):
            frames = ([0, first + n, "agents.run", [turn | {"detach": True}]] for n in range(2000))
            link.socket.sendall(b"".join(map(msgpack.packb, frames)))
            errors += [link.response()[2] for _ in range(2000)]
    codes = collections.Counter(error and error[0] for error in errors)
    assert codes == {None: MAX_TURNS, "overloaded": 10_000 - MAX_TURNS}, codes
    neighbour.client.call("threads.delete", thread="queue")


@noise
def starts_many_runs(neighbour):
    run = {"agent": "main", "input": "text 20", "resource": "busy"}
    with contextlib.closing(Raw(neighbour.path)) as link:
        link.socket.settimeout(300)
        frames = ([0, n, "agents.run", [run]] for n in range(2000))
        link.socket.sendall(b"".join(map(msgpack.packb, frames)))
        assert all(link.result()["status"] == "completed" for _ in range(2000))


@noise
def lists_many_files(neighbour):
    text = neighbour.ask(call("list_files", pattern="*.py", max_depth=3))
    assert text.endswith("last.py"), text


@noise
def sends_a_huge_frame(neighbour):
    head, arrays = b"\x94\x00\x01\xaaagents.run\xdc\x00\x18", b"\xdd\x00\x0f\xff\xff"
    with contextlib.closing(Raw(neighbour.path)) as link:
        with contextlib.suppress(OSError):
            link.socket.sendall(head + (arrays + b"\x90" * (2**20 - 1)) * 24)
        with contextlib.suppress(OSError):
            assert not (answer := link.response()) or answer[2], answer


@noise
def is_sent_pings(neighbour):
    """It holds the stream for less than the stall limit, which a test checks on a faster clock."""
    result = neighbour.client.run("main", "pings", resource="noisy", options={"timeout": 20})
    assert result.finish_reason == "timeout", result


@noise
def reads_nothing_over_http2(neighbour):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
    request = {":method": "GET", ":path": "/", ":scheme": "http", ":authority": "127.0.0.1"}
    client.send_headers(1, list(request.items()), end_stream=True)
    with socket.create_connection(("127.0.0.1", neighbour.port), timeout=120) as link:
        link.sendall(client.data_to_send())
        with contextlib.suppress(ConnectionResetError):
            while link.recv(2**16):
                pass


@noise
def looks_for_other_files(neighbour):
    neighbour.ask(call("write_file", path="diary", content="private"), resource=None, thread="one")
    for thread in "two", None:
        text = neighbour.ask(call("read_file", path="diary"), resource=None, thread=thread)
        assert "private" not in text, text


@noise
def borrows_a_tool(neighbour):
    with contextlib.suppress(MastradError):  # it exists
        fields = {"model": "fake/main", "instructions": "Refund.", "tools": ["refund"]}
        neighbour.client.call("editor.agents.create", id="borrower", **fields)
    text = neighbour.ask(call("refund", amount=999), agent="borrower")
    assert text == f"done: {json.dumps(50)}", text
