"""For users' own tests: a scripted model, and the contract that a workspace provider must keep."""

import collections
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import msgspec
import trio

from mastrad.core.events import TextDelta
from mastrad.core.home import Home, StrPath
from mastrad.core.ids import new_call_id
from mastrad.core.messages import Call, Reply, Usage
from mastrad.core.problems import Location, Problems
from mastrad.library import App, open_app
from mastrad.models.base import Emit, Model, ModelError, ModelRequest, Recovery
from mastrad.project.discovery import discover
from mastrad.workspace.catalog import bind, load_catalog
from mastrad.workspace.definition import EditorSettings, Workspace
from mastrad.workspace.live import LiveWorkspace, open_workspace
from mastrad.workspace.providers import CommandResult, Config, Filesystem, MastraEditor

TIMEOUT = 20.0
_WAIT_FOR = "until [ -e {} ]; do sleep 0.02; done"

Turn = str | Call | list[Call] | BaseException


def call(tool: str, /, **arguments: Any) -> Call:
    """Makes a turn in which the model calls a tool. A list of these calls several at once."""
    return Call("", tool, msgspec.json.encode(arguments).decode())


class ScriptedModel:
    """Takes its turns in order: text, calls, an exception, or a function of the request."""

    name = "scripted"

    def __init__(self, *turns: Turn | Callable[[ModelRequest], Turn]) -> None:
        self._turns = collections.deque(turns)
        self.requests: list[ModelRequest] = []
        """What the model has been asked: `system`, `messages`, `tools` and `options`."""

    async def generate(self, request: ModelRequest, emit: Emit) -> Reply:
        self.requests.append(request)
        if not self._turns:
            message = f"the script has no turn {len(self.requests)}. Add one."
            raise ModelError(Recovery.NONE, message)
        turn = self._turns.popleft()
        turn = turn(request) if callable(turn) else turn
        if isinstance(turn, BaseException):
            raise turn
        usage = Usage(input_tokens=len(request.messages), output_tokens=1)
        if isinstance(turn, str):
            await emit(TextDelta(turn))
            return Reply(self.name, turn, usage=usage)
        calls = turn if isinstance(turn, list) else [turn]
        fresh = tuple(attrs.evolve(each, id=new_call_id()) for each in calls)
        return Reply(self.name, calls=fresh, usage=usage)


@contextlib.asynccontextmanager
async def open_project(project: StrPath | None = None, *, model: Model) -> AsyncIterator[App]:
    """Opens a project's own agents, all answering with `model`, on a temporary database."""
    problems = Problems()
    found = discover(Home.find(project), problems)
    problems.raise_errors()
    with TemporaryDirectory() as state:
        base = attrs.evolve(found.base, home=Home(found.home.root, Path(state)))
        async with open_app(attrs.evolve(found, base=base)) as app:
            app.runtime.models.override = model
            yield app


async def check_sandbox_provider(provider: Any, config: Mapping[str, Any] | None = None) -> None:
    """Makes one sandbox, and tries its commands and its files. Raises `AssertionError`."""
    async with _open(provider, config, "sandbox") as live:
        await _check_files(live.files)
        await _check_commands(live)


async def check_filesystem_provider(provider: Any, config: Mapping[str, Any] | None = None) -> None:
    """Makes one filesystem, which must be writable, and tries it in a folder named `contract`."""
    async with _open(provider, config, "filesystem") as live:
        await _check_files(live.files)


@contextlib.asynccontextmanager
async def _open(provider: Any, config: object, kind: str) -> AsyncIterator[LiveWorkspace]:
    source: Any = {kind: {"provider": provider.id, "config": config or {}}}
    table = "sandboxes" if kind == "sandbox" else "filesystems"
    editor, workspace = MastraEditor(**{table: {provider.id: provider}}), Workspace(**source)
    with TemporaryDirectory() as folder:
        root, problems, at = Path(folder), Problems(), Location(Path("config"))
        catalog = load_catalog(root, editor, at, EditorSettings(), {}, lambda _: at, problems)
        binding = bind(catalog, workspace, None, "contract", at, problems)
        problems.raise_errors()
        assert binding and binding.inline
        base = Config(folder=root / "own", private=(root, root))
        async with open_workspace(binding.inline, base) as live:
            yield live


async def _check_commands(live: LiveWorkspace) -> None:
    async def run(command: str, **options: Any) -> CommandResult:
        assert live.sandbox
        options = {"timeout": TIMEOUT, "cwd": None, "env": {}, **options}
        return await live.sandbox.execute(command, on_output=lambda text: None, **options)

    result = await run("echo é; echo oops >&2; exit 3")
    _expect("a result", (result.exit_code, result.stdout, result.stderr), (3, "é\n", "oops\n"))
    _expect("reading stdin", (await run("cat")).exit_code, 0)
    _expect("`env`", (await run('printf %s "$A"', env={"A": "$b 'c'"})).stdout, "$b 'c'")
    await live.files.write("a b/run", b"#!/bin/sh\nprintf hello >out", True)
    await run("./run", cwd="a b")
    _expect("sharing files with commands", await live.files.read("a b/out", 9), b"hello")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, f"echo >one; {_WAIT_FOR.format('two')}; echo >three")
        result = await run(f"{_WAIT_FOR.format('one')}; echo >two; {_WAIT_FOR.format('three')}")
    _expect("two commands at once", result.exit_code, 0)

    loop = "(while :; do echo >>{}; sleep 0.02; done) & echo begun; wait"
    result = await run(loop.format("late"), timeout=1)
    _expect("a timeout", (result.timed_out, result.stdout), (True, "begun\n"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, loop.format("cancelled"))
        await run(_WAIT_FOR.format("cancelled"))
        nursery.cancel_scope.cancel()
    result = await run("rm -f late cancelled; sleep 0.2; ls late cancelled")
    _expect("ending every process at a timeout or a cancel", result.stdout, "")


async def _check_files(files: Filesystem) -> None:
    name, data = "-it's $(a) *.é", bytes(range(256)) * 1000
    path = f"contract/deep/{name}"
    await files.write(path, b"old")
    await files.write(path, data)
    await files.write("contract/empty", b"")
    await files.mkdir("contract/folder")
    await files.mkdir("contract/folder")
    _expect("reading what was written", await files.read(path, 10**6) == data, True)
    _expect("a read's limit", await files.read(path, 3), data[:3])
    _expect("an empty file", await files.read("contract/empty", 3), b"")
    entry = await files.stat(path)
    _expect("stat", (entry.name, entry.type, entry.size), (name, "file", len(data)))
    listed = {entry.name: entry.type for entry in await files.list("contract")}
    _expect("a list", listed, {"deep": "directory", "empty": "file", "folder": "directory"})
    await _refuses("reading a missing file", files.read("contract/no", 1), FileNotFoundError)
    await _refuses("reading a folder", files.read("contract/deep", 1), IsADirectoryError)
    await _refuses("deleting a full folder", files.delete("contract/deep", False), OSError)
    await files.delete(path, False)
    await _refuses("stat after a delete", files.stat(path), FileNotFoundError)
    await files.delete("contract", True)
    await _refuses("listing a deleted folder", files.list("contract"), FileNotFoundError)


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!r}, got {found!r}")


async def _refuses(what: str, call: Awaitable[object], error: type[OSError]) -> None:
    with contextlib.suppress(error):
        await call
        raise AssertionError(f"{what}: expected {error.__name__}")
