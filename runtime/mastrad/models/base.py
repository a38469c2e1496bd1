"""The seam between the agent loop and a model."""

import enum
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Protocol, Self, runtime_checkable

import attrs

from mastrad.core.errors import MastradError
from mastrad.core.events import ReasoningDelta, Retry, TextDelta
from mastrad.core.messages import AnyMessage, Reply, ToolSpec
from mastrad.core.options import RunOptions
from mastrad.core.secrets import SHORTEST_SECRET

Emit = Callable[[TextDelta | ReasoningDelta | Retry], Awaitable[None]]


async def discard_event(event: object) -> None:
    """The `Emit` of a request whose words are no part of the answer."""


@attrs.frozen
class ModelRequest:
    system: str
    messages: Sequence[AnyMessage]
    tools: Sequence[ToolSpec] = ()
    options: RunOptions = attrs.Factory(RunOptions)


@runtime_checkable
class Model(Protocol):
    @property
    def name(self) -> str: ...

    async def generate(self, request: ModelRequest, emit: Emit) -> Reply:
        """One attempt at one step. Streams through `emit`, and raises `ModelError`."""


ModelChoice = str | Model | Sequence[str | Model]


class Embedder(Protocol):
    @property
    def name(self) -> str: ...

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        """A vector of length 1 for each text, in float32. Raises `MastradError`."""


class Recovery(enum.Enum):
    """What can be done about a failure. The value is the error's code if nothing helps."""

    RETRY = "model_unavailable"
    FALL_BACK = "model_refused"
    SHORTEN = "context_too_long"
    NONE = "model_error"


class ModelError(MastradError):
    def __init__(
        self, recovery: Recovery, message: str, *, code: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(code or recovery.value, message)
        self.recovery, self.retry_after = recovery, retry_after

    def without(self, secrets: Iterable[str]) -> Self:
        """A provider may quote a key, and the key's variable may have any name."""
        for secret in sorted(secrets, key=len, reverse=True):
            edge = r"\b" if len(secret) < SHORTEST_SECRET else ""  # a placeholder, such as "x"
            self.message = re.sub(f"{edge}{re.escape(secret)}{edge}", "[key]", self.message)
        self.args = (self.code, self.message, self.details)
        return self


class StaleReasoning(ModelError):
    """The provider no longer accepts a signature, or encrypted reasoning, that it once gave."""

    def __init__(self, message: str) -> None:
        super().__init__(Recovery.NONE, message)
