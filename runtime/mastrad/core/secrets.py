"""Decides which values are secrets: in the environment, in settings, and in a run's context."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

SHORTEST_SECRET = 8

_SECRET_WORD = re.compile(
    r"secret|passw|passphrase|credential|authorization|connection_?string|cookie"
    r"|(key|token|(?<![a-z])pass|(?<=[a-z_])pwd(?<!oldpwd))s?(?![a-z])"
)
_USER_INFO = re.compile(r"://(?:[^\s/@:]*:([^\s/]+)|([^\s/@:]{16,}))@")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{1,64})"?\s*(?:=|:\s*(?="))\s*["']?([^\s"'&;]+)""")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")


def check_variable(name: str | None, key: str = "env") -> None:
    """Refuses a key that was pasted in place of a variable's name, without quoting it."""
    if name is None or (name.isascii() and name in os.environ):
        return
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or _has_random_run(name):
        raise ValueError(f"{key} takes the name of an environment variable, not the key")


@attrs.frozen
class EnvRef:
    """A setting written as `{env = "NAME"}`."""

    env: str = attrs.field(validator=lambda _, __, name: check_variable(name))
    prefix: str = ""

    def read(self, *, verbatim: bool = False) -> str | None:
        """Returns `None` if the variable is unset. Unless `verbatim`, a blank one is unset too."""
        value = os.environ.get(self.env)
        if not verbatim:
            value = (value or "").strip() or None
        return value and self.prefix + value


@attrs.frozen
class Secret:
    text: str = attrs.field(repr=False)
    label: str
    """What is shown in its place."""
    certain: bool = True
    """If not, it may be ordinary data, so it is masked in errors but left in output."""


@functools.lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """Returns true for `apiKey` and `DB_PASS`, but not for `KEYBOARD`."""
    return bool(_SECRET_WORD.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def looks_like_key(text: str) -> bool:
    """Tells a key from a word, a sentence, a path, a host or a plain URL."""
    if len(text) < 10 or re.search(r"\s", text) or (text.isalpha() and len(text) < 16):
        return False
    if re.search("[/.@]", text):
        is_mixed = all(re.search(kind, text) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
        return _has_random_run(text) or (is_mixed and not text.startswith(("/", "~", ".")))
    return True


def embedded(text: str) -> Iterator[str]:
    """Yields the passwords and keys inside a URL, a connection string, JSON or an argument."""
    for password, token in _USER_INFO.findall(text):
        yield password or token
    for name, value in _ASSIGNMENT.findall(text):
        if is_secret_name(f"_{name}") and not (value.isdigit() and len(value) < SHORTEST_SECRET):
            yield value


def in_variable(name: str, value: str) -> Iterator[Secret]:
    """Finds the secrets in one of the daemon's variables."""
    if is_secret_name(name):
        yield from _named(name, value, certain=not value.isalpha() or looks_like_key(value))
    elif looks_like_key(value):
        yield Secret(value, name, certain=False)
    yield from _inside(name, value)


def in_setting(name: str, value: str | EnvRef, secret: bool = False) -> Iterator[Secret]:
    """Finds the secrets in a setting. `secret` says that it is one, whatever its name."""
    secret = secret or is_secret_name(name)
    if isinstance(value, EnvRef):
        name, value = value.env, os.environ.get(value.env, "").strip()
        secret = secret or is_secret_name(name) or looks_like_key(value)
        if not secret and len(value) >= SHORTEST_SECRET and not value.startswith("/"):
            yield Secret(value, name, certain=False)
    if secret:
        yield from _named(name, value)
    yield from _inside(name, value)


def in_context(value: Any, name: str = "context", secret: bool = False) -> Iterator[Secret]:
    """Yields every value of a run's context, at any depth."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            # A key may be a token too, so only a plain name serves as a label.
            label = key if re.fullmatch(r"[A-Za-z_-]{1,32}", key) else name
            yield from in_context(item, label, secret or is_secret_name(key[:100]))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from in_context(item, name, secret)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        text = _without_scheme(str(value))
        yield Secret(text, name, _is_distinct(text) if secret else looks_like_key(text))
        yield from _inside(name, text)


def _named(name: str, value: str, certain: bool = True) -> Iterator[Secret]:
    value = _without_scheme(value)
    is_plain = value.isalpha() or value.isdigit()
    # Such as OLLAMA_API_KEY=ollama, or MAX_TOKENS=4096.
    if not (len(value) < SHORTEST_SECRET and is_plain and "pass" not in name.lower()):
        yield Secret(value, name, certain and _is_distinct(value))


def _inside(name: str, value: str) -> Iterator[Secret]:
    for text in embedded(value):
        yield Secret(
            text, name, looks_like_key(text) or (_is_distinct(text) and not text.isalpha())
        )


def _without_scheme(value: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())


def _is_distinct(text: str) -> bool:
    """Says whether it is unlikely to be in a command's output by chance."""
    is_plain = text.isalpha() or text.isdigit()
    return len(text) >= (SHORTEST_SECRET if is_plain else 6)


def _has_random_run(text: str) -> bool:
    return any(not (run.isalpha() and _has_few_capitals(run)) for run in _LONG_RUN.findall(text))


def _has_few_capitals(word: str) -> bool:
    return word.isupper() or sum(map(str.isupper, word)) < len(word) / 4
