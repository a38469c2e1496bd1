"""Stands between us and a provider's code, which may hang, raise, or repeat a secret."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from mastrad.core.errors import MastradError, describe, leaves
from mastrad.core.secrets import scrub
from mastrad.workspace import config
from mastrad.workspace.providers import SandboxGone

T = TypeVar("T")


class Refusal(MastradError):
    """A plain "no" to one request, from a sandbox in good health."""


@attrs.define
class Guard:
    subject: str
    secrets: list[str] = attrs.field(factory=list, repr=False)

    async def call(self, doing: str, seconds: float, work: Callable[[], Awaitable[T]]) -> T:
        try:
            with trio.move_on_after(seconds):
                return await work()
            cause = f"no answer within {seconds:g} s."
        except (Exception, SystemExit) as error:
            cause = self.scrub(describe(error))
            if all(isinstance(leaf, SandboxGone) for leaf in leaves(error)):
                raise SandboxGone(cause) from None
            if isinstance(error, Refusal):
                raise
        raise MastradError("sandbox_failed", f"{self.subject} failed to {doing}: {cause}")

    def scrub(self, text: str) -> str:
        return scrub(text, dict.fromkeys(self.secrets, config.MASK))
