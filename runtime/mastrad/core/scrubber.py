"""Masks every secret that this process holds, in error text and in commands' output.

It knows the environment's, those of the settings that were registered, and those of the current
task, such as its run's context.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import attrs

from mastrad.core.secrets import (
    LONGEST_SECRET,
    SHORTEST_SECRET,
    EnvRef,
    Secret,
    in_context,
    in_setting,
    in_variable,
)

SHORTEST_MASKED = 4
MANY = 200  # secrets; above this, one pass over the text first rules most of them out
COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

type Source = Callable[[], Sequence[Secret]]
type Span = tuple[int, int, str]

task_secrets: ContextVar[tuple[Source, ...]] = ContextVar("task_secrets", default=())
_settings: dict[tuple[str, str | EnvRef, bool], str] = {}  # to its label, if it has its own
_PLAIN = re.compile(r"[A-Za-z0-9_.-]*")
_URL_PASSWORD = re.compile(r"(://[^\s/@:]{0,256}:)(?!\d+[?#])[^\s/\[]{1,256}@")


def register(name: str, value: str | EnvRef, *, secret: bool = False, label: str = "") -> None:
    """Masks the secrets in a setting from now on, even once a reload has replaced it."""
    _settings[name, value, secret] = label


def context_secrets(context: Mapping[str, Any]) -> Source:
    """Searches a context once there is some text to scrub, and again if a tool has changed it."""
    search = functools.lru_cache(1)(lambda _: _respell(in_context(context)))
    return lambda: search(repr(context))


@contextlib.contextmanager
def scrubbing(secrets: Iterable[Secret]) -> Iterator[None]:
    """Masks these too, within the block."""
    found = _respell(secrets)
    token = task_secrets.set((*task_secrets.get(), lambda: found))
    try:
        yield
    finally:
        task_secrets.reset(token)


def scrub(text: str) -> str:
    """Masks all that may be a secret, and the password of any URL. It is for errors and logs."""
    return _URL_PASSWORD.sub(r"\1[password]@", Scrubber.of(_known()).mask(text))


def output_scrubber(*, with_context: bool = True) -> Scrubber:
    """Returns a scrubber for data, which masks only what is a secret for certain."""
    secrets = _known() if with_context else _process_secrets()
    return Scrubber.of(secret for secret in secrets if secret.certain)


@attrs.frozen
class Scrubber:
    _labels: dict[str, str] = attrs.field(repr=False)

    @classmethod
    def of(cls, secrets: Iterable[Secret]) -> Scrubber:
        return cls({secret.text: f"[{secret.label}]" for secret in secrets})

    def mask(self, text: str) -> str:
        return _replace(*self.find(text))

    def find(self, text: str) -> tuple[str, list[Span]]:
        """Returns the text and its secrets' places. It loses its colours if they divide one."""
        spans = self._find(text)
        if "\x1b" in text and len(more := self._find(plain := COLOURS.sub("", text))) > len(spans):
            return plain, more
        return text, spans

    def _find(self, text: str) -> list[Span]:
        """Lists the secrets' places in order. A short one counts only as a whole word."""
        secrets: Iterable[str] = self._labels
        if len(self._labels) > MANY:
            starts = {text[n : n + SHORTEST_MASKED] for n in range(len(text))}
            secrets = [each for each in secrets if each[:SHORTEST_MASKED] in starts]
        spans = []
        for secret in secrets:
            end = 0
            while (start := text.find(secret, end)) >= 0:
                end = start + len(secret)
                around = text[max(start - 1, 0) : start] + text[end : end + 1]
                if len(secret) >= SHORTEST_SECRET or not re.search(r"\w", around, re.ASCII):
                    spans.append((start, end, self._labels[secret]))
        return sorted(spans, key=lambda span: (span[0], -span[1]))

    def stream(self) -> StreamScrubber:
        secrets = [secret for secret in self._labels if "\n" not in secret]  # its lines are there
        starts = {secret[:length] for secret in secrets for length in (1, 2)}
        breaks = "\n" if any(" " in secret for secret in secrets) else "\n "
        return StreamScrubber(self, starts, breaks, max(map(len, secrets), default=0))


@attrs.define
class StreamScrubber:
    """Masks a text that comes in pieces, holding back an end that may be the start of a secret.

    It goes by a secret's first two characters alone. If it compared more, a command could guess a
    key one character at a time, by seeing what is held back.
    """

    _scrubber: Scrubber
    _starts: set[str] = attrs.field(repr=False)
    _breaks: str
    """The characters that are in no secret."""
    _longest: int
    _held: str = attrs.field(default="", repr=False)

    def feed(self, piece: str) -> str:
        text, spans = self._scrubber.find(self._held + piece)
        first = max(len(text) - self._longest, *(text.rfind(each) + 1 for each in self._breaks))
        begins = (n for n in range(first, len(text)) if text[n : n + 2] in self._starts)
        cut = next(begins, len(text))
        for start, end, _ in reversed(spans):
            cut = start if start < cut < end else cut
        self._held = text[cut:]
        return _replace(text[:cut], [span for span in spans if span[1] <= cut])

    def flush(self) -> str:
        held, self._held = self._held, ""
        return self._scrubber.mask(held)


def _replace(text: str, spans: Iterable[Span]) -> str:
    pieces, done = list[str](), 0
    for start, end, label in spans:
        if end > done:  # else it lies inside a longer one
            pieces += text[done:start], label
            done = end
    return "".join([*pieces, text[done:]])


def _known() -> list[Secret]:
    return [*(secret for source in task_secrets.get() for secret in source()), *_process_secrets()]


def _process_secrets() -> Sequence[Secret]:
    return _find_process_secrets(tuple(os.environ.items()), len(_settings))


@functools.lru_cache(1)
def _find_process_secrets(variables: tuple[tuple[str, str], ...], count: int) -> Sequence[Secret]:
    found = [
        attrs.evolve(secret, label=label or secret.label)
        for setting, label in list(_settings.items())[:count]
        for secret in in_setting(*setting)
    ]
    found += [secret for pair in variables for secret in in_variable(*pair)]
    return _respell(sorted(found, key=lambda secret: secret.certain))  # the last label wins


def _respell(secrets: Iterable[Secret]) -> list[Secret]:
    """Adds the forms that each takes in a `repr`, in JSON and in a URL, and each of its lines."""
    from urllib.parse import quote, quote_plus, unquote

    found = []
    for secret in secrets:
        text = secret.text
        found.append(secret)
        if len(text) <= LONGEST_SECRET and not _PLAIN.fullmatch(text):
            data = text.encode(errors="replace")
            forms = {repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1], unquote(text)}
            forms |= {quote(data), quote(data, safe=""), quote_plus(data)}
            forms |= {line.strip() for line in text.split("\n") if len(line.strip()) >= 16}
            found += [attrs.evolve(secret, text=form) for form in forms - {text}]
    return [secret for secret in found if len(secret.text) >= SHORTEST_MASKED]
