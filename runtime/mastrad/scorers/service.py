"""The actor that scores answers in the background. Each scoring that is due ends as a row."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator
from typing import Any

import attrs
import trio

from mastrad.actors.supervisor import ChildSpec
from mastrad.agent.job import Job
from mastrad.agent.run import Host
from mastrad.core.context import current_run_id
from mastrad.core.errors import describe
from mastrad.core.secrets import redact
from mastrad.scorers.checks import CheckedScorer
from mastrad.scorers.run import Mark, ScoredAnswer, mark
from mastrad.store.scores import Score, Scores
from mastrad.tools.invoke import ThreadPool

log = logging.getLogger(__name__)

WORKERS = 32
MAX_WAITING = 10_000
MAX_TEXT = 2000  # characters of a reason or an error

_STOPPED = "it was not scored, since the process stopped first."

_Due = tuple[CheckedScorer, ScoredAnswer, trio.Event]


class Scoring:
    def __init__(self, host: Host) -> None:
        self._scores, self._models = Scores(host.journal.database), host.models
        self._threads = ThreadPool()  # not an agent's, whose tools must not wait for a scorer
        self._post, self._waiting = trio.open_memory_channel[_Due](MAX_WAITING)
        self._unscored = 0
        self._idle = trio.lowlevel.ParkingLot()
        self._kept: dict[str, list[ScoredAnswer]] = {}

    def actor(self) -> ChildSpec:
        return ChildSpec("scorers", self._serve, report=lambda: {"unscored": self._unscored})

    def submit(self, job: Job) -> None:
        """Takes a job that has ended. It never waits: what finds no room is stored as an error."""
        if job.result.status != "completed" or job.result.finish_reason == "tripwire":
            return
        answer = ScoredAnswer.of(job)
        if not job.parent and job.run.id in self._kept:
            self._kept[job.run.id].append(answer)
            return
        lot = _lot(job.run.id)
        for scorer in job.agent.scorers:
            if lot < scorer.definition.sample and not scorer.needs_expected:
                try:
                    self._post.send_nowait((scorer, answer, done := trio.Event()))
                    job.run.scorings.append(done)
                    self._unscored += 1
                except trio.WouldBlock:
                    full = f"it was not scored, since {MAX_WAITING} others wait. Lower `sample`."
                    self._store(scorer, answer, full)

    @contextlib.contextmanager
    def keeping(self, run_id: str) -> Iterator[list[ScoredAnswer]]:
        """That run's answer goes into this list, and is not scored in the background."""
        self._kept[run_id] = []
        try:
            yield self._kept[run_id]
        finally:
            del self._kept[run_id]

    async def score_now(self, answer: ScoredAnswer, expected: Any) -> list[Score]:
        """With every scorer, whatever its `sample`."""
        answer, found = attrs.evolve(answer, expected=expected), {}

        async def score(scorer: CheckedScorer) -> None:
            found[scorer.key] = await self._score(scorer, answer)

        async with trio.open_nursery() as nursery:
            for scorer in answer.agent.scorers:
                nursery.start_soon(score, scorer)
        return [found[scorer.key] for scorer in answer.agent.scorers]

    async def drain(self) -> None:
        while self._unscored:
            await self._idle.park()

    async def _serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        try:
            async with trio.open_nursery() as workers:
                for _ in range(WORKERS):
                    workers.start_soon(self._work)
                task_status.started()
        finally:
            for _ in range(self._waiting.statistics().current_buffer_used):
                scorer, answer, done = self._waiting.receive_nowait()
                self._store(scorer, answer, _STOPPED)
                self._settle(done)

    async def _work(self) -> None:
        async for scorer, answer, done in self._waiting:
            current_run_id.set(answer.result.run_id)
            try:
                if error := (await self._score(scorer, answer)).error:
                    log.warning("scorer %r of %s failed: %s", scorer.key, answer.path, error)
            finally:
                self._settle(done)

    def _settle(self, done: trio.Event) -> None:
        done.set()
        self._unscored -= 1
        if not self._unscored:
            self._idle.unpark_all()

    async def _score(self, scorer: CheckedScorer, answer: ScoredAnswer) -> Score:
        outcome: Mark | str = _STOPPED
        try:
            outcome = await mark(scorer, answer, self._models, self._threads)
        except Exception as error:
            outcome = describe(error)
        finally:
            score = self._store(scorer, answer, outcome)
        return score

    def _store(self, scorer: CheckedScorer, answer: ScoredAnswer, outcome: Mark | str) -> Score:
        text = outcome if isinstance(outcome, str) else outcome.reason
        text = redact(redact(text), answer.context.context)[:MAX_TEXT]
        text = text.encode(errors="replace").decode()
        whose = answer.result.run_id, answer.path, scorer.key
        if isinstance(outcome, str):
            score = Score(*whose, error=text)
        else:
            score = Score(*whose, outcome.score, text or None)
        self._scores.add(score)
        return score


def _lot(run_id: str) -> float:
    """From 0 up to 1, and the same for every scorer, so that equal samples hold the same runs."""
    return int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:4]) / 2**32
