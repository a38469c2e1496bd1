"""Clients that stall, say nothing, or come in great numbers."""

import contextlib
import json
import resource
import socket

import h2.connection
import h2.events
import h2.settings
import pytest

from tests.support.project import PATIENCE, agent, eventually
from tests.support.provider import Gate, delta, says
from tests.support.web import serve_http


@pytest.fixture
def serve(project):
    """Starts a daemon, with statements that lower its limits."""

    def start(limits="", **options):
        imports = "from mastrad import Mastra, web\nfrom mastrad.net import buffer\n"
        imports += "from mastrad.web import connection\n"
        project.write(agent(), {"mastra.py": f"{imports}{limits}\nmastra = Mastra()"})
        return serve_http(project, **options)

    yield start
    assert "Traceback" not in project.daemons[0].log


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda web: stack.enter_context(
            socket.create_connection(web.address.split(":"), PATIENCE)
        )


def read_to_end(raw):
    with contextlib.suppress(ConnectionError), raw.makefile("rb") as file:
        return file.read()


class Http2:
    def __init__(self, raw, token=None, window=2**16 - 1):
        self.raw, self.token, self.h2 = raw, token, h2.connection.H2Connection()
        self.h2.initiate_connection()
        self.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.flush()

    def flush(self):
        self.raw.sendall(self.h2.data_to_send())

    def request(self, path, body=None):
        id = self.h2.get_next_available_stream_id()
        headers = {":method": "POST" if body else "GET", ":scheme": "http", ":path": path}
        headers |= {":authority": "localhost", "authorization": f"Bearer {self.token}"}
        self.h2.send_headers(id, headers.items())
        self.h2.send_data(id, json.dumps(body).encode() if body else b"", end_stream=True)
        self.flush()
        return id

    def events(self):
        while data := self.raw.recv(2**16):
            yield from self.h2.receive_data(data)

    def body(self):
        content = b""
        for event in self.events():
            if isinstance(event, h2.events.DataReceived):
                content += event.data
                self.h2.acknowledge_received_data(len(event.data), event.stream_id)
                self.flush()
            elif isinstance(event, h2.events.StreamEnded):
                break
        return content


@pytest.mark.parametrize("path", ["/health", "/", "/openapi.json"])
@pytest.mark.parametrize("streams", [1, 100])
def test_http2_with_a_zero_window_and_no_token_is_closed(serve, connect, path, streams):
    client = Http2(connect(serve("buffer.STALL_TIMEOUT = 0.5")), window=0)
    for _ in range(streams):
        client.request(path)
    read_to_end(client.raw)


def test_a_zero_window_pauses_its_run_and_ends_only_its_stream(serve, connect, provider):
    provider.script(
        [gate := Gate(), *says("Done")], [delta(content="x" * 2**16)] * 800 + [end := Gate()]
    )
    web = serve("buffer.STALL_TIMEOUT = 1")
    client, params = Http2(connect(web), web.token, window=0), {"agent": "main", "input": "Hi"}
    other = client.request("/rpc/agents.run", params)
    assert gate.reached.wait(PATIENCE)
    stalled = client.request("/rpc/agents.run", params | {"stream": True, "run_id": "r"})
    reset = next(each for each in client.events() if isinstance(each, h2.events.StreamReset))
    assert reset.stream_id == stalled
    assert web.daemon.wait_for("r", "cancelled") and not end.reached.is_set()
    client.h2.increment_flow_control_window(2**15, other)
    client.flush()
    gate.opened.set()
    assert json.loads(client.body())["text"] == "Done"


def test_an_http2_client_that_reads_gets_large_answers_and_any_number(serve, connect, provider):
    provider.script("x" * 2**20)
    client = Http2(connect(web := serve()), web.token)
    client.request("/rpc/agents.run", {"agent": "main", "input": "Hi"})
    assert len(json.loads(client.body())["text"]) == 2**20
    for _ in range(1010):
        client.request("/health")
        assert client.body() == b'{"status":"ok"}'


def test_one_stream_too_many_closes_the_connection(serve, connect):
    client = Http2(connect(serve()), window=0)
    for _ in range(101):
        client.request("/health")
    assert any(isinstance(each, h2.events.ConnectionTerminated) for each in client.events())


def test_a_connection_with_no_whole_request_is_closed(serve, connect):
    web = serve("connection.IDLE_TIMEOUT = web.BODY_SECONDS = web.DISCARD_SECONDS = 0.5")
    silent, preface, head, body = (connect(web) for _ in range(4))
    Http2(preface)
    body.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")

    def drip():
        with contextlib.suppress(ConnectionError):
            return not head.send(b"G")
        return True

    eventually(drip)
    assert read_to_end(body).startswith(b"HTTP/1.1 408")
    for raw in silent, preface:
        read_to_end(raw)


def test_connections_with_no_token_cannot_use_up_the_open_files(serve, connect):
    web = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    known = Http2(connect(web), web.token)
    known.request("/v1/models")
    assert known.body()
    idle = [connect(web) for _ in range(33)]
    assert idle[0].recv(1) == b""
    eventually(lambda: web.daemon.actor("web")["connections"] == 33)
    idle += [connect(web) for _ in range(200)]
    assert web.call("agents.run", agent="main", input="Hi")[1]["text"] == "Hi"
    known.request("/v1/models")
    assert known.body()


def test_the_streams_of_a_client_with_no_token_count_as_connections(serve, connect):
    client = Http2(connect(serve("connection.MAX_ANONYMOUS = 10")), window=0)
    for _ in range(10):
        client.request("/health")
    read_to_end(client.raw)
