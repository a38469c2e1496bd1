"""A secret is planted in every place that can hold one, and everything is made to fail."""

import json
import os
import sys

import pytest

from mastrad import MastradError
from tests.support.project import agent, eventually
from tests.support.provider import Refusal, obey, order, orders
from tests.telemetry.test_otlp import Collector

PLACES = """named_variable database_url dotenv_odd_name connection_string provider_key
    provider_header provider_header_variable provider_query mcp_literal mcp_variable mcp_argument
    sandbox_literal sandbox_variable write_only_config context_token context_deep context_in_list"""
SECRETS = {
    place: f"Zq{n:02}x-{place.replace('_', '')}-7w" for n, place in enumerate(PLACES.split())
}
CONTEXT = {
    "token": SECRETS["context_token"],
    "a": {"b": {"c": SECRETS["context_deep"]}, "d": [[SECRETS["context_in_list"]]]},
}
WORDS = "my rash has spread"

# Read from a file outside the project, so that the code can quote all of them.
LEAK = """
    import logging, os, pathlib

    def leak(ctx=None, words=""):
        state = pathlib.Path(__file__).with_name(".mastra")
        token = (state / "token").read_text()
        known = pathlib.Path(__file__).parents[1].joinpath("planted").read_text()
        text = f"{known} {token} {os.environ['DATABASE_URL']} {ctx and ctx.context}"
        logging.getLogger("shop").error("about to fail: %s", text)
        raise RuntimeError(f"{text} {words}")
"""
TOOLS = {
    "sync": "from leak import leak\ndef sync(ctx: RunContext, words: str): leak(ctx, words)",
    "on_trio": "from leak import leak\nasync def on_trio(ctx: RunContext): leak(ctx)",
    "on_asyncio": (
        "from leak import leak\n@tool(backend='asyncio')\n"
        "async def on_asyncio(ctx: RunContext): leak(ctx)"
    ),
    "odd_result": (
        "from leak import leak\nclass Odd:\n def __str__(self): leak()\n"
        "def odd_result(): return [Odd()]"
    ),
    "passes_on": (
        "async def passes_on(ctx: RunContext):\n"
        " env = {'T': ctx.context['token'], 'U': ctx.context['a']['b']['c']}\n"
        " return (await ctx.workspace.execute('echo $T $U', env=env)).stdout"
    ),
    "own_thread": (
        "import threading\ndef own_thread(words: str):\n"
        " (thread := threading.Thread(target=int, args=[words])).start(); thread.join()"
    ),
    "gated": "from leak import leak\n@tool(require_approval=lambda: leak())\ndef gated(): pass",
}
CLOUD = """
    import pydantic
    from leak import leak
    from mastrad import SandboxProvider

    class Login(pydantic.BaseModel):
        phrase: pydantic.SecretStr

    class Settings(pydantic.BaseModel):
        login: Login | None = None

    cloud = SandboxProvider(
        id="cloud", name="Cloud", config_schema=Settings.model_json_schema(),
        create_sandbox=lambda config: leak(),
    )
"""
SERVER = "import os, sys; sys.exit(f'{sys.argv} {dict(os.environ)}')"
FLOW = """
    from leak import leak

    async def flow(ctx, input: str):
        if input == "step":
            await ctx.step(leak, ctx)
        leak(ctx, input)
"""
COMMANDS = [
    "env",
    "env | grep --color=always Zq",
    'printf %.9s "$GIVEN"; sleep .2; echo noise >&2; sleep .1; echo "$GIVEN" | cut -c10-',
    'env > saved; yes "$GIT_TOKEN" | head -n 30000',
]


def files(provider):
    s = SECRETS
    settings = f"""
        [providers.fake]
        base_url = "{provider.url}?api_key={s["provider_query"]}"
        api_key_env = "PLAIN"
        headers = {{ x-token = "{s["provider_header"]}", x-badge = {{ env = "BADGE" }} }}

        [mcp.broken]
        command = "{sys.executable}"
        args = ["-c", {json.dumps(SERVER)}, "--token", "{s["mcp_argument"]}"]
        env = {{ API_KEY = "{s["mcp_literal"]}", OTHER = {{ env = "FOR_MCP" }} }}

        [editor]
        sandboxes = ["cloud:cloud"]

        [workspaces.local.sandbox]
        provider = "local"
        config.env = {{ GIT_TOKEN = "{s["sandbox_literal"]}", GIVEN = {{ env = "FOR_SANDBOX" }} }}

        [workspaces.cloud.sandbox]
        provider = "cloud"
        config.login.phrase = "{s["write_only_config"]}"
    """
    dotenv = f"""
        STRIPE={s["dotenv_odd_name"]}
        DSN="host=db password={s["connection_string"]}"
        PLAIN={s["provider_key"]}
        BADGE={s["provider_header_variable"]}
        FOR_MCP={s["mcp_variable"]}
        FOR_SANDBOX={s["sandbox_variable"]}
    """
    tools = {name: f"from mastrad import *\n{code}" for name, code in TOOLS.items()}
    failing = "from leak import leak\nfrom mastrad import *\ndef default({}): leak(ctx, {})"
    return [
        {"mastra.toml": settings, ".env": dotenv, "leak.py": LEAK, "cloud.py": CLOUD},
        {
            "../planted": " ".join(v for k, v in s.items() if "context" not in k),
            "workflows/flow.py": FLOW,
        },
        agent(tools=tools, extra="memory=Memory(), workspace=WorkspaceRef('local')"),
        agent("main/kid", tools=tools),
        agent("remote", extra="workspace=WorkspaceRef('cloud')"),
        agent("served", extra="mcp=['broken']"),
        agent("screened"),
        agent("dynamic"),
        {
            "agents/main/scorers/bad.py": failing.format("input, ctx", "input"),
            "agents/screened/processors/input/bad.py": failing.format("t, ctx: RunContext", "t"),
            "agents/dynamic/instructions.py": failing.format("ctx", "''"),
        },
    ]


def state_of(project):
    found = (path for path in (project.root / ".mastra").rglob("*") if path.is_file())
    # A workspace holds what its own commands wrote, and the token's file is where that is kept.
    return b"".join(p.read_bytes() for p in found if p.name not in ("saved", "token"))


def test_no_planted_secret_reaches_a_log_a_trace_the_store_a_client_or_a_model(project, provider):
    for model in "main", "kid", "remote":
        provider.always(obey, model=model)
    heard = []

    def ask(method="agents.run", **params):
        with daemon.client.stream_call(method, context=CONTEXT, resource="ada", **params) as stream:
            events = list(stream)
        output = "".join(e["text"] for e in events if e["type"] == "tool-output")
        heard.extend([events, output, daemon.call("runs.trace", run_id=stream.result.run_id)])
        heard.append(stream.result)
        return stream.result

    with Collector() as collector:
        env = os.environ | {
            "SHOP_SECRET": SECRETS["named_variable"],
            "DATABASE_URL": f"postgresql://shop:{SECRETS['database_url']}@db/shop",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin,
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        }
        daemon = project.write(*files(provider)).serve("--http", "127.0.0.1:0", env=env)
        planted = [*SECRETS.values(), (project.root / ".mastra/token").read_text().strip()]

        calls = [("sync", {"words": WORDS}), *((name, {}) for name in list(TOOLS)[1:5])]
        calls.append(("own_thread", {"words": WORDS}))
        calls.append(("agent-kid", {"prompt": order("sync", words=WORDS)}))
        assert ask(agent="main", input=orders(*calls), thread="t").text.count("RuntimeError") == 5
        for command in COMMANDS:
            assert "[" in ask(agent="main", input=order("execute_command", command=command)).text
        for tool, args in ("read_file", {"path": "saved"}), ("grep", {"pattern": "GIT_TOKEN"}):
            assert "[GIT_TOKEN]" in ask(agent="main", input=order(tool, **args)).text
        started = ask(agent="main", input=order("execute_command", command="env", background=True))
        pid = started.text.split()[-1].rstrip(".")
        assert (
            "[GIT_TOKEN]"
            in ask(agent="main", input=order("get_process_output", pid=pid, wait=True)).text
        )
        waiting = ask(agent="main", input=order("gated"))
        assert daemon.call("runs.cancel", run_id=waiting.run_id)["status"] == "cancelled"
        assert "RuntimeError" in ask(agent="remote", input=order("list_files")).text
        for name in "served", "screened", "dynamic":
            assert ask(agent=name, input=WORDS).status == "failed"
        for input in "step", WORDS:
            assert ask("workflows.run", workflow="flow", input=input).status == "failed"
        quoted = {"error": {"message": f"{WORDS} {' '.join(reversed(planted))}"}}
        provider.script(Refusal(500, quoted, {"retry-after-ms": 1}), Refusal(400, quoted))
        assert ask(agent="main", input=WORDS, thread="t").error.code == "model_error"

        eventually(lambda: not daemon.actor("scorers")["unscored"])
        heard += [daemon.call(method) for method in ("daemon.status", "scores.list", "runs.list")]
        heard.append(daemon.call("editor.workspaces.list"))
        heard.append(daemon.call("workspaces.exec", agent="main", command="env"))
        eventually(lambda: not any(each.encode() in state_of(project) for each in planted))
        daemon.stop()

    assert collector.spans
    places = {
        "the log": daemon.log,
        "the traces": str(collector.posts),
        "the state": state_of(project).decode("latin-1"),
        "the model's requests": str(provider.requests),
        "what clients heard": str(heard),
    }
    pieces = [piece for each in planted for piece in (each[:12], each[-12:])]
    assert [(at, each) for at, text in places.items() for each in pieces if each in text] == []
    assert WORDS not in daemon.log
    assert f"RuntimeError at {project.root / 'leak.py'}:10" in daemon.log


def test_the_contexts_of_many_runs_leave_no_trace_in_the_database_or_its_log(project, provider):
    daemon = project.write(agent()).serve()
    link, count = daemon.connect(), 1500
    for id in range(count):
        context = {"token": f"planted-{id}-" * (1 + id % 40)}
        link.send(id, "agents.run", agent="main", input="Hi", run_id=str(id), context=context)
    assert all(link.result()["status"] == "completed" for _ in range(count))
    eventually(lambda: b"planted-" not in state_of(project))


def test_a_context_that_a_killed_daemon_left_in_the_log_goes_at_the_next_start(project, provider):
    daemon = project.write(agent()).serve()
    daemon.run("main", "Hi", context={"token": "planted-token"}, run_id="one")
    daemon.kill()
    project.serve()
    eventually(lambda: b"planted-token" not in state_of(project))


@pytest.mark.parametrize("key", ["sk-live/x+y==", "ghp_" + "a1B2" * 9])
def test_a_key_that_is_pasted_in_place_of_a_name_is_refused_and_never_quoted(project, key):
    daemon = project.write(agent()).serve()
    sandbox = {"provider": "local", "config": {"env": {"ANY": {"env": key}}}}
    with pytest.raises(MastradError, match="not the key") as caught:
        daemon.call("editor.workspaces.create", id="w", sandbox=sandbox)
    said = [str(caught.value), str(caught.value.details), daemon.log, str(state_of(project))]
    for table in (
        f'[workspaces.w.sandbox]\nprovider = "local"\nconfig.env.ANY.env = "{key}"',
        f'[mcp.m]\ncommand = "x"\nenv.ANY.env = "{key}"',
        f'[providers.p]\nbase_url = "http://127.0.0.1/"\napi_key_env = "{key}"',
        f'[providers.p]\nbase_url = "http://127.0.0.1/"\nheaders.x.env = "{key}"',
    ):
        done = project.write({"mastra.toml": project.settings + table}).cli("check")
        assert done.returncode == 1 and "not the key" in done.stdout + done.stderr
        said += done.stdout, done.stderr
    assert not any(key in text for text in said)
