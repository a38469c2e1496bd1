"""The interface between the agent loop and a model."""

import enum
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import attrs

from mastrad.core.errors import MastradError
from mastrad.core.events import ReasoningDelta, Retry, TextDelta
from mastrad.core.messages import AnyMessage, Reply, ToolSpec
from mastrad.core.options import RunOptions

Json = dict[str, Any]
Emit = Callable[[TextDelta | ReasoningDelta | Retry], Awaitable[None]]


async def discard_event(event: object) -> None:
    """Serves as the `Emit` of a request whose output is not streamed to the user."""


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
        """Makes one attempt at a reply. Streams through `emit`, and raises `ModelError`."""


ModelChoice = str | Model | Sequence[str | Model]


class Embedder(Protocol):
    @property
    def name(self) -> str: ...

    async def embed(self, texts: Sequence[str]) -> list[bytes]:
        """Returns a float32 unit vector for each text. Raises `MastradError`."""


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


class StaleReasoning(ModelError):
    """The provider no longer accepts a signature, or encrypted reasoning, that it once gave."""
