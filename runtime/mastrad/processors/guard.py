"""Guards that trip a run: a policy that a model enforces, and a limit on the size of input."""

from typing import Any

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.core.messages import Message, Part
from mastrad.core.options import positive
from mastrad.core.problems import Location, caller
from mastrad.models.base import ModelChoice, ModelError
from mastrad.models.retry import code_and_status
from mastrad.processors.definition import Judging, Processor, Tripwire

_TASK = (
    "You enforce this policy for an assistant:\n\n{}\n\n"
    "You are given either an `input` to the assistant or an `output` from it. Give a `reason` in "
    "one sentence, and then `allowed`: true if it keeps to the policy, and false if it does not."
)
_SIZE = attrs.validators.and_(attrs.validators.instance_of(int), attrs.validators.ge(0))


@attrs.frozen
class _Verdict:
    reason: str
    allowed: bool


def _in_words(_: object, field: attrs.Attribute[Any], value: object) -> None:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError(f"{field.name} must be text that is not empty")


@attrs.frozen(eq=False, kw_only=True)
class Guard(Judging):
    """Trips on the input, or on a reply, that a model finds against the policy or cannot judge."""

    policy: str = attrs.field(validator=_in_words, kw_only=False)
    model: ModelChoice | None = None
    reason: str = attrs.field(default="That is against this agent's policy.", validator=_in_words)
    """The tripwire's. The judge's own is dropped, since it may quote what it blocked."""
    retry: bool = False
    timeout: float = attrs.field(default=60.0, validator=positive)
    location: Location = attrs.field(factory=caller, init=False, repr=False)

    async def process_input(self, messages: list[Message], judge: Any) -> None:
        await self._enforce(judge, input=[{"role": m.role, "text": m.text} for m in messages])

    async def process_output(self, text: str, judge: Any) -> None:
        if text.strip():
            await self._enforce(judge, output=text)

    async def _enforce(self, judge: Any, **evidence: object) -> None:
        try:
            with trio.fail_after(self.timeout):
                verdict = await judge(_TASK.format(self.policy), evidence, _Verdict)
        except trio.TooSlowError:
            message = f"the judge gave no verdict in {self.timeout:g} s. Raise `timeout`."
            raise MastradError("no_verdict", message) from None
        except ModelError as error:  # a provider may quote the text too
            message = (
                f"the judge could not be asked ({code_and_status(error)}). Check its model and key."
            )
            raise MastradError(error.code, message) from None
        if not verdict.allowed:
            raise Tripwire(self.reason, retry=self.retry)


@attrs.frozen
class LimitInput(Processor):
    """Trips on an input that is larger than this, all of its messages taken together."""

    characters: int = attrs.field(validator=_SIZE)
    attachment_bytes: int = attrs.field(default=0, validator=_SIZE, kw_only=True)

    async def process_input(self, messages: list[Message]) -> None:
        parts = [part for message in messages for part in _parts(message)]
        if (size := sum(len(part.text or "") for part in parts)) > self.characters:
            raise Tripwire(
                f"The input has {size:,} characters, and the limit is {self.characters:,}."
            )
        size = sum(len(each or "") for part in parts for each in (part.data, part.url, part.name))
        if size > self.attachment_bytes:
            raise Tripwire(
                f"The attachments have {size:,} bytes, and the limit is {self.attachment_bytes:,}."
            )


def _parts(message: Message) -> tuple[Part, ...]:
    content = message.content
    return (Part("text", content),) if isinstance(content, str) else content
