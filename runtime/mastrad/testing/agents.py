"""For testing agents: a model that says what it is told to."""

import collections
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import msgspec

from mastrad.core.events import TextDelta
from mastrad.core.home import Home, StrPath
from mastrad.core.ids import new_call_id
from mastrad.core.messages import Call, Reply, Usage
from mastrad.core.problems import Problems
from mastrad.library import App, open_app
from mastrad.models.base import Emit, Model, ModelError, ModelRequest, Recovery
from mastrad.project.discovery import discover

Turn = str | Call | list[Call] | BaseException


def call(tool: str, /, **arguments: Any) -> Call:
    """A turn in which the model calls a tool. A list of these calls several at once."""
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
            raise ModelError(
                Recovery.NONE, f"the script has no turn {len(self.requests)}. Add one."
            )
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


@asynccontextmanager
async def open_project(project: StrPath | None = None, *, model: Model) -> AsyncIterator[App]:
    """A project's own agents, all answering with `model`, on a database that is thrown away."""
    problems = Problems()
    found = discover(Home.find(project), problems)
    problems.raise_errors()
    with TemporaryDirectory() as state:
        base = attrs.evolve(found.base, home=Home(found.home.root, Path(state)))
        async with open_app(attrs.evolve(found, base=base)) as app:
            app.runtime.models.stand_in = model
            yield app
