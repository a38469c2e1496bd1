"""The actor that scores answers in the background.

A score that is due is stored as pending, with its job's ending, and ends as a row of `scores`.
"""

import collections
import contextlib
import hashlib
import logging
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.actors.supervisor import ChildSpec, contained
from mastrad.core.context import RunContext, enter_run, owner_of
from mastrad.core.convert import converter, load
from mastrad.core.errors import describe, outline
from mastrad.core.results import RunResult
from mastrad.core.scrubber import output_scrubber
from mastrad.job.job import Job
from mastrad.job.progress import Progress
from mastrad.models.catalog import Models
from mastrad.scorers.run import ScoredAnswer, ScorerSpec, Verdict, run_scorer
from mastrad.store.scores import PendingScore, Score
from mastrad.store.store import Store
from mastrad.tools.threads import ThreadPool
from mastrad.workspace.catalog import Binding
from mastrad.workspace.service import Workspaces

log = logging.getLogger(__name__)

WORKERS = 32
MAX_WAITING = 10_000
MAX_TRIES = 4
MAX_TEXT = 2000  # characters of a reason or an error


class ScoredAgent(Protocol):
    @property
    def scorers(self) -> Sequence[ScorerSpec]: ...
    @property
    def workspace(self) -> Binding | None: ...


@attrs.frozen
class _Due:
    scorer: ScorerSpec
    answer: ScoredAnswer
    job: str
    answered: trio.Event | None = None
    """Set once the caller has the answer."""

    @property
    def owner(self) -> Hashable:
        context = self.answer.context
        return owner_of(context.resource, context.thread, context.run_id)


class Scoring:
    def __init__(self, store: Store, models: Models, workspaces: Workspaces, deps: Any) -> None:
        self._store, self._models, self._workspaces, self._deps = store, models, workspaces, deps
        self._threads = ThreadPool()  # not an agent's, whose tools must not wait for a scorer
        self._send, self._waiting = trio.open_memory_channel[_Due](math.inf)
        self._places, self._workers = FairLimiter(MAX_WAITING + WORKERS), FairLimiter(WORKERS)
        self._unscored = collections.Counter[str]()
        self._scored = trio.lowlevel.ParkingLot()
        self._kept: dict[str, list[ScoredAnswer]] = {}

    def actor(self) -> ChildSpec:
        return ChildSpec(
            "scorers", self._serve, report=lambda: {"unscored": self._unscored.total()}
        )

    def submit(self, scorers: Sequence[ScorerSpec], job: Job, result: RunResult) -> None:
        """Queues the scoring of a job's answer. What finds no room is stored as an error."""
        if result.status != "completed" or result.finish_reason == "tripwire":
            return
        run = job.run
        answer = ScoredAnswer(job.path, job.progress.messages, result, job.context())
        if not job.parent and run.id in self._kept:
            self._kept[run.id].append(answer)
            return
        # The same for every scorer, so that equal samples hold the same runs.
        draw = int.from_bytes(hashlib.sha256(run.id.encode()).digest()[:4]) / 2**32
        for scorer in scorers:
            if draw >= scorer.definition.sample or scorer.needs_expected:
                continue
            if not self._places.has_room(job.run.owner):
                waiting = self._places.borrowed - self._workers.borrowed
                full = f"it was not scored, since {waiting} others wait. Lower `sample`."
                self._save(scorer.key, answer, full, None)
                continue
            body = {"result": converter.unstructure(attrs.evolve(result, text=""))}
            if "ctx" in scorer.parameters:  # else the context goes when the run ends
                body |= {"context": run.context, "temporary": run.temporary_workspace}
                body["operator"] = run.operator_workspace
            pending = PendingScore(run.id, job.id, scorer.key, job.spec.address, body)
            self._store.scores.add_pending(run.journal, pending)
            self._queue(_Due(scorer, answer, job.id, job.finished))

    async def adopt(self, agents: Mapping[str, ScoredAgent]) -> None:
        """Queues the scores that dead processes left pending. `agents` is by address."""
        while adopted := await self._store.scores.adopt(set(agents), WORKERS):
            for pending in adopted:
                with contained(f"a score of run {pending.run_id}"):
                    await self._restore(agents[pending.address], pending)
            for pending in adopted:
                await self.drain(pending.run_id)

    @contextlib.contextmanager
    def keeping(self, run_id: str) -> Iterator[list[ScoredAnswer]]:
        """Collects that run's answer in a list, in place of scoring it in the background."""
        self._kept[run_id] = []
        try:
            yield self._kept[run_id]
        finally:
            del self._kept[run_id]

    async def score_now(self, scorers: Sequence[ScorerSpec], answer: ScoredAnswer) -> list[Score]:
        """Scores with each of `scorers`, whatever its `sample`."""
        found = {}

        async def score(scorer: ScorerSpec) -> None:
            enter_run(answer.context.run_id, None, answer.context.context)
            found[scorer.key] = await self._score(scorer, answer, None)

        async with trio.open_nursery() as nursery:
            for scorer in scorers:
                nursery.start_soon(score, scorer)
        return [found[scorer.key] for scorer in scorers]

    async def drain(self, run_id: str | None = None) -> None:
        """Waits until that run's scores, or else all, have been given."""
        while self._unscored[run_id] if run_id else self._unscored:
            await self._scored.park()

    def _queue(self, due: _Due) -> None:
        self._places.take(due.owner)
        self._send.send_nowait(due)
        self._unscored[due.answer.result.run_id] += 1

    async def _restore(self, agent: ScoredAgent, pending: PendingScore) -> None:
        """Rebuilds an answer from the journal, and queues it."""
        run_id, body = pending.run_id, pending.body
        run = await self._store.runs.get(run_id)
        own = [each for each in await self._store.runs.entries(run_id) if each.job == pending.job]
        if not (run and own):  # it has been deleted
            return
        progress = Progress.of(each.entry for each in own)
        text = progress.reply.text if progress.reply else ""
        result = attrs.evolve(load(RunResult, body["result"]), text=text)
        whose: dict[str, Any] = {"run_id": run_id, "resource": run.resource, "thread": run.thread}
        context = RunContext(**whose, context=body.get("context", {}), deps=self._deps)
        answer = ScoredAnswer(own[0].agent, progress.messages, result, context)
        scorer = next((each for each in agent.scorers if each.key == pending.scorer), None)
        if not scorer or pending.tries > MAX_TRIES:
            why = f"{MAX_TRIES} processes ended meanwhile" if scorer else "the scorer is gone"
            self._save(pending.scorer, answer, f"it was not scored, since {why}.", pending.job)
            return
        if agent.workspace and "context" in body:
            temporary, operator = body["temporary"], body.get("operator", True)
            context.workspace = await self._workspaces.open(
                agent.workspace, **whose, temporary=temporary, operator=operator
            )
        self._queue(_Due(scorer, answer, pending.job))

    async def _serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            task_status.started()
            async for due in self._waiting:
                nursery.start_soon(self._work, due)

    async def _work(self, due: _Due) -> None:
        run_id = due.answer.result.run_id
        enter_run(run_id, due.owner, due.answer.context.context)
        try:
            if due.answered is not None:
                await due.answered.wait()
            async with self._workers.hold(due.owner):
                with contained(f"a score of run {run_id}"):
                    await self._score(due.scorer, due.answer, due.job)
        finally:
            self._places.release(due.owner)
            self._unscored[run_id] -= 1
            if not self._unscored[run_id]:
                del self._unscored[run_id]
                self._scored.unpark_all()

    async def _score(self, scorer: ScorerSpec, answer: ScoredAnswer, job: str | None) -> Score:
        outcome: Verdict | str
        try:
            outcome = await run_scorer(scorer, answer, self._models, self._threads)
        except Exception as error:
            outcome = describe(error)
            log.warning("scorer %r of %s failed: %s", scorer.key, answer.path, outline(error))
        return self._save(scorer.key, answer, outcome, job)

    def _save(
        self, scorer: str, answer: ScoredAnswer, outcome: Verdict | str, job: str | None
    ) -> Score:
        text = outcome if isinstance(outcome, str) else outcome.reason
        text = output_scrubber().mask(text)[:MAX_TEXT]
        text = text.encode(errors="replace").decode()
        whose = answer.result.run_id, answer.path, scorer
        if isinstance(outcome, str):
            score = Score(*whose, error=text)
        else:
            score = Score(*whose, outcome.score, text or None)
        self._store.scores.add(score, job)
        if answer.context.context:  # which the pending score may have held
            self._store.database.wipe_log_soon()
        return score
