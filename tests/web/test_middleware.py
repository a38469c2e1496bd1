"""Who is let in, and what is refused."""

import codecs
import json
import socket

from mastrad.core.counting import MAX_VALUES
from mastrad.web import ROUTES, STUDIO
from mastrad.wire import MAX_FRAME
from tests.support.project import PATIENCE, agent, eventually
from tests.support.web import serve_http

LIST = "POST", "/rpc/agents.list"


def code(answer):
    status, body = answer
    return status, body["error"]["code"]


def test_every_route_but_the_health_checks_needs_the_token(web):
    for route in ROUTES:
        verb, path = min(route.methods), route.path_format
        for word in None, "Bearer", f"Bearer {web.token}x", f"Basic {web.token}", "Bearer é":
            assert web.ask(verb, path, authorization=word)[0] == 401, (path, word)
    assert web.ask(*LIST, authorization=f"bearer {web.token}")[0] == 200
    assert web.ask("GET", "/health", authorization=None) == (200, {"status": "ok"})
    assert web.ask("GET", "/ready", authorization=None) == (200, {"ready": True})


def test_studios_files_are_open_under_a_strict_policy(web):
    for path in "/", "/studio/index.html":
        with web.open("GET", path, authorization=None) as response:
            assert response.read() == (STUDIO / "index.html").read_bytes()
            policy = response.headers["content-security-policy"]
            assert "default-src 'self'" in policy and "unsafe" not in policy


def test_nothing_beside_studios_files_is_served(web):
    for path in "../gate.py", "%2e%2e/gate.py", "../rpc/agents.list", "none.js", "a%00b", "x" * 999:
        assert code(web.ask("GET", f"/studio/{path}")) == (404, "route_not_found")
    assert code(web.ask("GET", "/rpc/agents.list")) == (405, "verb_not_allowed")


def test_other_hosts_and_origins_are_refused_until_they_are_allowed(project, web):
    front = "http://localhost:3000"
    for host in "LocalHost:80", "[::1]:4111", "127.0.0.1":
        assert web.ask(*LIST, host=host, origin=f"http://{host.lower()}")[0] == 200
    for host in "agents.test", "localhost.test", "127.0.0.1.test", "a@localhost":
        assert code(web.ask("GET", "/", host=host)) == (403, "host_forbidden")
    for origin in front, "null", f"{web.url}.test":
        assert code(web.ask(*LIST, origin=origin)) == (403, "origin_forbidden")

    allowed = f'[http]\nallowed_hosts = ["agents.test"]\nallowed_origins = ["{front}"]\n'
    project.write({"mastra.toml": project.settings + allowed})
    web.daemon.call("daemon.reload")
    assert web.ask(*LIST, host="agents.test", origin="https://agents.test")[0] == 200
    asks = {"origin": front, "access_control_request_headers": "authorization"}
    with web.open("OPTIONS", LIST[1], authorization=None, **asks) as response:
        assert response.headers["access-control-allow-headers"] == "authorization"
    with web.open(*LIST, origin=front, authorization=None) as response:
        assert (response.status, response.headers["access-control-allow-origin"]) == (401, front)


def test_a_body_is_one_json_object_of_a_limited_size(web):
    deep = b'{"a":' * 100_000 + b"1" + b"}" * 100_000
    for body in b"{", b"[]", b'{"a": "\xff"}', "{}".encode("utf-16"), b'{"a": "\\ud800"}', deep:
        assert code(web.ask(*LIST, body)) == (400, "invalid_request")
    assert web.ask(*LIST, codecs.BOM_UTF8 + b"{}\r\n")[0] == 200
    assert web.ask(*LIST, b"{}".ljust(MAX_FRAME))[0] == 200
    assert code(web.ask(*LIST, b"{}".ljust(MAX_FRAME + 1))) == (413, "body_too_large")
    assert code(web.ask(*LIST, bytes(2**23), authorization=None)) == (401, "unauthorized")


def test_requests_sent_without_waiting_are_each_answered(web):
    request = "GET /health HTTP/1.1\r\nHost: localhost\r\n"
    with socket.create_connection(web.address.split(":"), PATIENCE) as raw:
        raw.sendall(f"{request}\r\n{request}\r\n{request}Connection: close\r\n\r\n".encode())
        with raw.makefile("rb") as answers:
            assert answers.read().count(b'{"status":"ok"}') == 3


def test_clients_that_break_off_or_make_no_sense_leave_nothing_behind(project):
    web = serve_http(project.write(agent()))
    head = f"Host: localhost\r\nAuthorization: Bearer {web.token}\r\n"
    run = '{"agent": "main", "input": "Hi"}'
    for text in (
        "",
        "\x16\x03\x01 not HTTP\r\n\r\n",
        f"GET /é HTTP/1.1\r\n{head}\r\n",
        f"POST /rpc/agents.run HTTP/1.1\r\n{head}Content-Length: 99\r\n\r\n{run}",
        f"GET / HTTP/1.1\r\n{head}Connection: upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
    ):
        with socket.create_connection(web.address.split(":"), PATIENCE) as raw:
            raw.sendall(text.encode())
            raw.shutdown(socket.SHUT_WR)
            assert not raw.recv(100).startswith(b"HTTP/1.1 2")
    eventually(lambda: web.daemon.actor("web")["connections"] == 0)
    assert web.call("runs.list") == (200, [])
    assert web.daemon.actor("web")["restarts"] == 0 and "Traceback" not in web.daemon.log


def test_json_that_is_nested_too_deeply_is_refused_on_every_api(web):
    for depth in 1000, *range(10_000, 100_001, 10_000):
        body = b'{"context": {"a": %b}}' % (b"[" * depth + b"]" * depth)
        for path in "/rpc/agents.run", "/v1/chat/completions", "/api/agents/main/generate":
            status, answer = web.ask("POST", path, body)
            assert status == 400 and "invalid_request" in str(answer)
    assert web.ask("GET", f"/api/memory/threads?orderBy={'[' * 20_000}{']' * 20_000}")[0] == 400


def test_a_body_of_too_many_values_is_refused_on_every_route(web):
    at_limit, past = ({"a": [0] * (MAX_VALUES - spare)} for spare in (3, 2))
    assert code(web.ask(*LIST, at_limit)) == (400, "invalid_params")
    body = json.dumps(past)
    for route in ROUTES:
        status, answer = web.ask(min(route.methods - {"HEAD"}), route.path_format, body)
        assert status == 413 and "250,000 values" in str(answer)
    assert web.call("agents.run", agent="main", input='[",{:' * MAX_VALUES)[0] == 200
