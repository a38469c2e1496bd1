"""Journals a workflow's steps. A step is a tool call whose id says where and what it is.

A run resumes by calling its function again: each step that has a result gives it at once. Steps are
numbered within their branch, so concurrent branches find theirs whatever order they run in.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import attrs
import trio

from mastrad.core.errors import MastradError, leaves
from mastrad.core.events import HiddenResult, ResumeValue, ToolCall
from mastrad.core.messages import ToolResult
from mastrad.job.job import Job
from mastrad.workflow.values import Fingerprint

MAX_STEPS = 200_000
WITHHELD = "[withheld]"


class StepFailed(MastradError):
    """A step's error. It is the same on a resume, so a workflow may catch it and go on."""

    def __init__(self, step: str, cause: str) -> None:
        super().__init__("step_failed", f"step {step!r} failed: {cause}")
        self.step, self.cause = step, cause


class Halt(BaseException):
    """Unwinds a branch that cannot go on. Catching it gains nothing: the branch stays halted."""


@attrs.define
class Branch:
    prefix: str
    key: str
    """As `prefix`, but counting from the start of each try, so that a retry has the same."""
    count_before_try: int = 0
    """How many steps its earlier tries took."""
    count: int = 0
    busy: bool = False
    halted: bool = False


Work = Callable[[ToolCall], Awaitable[ToolResult | None]]
"""Gives `None` if the step must wait."""

_branch = contextvars.ContextVar[Branch]("branch")


class Steps:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.fault: MastradError | None = None
        """What fails the run, whatever the workflow's code catches."""
        earlier = job.run.earlier.get(job.id, ())
        self._begun = {_position(e.call_id): e for e in earlier if isinstance(e, ToolCall)}
        self._hidden = {e.call_id: e.value for e in earlier if isinstance(e, ResumeValue)}
        self._by_exact = {_fingerprint(call).exact: call for call in self._begun.values()}
        self._unmatched: dict[str, ToolCall] = {}
        """The earlier steps whose places were taken by calls that only resemble them."""
        self._succeeded = set[str]()
        """The positions at or under which a step has succeeded."""
        job.progress.steps = len(self._begun)
        for position in list(self._begun):  # a map has no entry, but its items do
            if parent := position.rpartition(".")[0]:
                self._begun.setdefault(parent, _map_call(parent))
        for entry in earlier:
            if isinstance(entry, ToolResult) and not entry.is_error:
                self._note_success(_position(entry.call_id))

    @contextlib.contextmanager
    def branch(self, position: str) -> Iterator[Branch]:
        branch = Branch("", "")
        if position:
            parent = _branch.get()
            number, dot, item = position.removeprefix(parent.prefix).partition(".")
            key = f"{parent.key}{int(number) - parent.count_before_try}{dot}{item}."
            branch = Branch(f"{position}.", key)
        token = _branch.set(branch)
        try:
            yield branch
        finally:
            _branch.reset(token)

    @contextlib.contextmanager
    def next_position(self) -> Iterator[str]:
        """Halts the current branch if the block raises `Halt`."""
        branch = _branch.get()
        if branch.busy:
            message = "two steps began at once, in no fixed order. Use ctx.map or ctx.parallel."
            self.fault = self.fault or MastradError("workflow_misuse", message)
        if branch.halted or self.fault:
            raise Halt
        branch.count, branch.busy = branch.count + 1, True
        try:
            yield f"{branch.prefix}{branch.count}"
        except Halt:
            branch.halted = True
            raise
        except BaseException as error:
            if any(isinstance(leaf, trio.Cancelled) for leaf in leaves(error)):
                # If the run lives on, a resume would not know that this step was given up.
                message = "a step was cancelled from outside. Use `timeout=` on the innermost step."
                self.fault = self.fault or MastradError("workflow_misuse", message)
            raise
        finally:
            branch.busy = False

    async def take(
        self, position: str, name: str, fingerprint: Fingerprint, work: Work, args: Any
    ) -> Any:
        """Returns the step's result: from the journal, or else from `work`."""
        await trio.lowlevel.checkpoint()
        job = self._job
        if position not in self._begun:
            await job.run.pace(job.run.owner)
        if call := self._begun.get(position):
            self._check_same(call, name, fingerprint)
        elif fingerprint.exact in self._unmatched:
            self._changed(self._unmatched[fingerprint.exact], f"has moved to step {position}")
        elif job.progress.steps >= MAX_STEPS:
            message = f"a run may take {MAX_STEPS:,} steps. Do more in each, or split the work."
            self.fault = MastradError("too_many_steps", message)
        elif not self.fault:
            job.progress.steps += 1
            job.record(call := ToolCall(f"{job.id}:{position}~{fingerprint}", name, args))
        if self.fault or not call:
            raise Halt

        if not isinstance(result := job.progress.calls[call.call_id], ToolResult):
            with self.branch(position) as inner:
                done = await work(call)
            if not done or inner.halted or self.fault:
                raise Halt
            self._record(position, result := done)
            await job.run.journal.commit()  # only now is the step finished
            await job.run.events.wait_writable()
        value = result.result
        if value == WITHHELD:
            value = self._hidden.get(call.call_id, value)
        if result.is_error:
            raise StepFailed(name, value)
        return value

    def next_key(self) -> str:
        """Names the point before the current branch's next step, the same way on every try."""
        branch = _branch.get()
        return f"{branch.key}{branch.count - branch.count_before_try + 1}"

    def was_cut_short(self, position: str) -> bool:
        """Says whether a step with no result began before this resume, and took none of its own."""
        return position in self._begun and f"{position}.1" not in self._begun

    def begin_map(self, position: str) -> None:
        if (begun := self._begun.get(position, call := _map_call(position))) != call:
            self._changed(begun, "is now a map")
            raise Halt

    def start_over(self) -> bool:
        """Begins another try of the current branch, unless that would repeat a finished step."""
        branch = _branch.get()
        branch.count_before_try = branch.count
        taken = (f"{branch.prefix}{n + 1}" for n in range(branch.count))
        return not (branch.halted or self.fault) and self._succeeded.isdisjoint(taken)

    def has_begun(self, position: str) -> bool:
        return position in self._begun

    def has_failed(self, position: str) -> bool:
        begun = self._begun.get(position)
        last = begun and self._job.progress.calls.get(begun.call_id)
        return isinstance(last, ToolResult) and last.is_error

    def check_end(self, branch: Branch) -> None:
        if begun := self._begun.get(f"{branch.prefix}{branch.count + 1}"):
            self._changed(begun, "is no longer reached")

    def _check_same(self, begun: ToolCall, name: str, now: Fingerprint) -> None:
        """Allows a closed-over time to differ, unless it was another step's."""
        earlier = _fingerprint(begun)
        if name != begun.tool:
            self._changed(begun, f"is now `{name}`")
        elif now.exact != earlier.exact:
            if now.exact in self._by_exact or not now.resembles(earlier):
                self._changed(begun, "is now called with other arguments")
            self._unmatched[earlier.exact] = begun

    def _record(self, position: str, result: ToolResult) -> None:
        if self._job.hooks_of("process_tool_result"):  # an agent's above, which cannot screen this
            self._job.record(HiddenResult(result.call_id, result.result))
            result = attrs.evolve(result, result=WITHHELD)
        self._job.record(result)
        if not result.is_error:
            self._note_success(position)

    def _note_success(self, position: str) -> None:
        self._succeeded.update(itertools.accumulate(position.split("."), "{}.{}".format))

    def _changed(self, begun: ToolCall, what: str) -> None:
        self.fault = self.fault or MastradError(
            "workflow_changed",
            f"step {_position(begun.call_id)} of this run was `{begun.tool}`, and {what}. Either "
            "the code has changed since the run began, or it reads the time, chance or the outside "
            "world outside a step. Start a new run.",
        )


def _map_call(position: str) -> ToolCall:
    return ToolCall(f":{position}~", "map", {})


def _fingerprint(call: ToolCall) -> Fingerprint:
    return Fingerprint.parse(call.call_id.rpartition("~")[2])


def _position(call_id: str) -> str:
    return call_id.rpartition(":")[2].partition("~")[0]
