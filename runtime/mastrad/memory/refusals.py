"""Gets a reply from a provider that refuses a request because of what the thread held earlier.

Providers seldom say which part they refuse, so it is found by asking again without some parts.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Sequence

import attrs

from mastrad.core.events import Retry, SideRequest
from mastrad.core.messages import AnyMessage, Call, Message, Reply, ToolResult
from mastrad.job.job import Job
from mastrad.memory.attachments import attachments_of, without
from mastrad.memory.history import ThreadHistory
from mastrad.models.base import Emit, ModelError, Recovery, discard_event

log = logging.getLogger(__name__)

Send = Callable[[Sequence[AnyMessage] | None, Emit], Awaitable[Reply]]
"""Asks the model with these messages, or with the job's usual ones."""

MAX_PROBES = 32  # requests that narrow down one refusal

_NOTE = "[This was left out, since the model's provider refused it.]"
_NEUTRAL = Message("Reply with OK.")
_OF_ATTACHMENT = re.compile(
    r"HTTP 413|image|\bpdf\b|multimodal|\bvision\b|mime.?type", re.IGNORECASE
)
_OUTAGE = re.compile(r"HTTP 5(?!00)")  # some servers answer a bad image with 500
_OF_TEXT = re.compile(
    r"HTTP (403|422|451)|content|\bmessages\b|\binput\b|prompt|polic(y|ies)|filter|safety|flagged"
    r"|moderat|blocked|prohibited|inappropriate|sensitive|guardrail|invalid argument"
    r"|tool.(use|call|result)|function.?(call|response)",
    re.IGNORECASE,
)


@attrs.frozen
class _Suspect:
    index: int
    """Of its message, in the history."""
    attachment: int | None = None
    """`None` stands for the whole message."""


async def ask(job: Job, history: ThreadHistory, send: Send, emit: Emit, model: str) -> Reply:
    """Asks the model. If the history is refused, asks with less of it, or without the cause."""
    await history.make_room()
    while True:
        try:
            return await _ask_once(job, history, send, emit, model)
        except ModelError as error:
            if error.recovery is not Recovery.SHORTEN:
                raise
            if await _Search(job, history, send).is_own_fault() or not await history.shorten():
                raise
            await emit(Retry(model, 0, error.message))


async def _ask_once(job: Job, history: ThreadHistory, send: Send, emit: Emit, model: str) -> Reply:
    try:
        reply = await send(None, emit)
    except ModelError as error:
        if _is_refusal(error):
            retry = Retry(model, 0, error.message)
            if answer := await _Search(job, history, send).recover(retry, emit):
                return answer
        raise
    if _is_blocked(reply):
        retry = Retry(model, 0, "The provider's content filter blocked the prompt.")
        if answer := await _Search(job, history, send).recover(retry, emit):
            job.record(SideRequest(reply.model, reply.usage, reply.cost))
            return answer
    return reply


def _is_refusal(error: ModelError) -> bool:
    """Says whether the request's content could be the cause."""
    if error.recovery is Recovery.NONE or "HTTP 403" in error.message:
        return True
    reason = error.message.rpartition("\n")[2].partition(": ")[2]  # without the model's name
    return "HTTP 429" not in reason and bool(_OF_ATTACHMENT.search(reason))


def _is_blocked(reply: Reply) -> bool:
    """Some filters refuse a prompt with an empty reply, and no error."""
    return reply.finish == "refusal" and not reply.text


class _Search:
    def __init__(self, job: Job, history: ThreadHistory, send: Send) -> None:
        self._job, self._history, self._send = job, history, send
        self._earlier, self._own = history.messages(), job.progress.messages
        self._own_attachments = any(map(attachments_of, self._own))
        self._probes = 0
        self._untested: set[_Suspect] = set()

    async def is_own_fault(self) -> bool:
        """Tries a turn that is too long by itself, before a summary costs the thread its files."""
        if not self._earlier:
            return True
        if not (self._own_attachments or any(map(attachments_of, self._earlier))):
            return False
        try:
            return not await self._accepts(self._own)
        except ModelError as error:
            if error.recovery is not Recovery.SHORTEN:
                raise
            return True

    async def recover(self, retry: Retry, emit: Emit) -> Reply | None:
        """Returns a reply to the request less what is refused; `None` if that is not earlier."""
        newest_first = range(len(self._earlier))[::-1]
        attachments = [
            _Suspect(index, position)
            for index in newest_first
            for position in range(len(attachments_of(self._earlier[index])))
        ]
        may_be_text = self._earlier and _OF_TEXT.search(retry.reason)
        # A refusal that is not repeated was the provider's fault, and must cost the thread nothing.
        if (attachments or may_be_text) and (reply := await self._ask(None, retry, emit)):
            return reply
        if attachments and (reply := await self._ask_without_some(attachments, retry, emit)):
            return reply
        if may_be_text:
            everything = [*map(_Suspect, newest_first), *attachments]
            return await self._ask_without_some(everything, retry, emit)
        return None

    async def _ask_without_some(
        self, suspects: list[_Suspect], retry: Retry, emit: Emit
    ) -> Reply | None:
        lasting, only_attachments = True, suspects[0].attachment is not None
        if len(suspects) > 1 or self._own_attachments or not only_attachments:
            if not await self._accepts(self._without(suspects)):
                return None
            lasting = not await self._accepts([*self._earlier, _NEUTRAL])
            # If the history is accepted by itself, it can only be too much beside new attachments.
            if not (lasting or (only_attachments and self._own_attachments)):
                return None
        refused = await self._bisect(suspects, [])
        if not (reply := await self._ask(self._without(refused), retry, emit)):
            return None
        log.warning("run %s left out part of its thread, which was refused", self._job.run.id)
        if lasting and not _OUTAGE.search(retry.reason):
            proven = [suspect for suspect in refused if suspect not in self._untested]
            whole = {suspect.index for suspect in proven if suspect.attachment is None}
            self._history.store(self._replacements(proven), whole)
        self._history.replace(self._replacements(refused))
        return reply

    async def _ask(
        self, messages: Sequence[AnyMessage] | None, retry: Retry, emit: Emit
    ) -> Reply | None:
        """Starts the step over, for the user to see. Returns `None` if it is refused."""
        await emit(retry)
        reply = await self._try(messages, emit)
        if reply and _is_blocked(reply):
            self._job.record(SideRequest(reply.model, reply.usage, reply.cost))
            return None
        return reply

    async def _bisect(self, suspects: list[_Suspect], absent: list[_Suspect]) -> list[_Suspect]:
        """Finds the suspects to leave out of a request that lacks `absent`.

        That request is known to be refused with all of the suspects, and accepted with none.
        """
        if len(suspects) == 1:
            return suspects
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        if not (refused := await self._refused_among(first, [*absent, *second])):
            return await self._bisect(second, absent)
        return refused + await self._refused_among(second, [*absent, *refused])

    async def _refused_among(
        self, suspects: list[_Suspect], absent: list[_Suspect]
    ) -> list[_Suspect]:
        if self._probes >= MAX_PROBES or self._job.over_budget:  # the next turn goes on from here
            self._untested.update(suspects)
            return suspects
        self._probes += 1
        if await self._accepts(self._without(absent)):
            return []
        return await self._bisect(suspects, absent)

    async def _accepts(self, messages: Sequence[AnyMessage]) -> bool:
        if not (reply := await self._try(messages, discard_event)):
            return False
        self._job.record(SideRequest(reply.model, reply.usage, reply.cost))
        return not _is_blocked(reply)

    async def _try(self, messages: Sequence[AnyMessage] | None, emit: Emit) -> Reply | None:
        """Sends a request. Returns `None` for a refusal, and raises any other error."""
        try:
            return await self._send(messages, emit)
        except ModelError as error:
            if not _is_refusal(error):
                raise
            return None

    def _without(self, suspects: Collection[_Suspect]) -> list[AnyMessage]:
        changed = self._replacements(suspects)
        return [*(changed.get(i, message) for i, message in enumerate(self._earlier)), *self._own]

    def _replacements(self, suspects: Collection[_Suspect]) -> dict[int, AnyMessage]:
        chosen: dict[int, set[int | None]] = {}
        for suspect in suspects:
            chosen.setdefault(suspect.index, set()).add(suspect.attachment)
        return {index: _replacement(self._earlier[index], each) for index, each in chosen.items()}


def _replacement(message: AnyMessage, positions: Collection[int | None]) -> AnyMessage:
    if None not in positions:
        parts = (part for at, part in enumerate(attachments_of(message)) if at in positions)
        return without(message, parts, "the model's provider refused it")
    match message:
        case Message():
            return Message(_NOTE, message.role)
        case Reply():
            calls = tuple(Call(call.id, call.tool, "{}") for call in message.calls)
            return Reply(message.model, _NOTE, calls=calls)
        case ToolResult():
            return attrs.evolve(message, result=_NOTE, attachments=())
