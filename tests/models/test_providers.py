import base64
import logging
import socket
import ssl
import threading

import pytest
import trio
import trustme

from mastrad.models import retry
from mastrad.net import http
from tests.support.provider import (
    CUT,
    Gate,
    Handler,
    LocalServer,
    Provider,
    Refusal,
    call,
    delta,
    says,
)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.001)


def ping() -> str:
    """Pings."""
    return "pong"


async def test_options_and_parts_reach_the_provider_in_its_spelling(ask, provider):
    provider.script("Seen")
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "image", "data": b"png", "media_type": "image/png"},
        {"type": "file", "data": "cGRm", "media_type": "application/pdf", "name": "a.pdf"},
    ]
    extra = {"seed": 1, "fake": {"top_k": 2}, "openai": {"store": True}}
    options = {"temperature": 0, "stop": "END", "max_output_tokens": 9, "provider_options": extra}
    await ask([{"content": parts}], options=options, default_options={"top_p": 0.5, "stop": ["X"]})
    (request,) = provider.requests
    assert request.pop("messages")[1]["content"][1:] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
        {
            "type": "file",
            "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"},
        },
    ]
    assert request == {
        "model": "main",
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
        "top_p": 0.5,
        "stop": ["END"],
        "max_tokens": 9,
        "seed": 1,
        "top_k": 2,
    }


async def test_a_cut_stream_is_retried_and_the_client_is_told(ask, provider):
    provider.script([delta(content="Hal"), CUT], "Whole")
    result, events = await ask()
    story = [event.get("text", event.type) for event in events[2:-2]]
    assert (result.text, story) == ("Whole", ["Hal", "retry", "Whole"])


async def test_reasoning_goes_back_to_its_own_model_only(ask, provider):
    signed = {"google": {"thought_signature": "sig"}}
    function = {"name": "ping", "arguments": ""}
    thought = [
        delta(reasoning_content="Hm", reasoning_details=[{"type": "t", "index": 0, "text": "H"}]),
        delta(reasoning_details=[{"type": "t", "index": 0, "text": "m", "signature": "s"}]),
        delta("stop", tool_calls=[{"id": "odd:id", "function": function, "extra_content": signed}]),
    ]
    provider.script(thought, Refusal(404))
    result, _ = await ask(model=["fake/main", "fake/spare"], tools=[ping])
    own, foreign = (request["messages"][2] for request in provider.requests[1:])
    assert own["reasoning_content"] == "Hm"
    assert own["reasoning_details"] == [{"type": "t", "index": 0, "text": "Hm", "signature": "s"}]
    assert (own["tool_calls"][0]["id"], own["tool_calls"][0]["extra_content"]) == ("odd:id", signed)
    assert set(foreign) == {"role", "content", "tool_calls"}
    assert foreign["tool_calls"][0]["id"].isalnum()
    assert (result.text, result.model) == ("pong", "fake/spare")


async def test_ids_that_a_provider_repeats_are_made_unique(ask, provider):
    same = [delta("stop", tool_calls=[{"id": "0", "function": {"name": "ping"}}])]
    provider.script(same, same)
    result, _ = await ask(tools=[ping])
    assert (result.status, provider.results()) == ("completed", ["pong", "pong"])


async def test_a_missing_key_names_its_variable(ask, monkeypatch, provider):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    result, _ = await ask(model="openai/main")
    assert result.error.code == "missing_key"
    assert "OPENAI_API_KEY" in result.error.message
    assert (await ask(model=["openai/main", "fake/spare"]))[0].model == "fake/spare"


async def test_an_alias_takes_the_first_entry_with_a_key(
    ask, project, provider, monkeypatch, caplog
):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    project.write({"mastra.toml": project.settings + '[models]\nbest = ["openai/a", "fake/b"]'})
    with caplog.at_level(logging.INFO):
        assert (await ask(model="best"))[0].model == "fake/b"
    assert "passing over openai/a" in caplog.text

    project.write({".env": b"\xef\xbb\xbfOPENAI_API_KEY=sk-from-dotenv\r\n"})
    provider.script(Refusal(401), model="a")
    assert (await ask(model="best"))[0].status == "failed"  # an alias is no fallback list
    assert provider.headers[-1]["authorization"] == "Bearer sk-from-dotenv"


async def test_a_key_that_the_provider_quotes_goes_nowhere(ask, project, provider, monkeypatch):
    monkeypatch.setenv("BADGE", "sk-very-private")
    project.write({"mastra.toml": project.settings + 'api_key_env = "BADGE"', ".env": "BADGE=old"})
    quoted = {"error": {"message": "Bad key sk-very-private"}}
    provider.script(Refusal(500, quoted), Refusal(401, quoted))
    result, events = await ask()
    assert result.error.message == "fake/main: HTTP 401: Bad key [key]. Check BADGE."
    assert "sk-very-private" not in str(events)
    assert b"sk-very-private" not in (project.root / ".mastra/mastra.db").read_bytes()


async def test_an_error_that_is_no_stream_is_reported(ask, provider):
    provider.always(Refusal(200, {"error": "model not loaded"}))
    result, _ = await ask()
    assert (result.error.message, len(provider.requests)) == ("fake/main: model not loaded.", 3)


async def test_connections_are_kept_and_a_dropped_one_costs_no_retry(open_agent, provider):
    async with open_agent(max_retries=0) as app:
        for _ in range(3):
            await app.run("main", "Hi")
        (connection,) = provider.connections
        connection.shutdown(socket.SHUT_RDWR)
        assert (await app.run("main", "Hi")).text == "Hi"


async def test_a_kept_connection_that_timed_out_costs_no_retry(ask, provider):
    provider.script(call("ping"), Refusal(408, headers={"connection": "close"}))
    assert (await ask(tools=[ping], max_retries=0))[0].text == "pong"


async def test_a_server_that_stays_open_after_the_end_is_not_waited_for(ask, provider):
    provider.script([*says("Hi"), Gate()])
    assert (await ask())[0].text == "Hi"


async def test_a_silent_provider_is_given_up_on(ask, provider, monkeypatch):
    monkeypatch.setattr(http, "TICK", 0.01)
    monkeypatch.setattr(http, "STALL_TIMEOUT", 0.1)
    provider.script([Gate()])
    result, _ = await ask(max_retries=0)
    assert "silent" in result.error.message


class Tunnel(Handler):
    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["proxy-authorization"]))
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as upstream:
            self.begin(200, {})
            threading.Thread(target=pump, args=(upstream, self.connection), daemon=True).start()
            pump(self.connection, upstream)
        self.close_connection = True


def pump(source, target):
    while data := source.recv(2**16):
        target.sendall(data)


@pytest.fixture
def secure(project, tmp_path, monkeypatch):
    """A provider behind TLS, and the file that holds its authority's certificate."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Provider()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    project.write({"mastra.toml": f'providers.fake.base_url = "https{server.url[4:]}"'})
    http._tls.cache_clear()
    with server:
        yield server, str(tmp_path / "ca.pem")
    http._tls.cache_clear()


async def test_a_strangers_certificate_is_refused(ask, secure):
    result, _ = await ask()
    assert "CERTIFICATE_VERIFY_FAILED" in result.error.message
    assert secure[0].requests == []


async def test_https_goes_through_the_proxy_in_the_environment(ask, secure, monkeypatch):
    server, authority = secure
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    server.script(call("ping"), "x" * 200_000)
    with LocalServer(Tunnel) as proxy:
        proxy.seen, proxy.connections = [], []
        monkeypatch.setenv("https_proxy", proxy.origin.replace("//", "//me:p%40ss@"))
        assert (await ask(tools=[ping]))[0].text == "x" * 200_000
        assert proxy.seen == []  # no_proxy names loopback
        monkeypatch.setenv("no_proxy", "")
        with trio.fail_after(20):
            assert (await ask("Through"))[0].text == "Through"
    credentials = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert proxy.seen == [(f"127.0.0.1:{server.server_port}", credentials)]


async def test_plain_http_goes_through_the_proxy_in_the_environment(ask, provider, monkeypatch):
    with Provider() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        await ask()
    assert (proxy.paths, provider.paths) == ([f"{provider.url}/chat/completions"], [])


async def test_a_proxy_that_cannot_be_read_is_not_quoted(ask, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:hunter2#x@127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    result, _ = await ask()
    assert "HTTP_PROXY" in result.error.message and "hunter2" not in result.error.message
