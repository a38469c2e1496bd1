"""Saves a project and its state folder as a release writes them, for tests/store/test_formats.py.

Run it once for each released format of the database, from the repository's root:
.venv/bin/python -m scripts.make_format_fixture CHECKOUT_OF_THE_RELEASE

The archive holds the project's code, since a workflow resumes only on the code that it began on,
and `expected.msgpack`: what that release answered, and sent the model, when it opened a copy.
"""

import contextlib
import io
import itertools
import os
import sys
import tarfile
import time
from pathlib import Path

import msgpack

from scripts.bench import workbench
from tests.support import provider as scripted
from tests.support.project import ROOT, agent, eventually, open_database, shifted_clock
from tests.support.provider import Refusal, obey, order, orders, says

FORMATS = ROOT / "tests/store/formats"
SETTINGS = "daemon = { retention_days = 0, drain_timeout = 0 }\n"
WRITTEN_AT = 1_720_000_000  # long ago, so that what is due does not depend on the reader's clock
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(32))

FILES = {
    "effects.py": """
        import pathlib, time
        import mastrad

        ROOT = pathlib.Path(__file__).parent

        def act(tag: str) -> str:
            "Has an effect."
            with open(ROOT / "effects", "a") as file:
                file.write(f"{tag}\\n")
            return tag

        def hang(tag: str) -> str:
            "Has an effect, and waits for the file `go`."
            act(tag)
            while not (ROOT / "go").exists():
                time.sleep(0.01)
            return tag

        @mastrad.tool(require_approval=True)
        def pay(tag: str, ctx: mastrad.RunContext) -> str:
            "Pays."
            return act(tag) + ctx.context.get("till", "")
    """,
    "mastra.py": """
        from mastrad import Agent, Mastra
        from effects import act, hang, pay

        async def drained(ctx, input):
            tags = [await ctx.step(act, "drained-flow-1"), await ctx.step(hang, "drained-flow-2")]
            return [*tags, await ctx.step(act, "drained-flow-3")]

        mastra = Mastra(
            agents={"coded": Agent("fake/main", instructions="Obey.", tools=[hang])},
            workflows={"drained": drained},
            tools=[act, pay],
        )
    """,
    "workflows/forms.py": """
        import dataclasses, functools
        from effects import act

        @dataclasses.dataclass
        class Box:
            tag: str
            size: float

        def box(tag: str, size: float) -> Box:
            return Box(act(tag), size)

        def fail():
            raise ValueError(act("fails"))

        async def forms(ctx, input: str):
            limits, count = {"most": 3}, 2

            def closure():
                return act(f"closure-{input}-{count}-{limits['most']}")

            async def outer():
                return [await ctx.step(act, "inner"), await ctx.suspend({"ask": input}, output=int)]

            made = await ctx.step(box, "plain", size=1.5)
            tags = [
                await ctx.step(lambda: act("lambda")),
                await ctx.step(lambda suffix="-default": act(made.tag + suffix)),
                await ctx.step(lambda: act("-".join(word for word in ("nested", "code")))),
                await ctx.step(functools.partial(act, tag="partial")),
                await ctx.step(closure),
                *await ctx.map(act, ["map-1", "map-2"]),
                *await ctx.map(lambda n: ctx.step(act, f"item-{n}"), range(count)),
                *await ctx.parallel(lambda: act("left"), functools.partial(act, "right")),
                await ctx.agent("coded", "asked"),
            ]
            try:
                await ctx.step(fail)
            except Exception:
                tags.append("caught")
            await ctx.sleep(0.01)
            return [made.size, *tags, *await ctx.step(outer), await ctx.step(act, "last")]
    """,
    "workflows/nap.py": """
        from effects import act

        async def nap(ctx, input: float):
            before = await ctx.step(act, f"{ctx.run_id}-1")
            await ctx.sleep(input)
            return [before, await ctx.step(act, f"{ctx.run_id}-2")]
    """,
    "workflows/killed.py": """
        from effects import act, hang

        async def killed(ctx, input):
            tags = [await ctx.step(act, "killed-flow-1"), await ctx.step(hang, "killed-flow-2")]
            return [*tags, await ctx.step(act, "killed-flow-3")]
    """,
    "agents/main/scorers/short.py": "def short(output): return len(output) < 20, 'by its length'",
    "agents/main/workspace/seed.txt": "A seed.",
    "agents/clock/schedules/paused.md": "---\ncron: 0 0 1 1 *\n---\nPaused",
    "agents/clock/schedules/missed.md": "---\ncron: 0 0 1 1 *\n---\nMissed",
}
TOOLS = {name: f"from effects import {name}" for name in ("act", "hang", "pay")}
AGENTS = [
    agent(tools=TOOLS, extra="memory=Memory(working_memory='Name:', recall=True)"),
    agent("main/kid", model="'fake/main'", tools=TOOLS),
    agent("brief", model="'fake/main'", extra="memory=Memory(context_window=4000)"),
    agent("cut", model="'fake/main'", tools=TOOLS, extra="memory=Memory()"),
    agent("clock", model="'fake/main'"),
]
THREADS = ["chat", "later", "other", "long", "asking", "empty"]
MOVING = {"killed", "queued", "attached", "drained", "killed-flow", "drained-flow", "nap-due"}
"""The runs that a process changes as soon as it opens the database."""
NEXT_TURNS = [
    {"agent": "main", "input": "Go on", "thread": "chat", "resource": "ada"},
    {"agent": "brief", "input": "Go on", "thread": "long"},
    {"agent": "main", "input": "Which parrots or bicycles?", "thread": "new", "resource": "ada"},
    {"agent": "main", "input": "Which parrots or bicycles?", "thread": "new2", "resource": "bob"},
    {"agent": "stored", "input": "Go on", "thread": "kept"},
]


def model(request):
    first, last = request["messages"][0]["content"], request["messages"][-1]["content"]
    if first.startswith("Summarise"):
        return says("They counted.")
    if last == "Fail":
        return Refusal(400)
    return says("No", "ted.") if "filler" in last else obey(request)


def write_finished(daemon):
    turns = itertools.count()

    def turn(input, thread, resource="ada", agent="main", status="completed"):
        run_id = f"turn-{next(turns)}"
        result = daemon.run(agent, input, thread=thread, resource=resource, run_id=run_id)
        assert result.status == status, result

    turn("My parrot is called Émile 🦜", "chat")
    turn(order("update_working_memory", notes="Name: Ada"), "chat")
    image = {"type": "image", "data": PNG, "media_type": "image/png"}
    file = {"type": "file", "data": b"%PDF-1.4", "media_type": "application/pdf", "name": "a.pdf"}
    turn([{"content": [{"type": "text", "text": "Look"}, image, file]}], "chat")
    turn("Fail", "chat", status="failed")
    turn(orders(("act", {"tag": "chat"}), ("agent-kid", {"prompt": "Hello"})), "chat")
    turn("I ride a green bicycle", "later")  # which indexes `chat`, and is not indexed itself
    turn("My parrot is a secret", "other", "bob")
    for number in range(6):
        turn(f"{number} {'filler ' * 400}", "long", None, "brief")
    turn("Enough", "long", None, "brief")
    about = {"agent": "main", "resource": "ada"}
    daemon.call("threads.save", thread="chat", title="Birds", metadata={"tags": ["a", 1]}, **about)
    daemon.call("threads.save", thread="empty", title="Nothing yet", **about)
    daemon.call("workspaces.write_file", path="notes/a.txt", content="Ada's", **about)
    daemon.call("workspaces.write_file", agent="main", path="shared.bin", data=PNG)

    daemon.call(
        "editor.workspaces.create", id="desk", name="Desk", filesystem={"provider": "local"}
    )
    stored = {"model": "fake/main", "memory": {"last_messages": 10}, "workspace": {"ref": "desk"}}
    daemon.call("editor.agents.create", id="stored", instructions="One.", tools=["act"], **stored)
    daemon.call("editor.agents.update", id="stored", instructions="Two.", tools=["act", "pay"])
    daemon.call("workspaces.write_file", workspace="desk", path="desk.txt", content="On the desk")
    turn(order("act", tag="stored"), "kept", None, "stored")

    daemon.call("schedules.run", schedule="clock/paused")
    daemon.call("schedules.pause", schedule="clock/paused")
    eventually(lambda: len(daemon.call("scores.list")) == 6)


def write_waiting(daemon):
    def wait(agent, input, run_id, **params):
        result = daemon.run(agent, input, run_id=run_id, **params)
        assert result.approvals, result
        return result.approvals[0].approval_id

    both = orders(("act", {"tag": "beside"}), ("pay", {"tag": "approval"}))
    wait("main", both, "approval", thread="asking", resource="cy", context={"till": "@3"})
    wait("main", order("agent-kid", prompt=order("pay", tag="kid-approval")), "kid-approval")
    wait("stored", order("pay", tag="stored-approval"), "stored-approval")
    first = wait("cut", orders(("pay", {"tag": "half-1"}), ("pay", {"tag": "half-2"})), "half")
    daemon.call("approvals.answer", approval_id=first, approve=True)
    wait("cut", order("pay", tag="never"), "cancelled")
    daemon.call("runs.cancel", run_id="cancelled")

    assert daemon.call("workflows.run", workflow="forms", input="x", run_id="forms")["waiting"]
    for run_id, seconds in ("nap-due", 3600), ("nap-long", 200 * 365 * 86400):
        daemon.call("workflows.run", workflow="nap", input=seconds, run_id=run_id, detach=True)
    eventually(lambda: not daemon.call("runs.list", status="running"))


def write_cut(project, daemon, env):
    """Cut some runs by a drain and others by kill -9. Neither process may take up the other's."""

    def wait_for(*tags):
        eventually(lambda: {*tags} <= {*(project.root / "effects").read_text().split()})

    daemon.run("cut", order("hang", tag="killed"), thread="cut", run_id="killed", detach=True)
    daemon.run("cut", "Queued", thread="cut", run_id="queued", detach=True)
    prompt = order("hang", tag="attached")
    attached = daemon.begin("agents.run", agent="cut", input=prompt, run_id="attached")
    daemon.call("workflows.run", workflow="killed", run_id="killed-flow", detach=True)
    wait_for("killed", "attached", "killed-flow-2")
    daemon.run("clock", "This commits all that came before")
    daemon.freeze()

    worker = project.worker(env=env)
    worker.run("coded", order("hang", tag="drained"), run_id="drained", detach=True)
    worker.call("workflows.run", workflow="drained", run_id="drained-flow", detach=True)
    wait_for("drained", "drained-flow-2")
    assert worker.stop() == 0, worker.log
    daemon.kill()
    attached.close()


def questions(run_ids):
    yield "runs.list", {"before": "drained-flow"}
    for only in {"agent": "main"}, {"resource": "ada"}, {"status": "failed"}:
        yield "runs.list", only
    for run_id in run_ids:
        yield "runs.get", {"run_id": run_id}
        if run_id != "nap-long":  # whoever attaches waits for it to wake
            yield "runs.attach", {"run_id": run_id}
        if run_id.startswith("turn"):
            yield "runs.trace", {"run_id": run_id}
    for method in "threads.list", "threads.page", "approvals.list":
        yield method, {"resource": "ada"}
        yield method, {"resource": "cy"}
    yield "threads.page", {"agent": "main", "order": "updated_at"}
    for thread in THREADS:
        for method in "get", "messages", "message_page", "export":
            yield f"threads.{method}", {"thread": thread}
    for method in "approvals", "scores", "schedules", "editor.agents", "editor.workspaces":
        yield f"{method}.list", {}
    yield "editor.agents.versions", {"id": "stored"}
    yield "memory.get", {"agent": "main", "resource": "ada"}
    for path in "notes/a.txt", "seed.txt":
        yield "workspaces.read_file", {"agent": "main", "resource": "ada", "path": path}
    yield "workspaces.read_file", {"agent": "main", "path": "shared.bin"}
    yield "workspaces.read_file", {"workspace": "desk", "path": "desk.txt"}


def ask(daemon, method, params):
    with contextlib.closing(daemon.begin(method, **params)) as connection:
        return {"result": connection.result(), "events": connection.events}


def take_turn(daemon, provider, params):
    """Return the messages that the model is sent for one turn."""
    result = daemon.run(**params)
    assert result.status == "completed", result
    sent = (request["messages"] for request in reversed(provider.requests))
    return next(messages for messages in sent if messages[-1]["content"] == params["input"])[1:]


def lasting(value):
    """Drop what a later version is free to change: cursors, messages' ids, and what moves on."""
    if isinstance(value, list):
        return [lasting(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("run_id") in MOVING:
        return {key: value[key] for key in ("run_id", "agent", "resource", "thread", "started_at")}
    if value.get("id") == "clock/missed":
        return {"id": value["id"], "paused": value["paused"]}
    opaque = ("cursor", "id") if "role" in value else ("cursor",)
    return {key: lasting(item) for key, item in value.items() if key not in opaque}


def install(files, project, provider):
    """Write a fixture's files into a project, and give it the model that it was made with."""
    project.write(files, {"mastra.toml": SETTINGS + project.settings, "go": ""})
    provider.always(model)


def write_state():
    with workbench() as (project, provider):
        provider.always(model)
        project.write(FILES, *AGENTS, {"mastra.toml": SETTINGS + project.settings})
        env = shifted_clock(project.root.parent / "clock", WRITTEN_AT - time.time())
        daemon = project.serve(env=env)
        write_finished(daemon)
        write_waiting(daemon)
        write_cut(project, daemon, env)
        files = {
            str(path.relative_to(project.root)): path.read_bytes()
            for path in sorted(project.root.rglob("*"))
            if path.is_file() and path.name not in ("mastra.toml", "daemon.lock", "mastra.db-shm")
        }
        for name, data in files.items():
            assert bytes(project.root.parent) not in data, f"{name} holds an absolute path"
        with contextlib.closing(open_database(project.root)) as database:
            return files, database.execute("PRAGMA user_version").fetchone()[0]


def record_expected(files):
    with workbench() as (project, provider):
        provider.remember = True
        install(files, project, provider)
        daemon = project.serve()
        runs = daemon.call("runs.list", before="drained-flow")
        asked = questions([run["run_id"] for run in runs if run["run_id"] not in MOVING])
        return {
            "answers": [[*question, lasting(ask(daemon, *question))] for question in asked],
            "turns": [[params, take_turn(daemon, provider, params)] for params in NEXT_TURNS],
        }


def main(checkout):
    if not (runtime := Path(checkout, "runtime").resolve()).is_dir():
        sys.exit(f"{checkout} is not a checkout of mastrad.")
    os.environ.update(PYTHONPATH=str(runtime), PYTHONDONTWRITEBYTECODE="1", TZ="UTC")
    scripted.CALL_IDS = itertools.count(10**9)  # so that no test's call has a stored call's id
    files, version = write_state()
    files["expected.msgpack"] = msgpack.packb(record_expected(files))
    with tarfile.open(path := FORMATS / f"{version}.tar.xz", "w:xz") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
