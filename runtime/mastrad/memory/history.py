"""The earlier turns of a thread, kept short enough for the model."""

import logging
from collections.abc import Sequence

import attrs
import msgspec
import trio

from mastrad.agent.job import Job
from mastrad.agent.withdraw import withdraw
from mastrad.core.events import Summary
from mastrad.core.messages import AnyMessage, Message, Reply, ToolResult
from mastrad.memory.definition import MemorySpec
from mastrad.memory.skills import fit, loaded_in
from mastrad.memory.summary import BYTES_PER_TOKEN, size, summarise
from mastrad.models.base import Model, ModelError
from mastrad.store.threads import Threads, Turn

log = logging.getLogger(__name__)

CONTEXT_WINDOW = 100_000
FULL, KEPT = 0.8, 0.3  # of the window. Far apart, so that the prompt's start seldom changes.
SKILLS = 0.25  # of the window, for loaded skills whose turns have been summarised
POLL = 0.05
EXCERPT = 1000


@attrs.define
class ThreadHistory:
    _job: Job
    _models: Sequence[Model]
    _window: int | None
    """In tokens. `None` for a plain window of messages, which is never summarised."""
    _overhead: int
    _summary: Summary | None
    turns: list[Turn]
    _scale: float = 1.0
    """How many of the provider's tokens there are to one of our estimate's."""

    def messages(self) -> list[AnyMessage]:
        said = [message for turn in self.turns for message in turn.messages]
        if not self._summary:
            return said
        parts = ["A summary of this conversation so far:", self._summary.text]
        if self._summary.skills:
            parts += ["You have loaded these skills, which still apply:", *self._summary.skills]
        return [Message("\n\n".join(parts)), *said]

    def calibrate(self) -> None:
        said = self.messages()
        if self._window and (last := next((m for m in said[::-1] if isinstance(m, Reply)), None)):
            self._scale = max(1.0, last.usage.total_tokens / (self._overhead + size(said)))

    async def make_room(self) -> None:
        if not self._window or not self.turns:
            return
        room = self._window / self._scale
        if self._overhead + size(self.messages()) + self._own_size() > room * FULL:
            try:
                await self._keep(room * KEPT)
            except ModelError as error:  # there may be room yet, and if not the provider will say
                log.warning("the thread was not summarised: %s", error)

    async def shorten(self) -> bool:
        """For when the provider refuses the prompt. False if the past is not what is too long."""
        held = sum(size(turn.messages) for turn in self.turns)
        if not self.turns or held * 10 < self._own_size():
            return self._let_skills_go()
        await self._keep(held / 2)
        return True

    def _let_skills_go(self) -> bool:
        if not (old := self._summary):
            return False
        self._summary = attrs.evolve(old, skills=fit(old.skills, 0))
        return self._summary != old

    def _own_size(self) -> int:
        return size(self._job.progress.messages)

    async def _keep(self, tokens: float) -> None:
        """Keeps the newest whole turns that fit, and folds the rest into the summary."""
        cut = len(self.turns)
        while cut and (tokens := tokens - size(self.turns[cut - 1].messages)) >= 0:
            cut -= 1
        if not self._window:
            del self.turns[:cut]
            return
        while cut:
            summary, count = await summarise(
                self._job, self._models, self._summary, self.turns[:cut], self._window
            )
            earlier = self._summary.skills if self._summary else ()
            room = self._window / self._scale * SKILLS * BYTES_PER_TOKEN
            skills = fit([*earlier, *loaded_in(self.turns[:count])], room)
            self._summary = attrs.evolve(summary, skills=skills)
            self._job.record(self._summary)
            del self.turns[:count]
            cut -= count


async def load_history(
    job: Job, memory: MemorySpec, models: Sequence[Model], preamble: object
) -> ThreadHistory:
    """`preamble` is what else each request holds."""
    run, journal = job.run, job.run.host.journal
    assert run.thread
    threads = Threads(journal)
    while (found := await threads.history(run.thread, run.turn, memory.last_messages)) is None:
        for earlier in await journal.open_turns(run.thread, run.turn):
            if earlier.result.status == "running":  # in another process
                await trio.sleep(POLL)
                break
            await withdraw(journal, earlier)  # the conversation has moved on, so it must not
    summary, turns = found
    windows = (getattr(model, "context_window", CONTEXT_WINDOW) for model in models)
    window = None if memory.last_messages else memory.context_window or min(windows)
    overhead = len(msgspec.json.encode(preamble)) // BYTES_PER_TOKEN + 1 if window else 0
    past = ThreadHistory(
        job, models, window, overhead, summary, [_fit_to_repeat(turn) for turn in turns]
    )
    past.calibrate()
    return past


def _fit_to_repeat(turn: Turn) -> Turn:
    """A turn may have failed because of its last messages, which would fail every later one too."""
    replies = [index for index, message in enumerate(turn.messages) if isinstance(message, Reply)]
    if turn.status != "failed":
        if replies:
            return turn
        # No model has seen this, and an attachment is what one is likeliest to refuse.
        words = [Message(m.text, m.role) for m in turn.messages if isinstance(m, Message)]
        return attrs.evolve(turn, messages=list(words))
    accepted = turn.messages[: replies[-1] + 1] if replies else []
    results = [
        attrs.evolve(message, result=message.text[:EXCERPT], attachments=())
        for message in turn.messages[len(accepted) :]
        if isinstance(message, ToolResult)
    ]
    return attrs.evolve(turn, messages=[*accepted, *results])
