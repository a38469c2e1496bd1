"""Runs a command for its output, which it scrubs, and bounds that and what a model is shown."""

import codecs
import collections
from typing import Annotated

import attrs
import msgspec

from mastrad.core.scrubber import output_scrubber, scrubbing
from mastrad.core.secrets import in_given
from mastrad.workspace.providers import TIMED_OUT, CommandResult, EnvVars, OnOutput, Sandbox

MAX_OUTPUT = 2**19  # characters kept of each stream
MAX_RESULT = 16_000  # characters that a model is shown at once: about 4,000 tokens

Positive = Annotated[int, msgspec.Meta(ge=1)]


@attrs.frozen
class Command:
    text: str
    timeout: float
    cwd: str | None = None
    env: EnvVars = attrs.field(factory=dict, repr=False)
    on_output: OnOutput = lambda text: None

    async def run(self, sandbox: Sandbox | None) -> CommandResult:
        """Runs it, and checks, scrubs and bounds what the provider streams and returns."""
        assert sandbox
        with scrubbing(secret for pair in self.env.items() for secret in in_given(*pair)):
            scrubber = output_scrubber()
            stream = scrubber.stream()

            def emit(text: str) -> None:
                if text:
                    self.on_output(text)

            result = await sandbox.execute(
                self.text,
                timeout=self.timeout,
                cwd=self.cwd,
                env=self.env,
                on_output=lambda text: emit(stream.feed(text)),
            )
        emit(stream.flush())
        match result:
            case CommandResult(stdout=str(stdout), stderr=str(stderr)):
                code = None if result.timed_out else result.exit_code
                limit = MAX_OUTPUT + 100  # room for the provider's own notice
                return command_result(
                    code, *(clip(scrubber.mask(t), limit) for t in (stdout, stderr))
                )
        raise TypeError("`execute` must return a CommandResult whose output is text")


def command_result(code: int | None, stdout: str, stderr: str) -> CommandResult:
    """Makes the result of a command that exited with `code`, or with `None` timed out."""
    exit_code = TIMED_OUT if code is None else code
    return CommandResult(exit_code=exit_code, stdout=stdout, stderr=stderr, timed_out=code is None)


def status_line(result: CommandResult, timeout: float) -> str:
    late = f"Timed out after {timeout:g} s. " if result.timed_out else ""
    return f"{late}Exit code: {result.exit_code}"


class Capture:
    """Keeps the head and the tail of a text, and counts what falls between."""

    def __init__(self, limit: int = MAX_OUTPUT) -> None:
        self._head: list[str] = []
        self._tail: collections.deque[str] = collections.deque()
        self._head_room, self._tail_limit = limit // 4, limit - limit // 4
        self._tail_size = self._dropped = 0

    def add(self, text: str) -> None:
        if head := text[: self._head_room]:
            self._head.append(head)
            self._head_room -= len(head)
        if rest := text[len(head) :]:
            self._tail.append(rest)
            self._tail_size += len(rest)
            while self._tail_size - len(self._tail[0]) >= self._tail_limit:
                size = len(self._tail.popleft())
                self._tail_size -= size
                self._dropped += size

    def text(self, advice: str = "") -> str:
        extra = max(0, self._tail_size - self._tail_limit)
        dropped = self._dropped + extra
        gap = f"\n[{dropped} characters were dropped{advice}]\n" if dropped else ""
        return "".join(self._head) + gap + "".join(self._tail)[extra:]


class CommandStream:
    """A command's stdout or stderr, for the built-in providers.

    It is scrubbed before it is cut, or mixed with the other, since either could divide a secret.
    """

    def __init__(self, on_output: OnOutput = lambda text: None) -> None:
        self._on_output, self._capture = on_output, Capture()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._scrubber = output_scrubber().stream()

    def add_bytes(self, data: bytes) -> None:
        """Empty `data` marks the end."""
        self.add(self._decoder.decode(data, final=not data))

    def add(self, text: str) -> None:
        self._pass_on(self._scrubber.feed(text))

    def finish(self) -> str:
        """Passes on what was held back, and returns the head and the tail of the whole."""
        self._pass_on(self._scrubber.flush())
        return self._capture.text()

    def _pass_on(self, text: str) -> None:
        if text:
            self._on_output(text)
            self._capture.add(text)


def clip(text: str, limit: int, advice: str = "") -> str:
    if len(text) <= limit:
        return text
    capture = Capture(limit)
    capture.add(text)
    return capture.text(advice)
