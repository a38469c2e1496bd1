"""Decides which values are secrets: in the environment, in settings, and in a run's context."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

SHORTEST_SECRET = 8
LONGEST_SECRET = 10_000  # a longer value is masked only as it is, and is not searched for others
MAX_DEPTH = 100

_SECRET_WORD = re.compile(
    r"secret|passw|passphrase|credential|authorization|connection_?string|cookies?$"
    r"|(key|token|(?<![a-z])pass|(?<=[a-z_])pwd(?<!oldpwd))s?(?![a-z])"
)
# These mean a secret whatever the value is like, where SORT_KEY or MAX_TOKENS do not.
_STRONG_NAME = re.compile(r"(secret|pass\w*|pwd|token|credentials?)$", re.IGNORECASE)
_REGION_OR_DATE = re.compile(r"[a-z]{2,12}(-[a-z]+){1,2}-?\d|\d{4}-\d\d-\d\d")
_USER_INFO = re.compile(r"://(?:[^\s/@:]*:(?!\d+[?#])([^\s/]+)|([^\s/@:]{16,}))@")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]{1,64})"?\s*(?:=|:(?=\s*"))\s*(?:"([^"]+)"|'([^']+)'|([^\s"'&;]+))"""
)


def check_variable(name: str | None, key: str = "env") -> None:
    """Refuses a key that was pasted in place of a variable's name, without quoting it."""
    if name is None or (name.isascii() and name in os.environ):
        return
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or looks_random(name):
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


def looks_random(text: str) -> bool:
    """Says whether it has a run of letters and digits that no name, date or UUID would have."""
    for run in re.findall(r"[A-Za-z0-9]{10,}", text):
        capitals = sum(map(str.isupper, run)) / len(run)
        has_both_cases = not (run.isupper() or run.islower())
        if re.search(r"\d[A-Za-z]", run):
            if has_both_cases or len(run) >= 16:
                return True
        elif len(run) >= 20 and has_both_cases and capitals >= 1 / 4:
            return True
    return False


def may_be_key(text: str) -> bool:
    """Returns false only for a word, a sentence, a path, a host or a plain URL."""
    if len(text) < 10 or re.search(r"\s", text) or (text.isalpha() and len(text) < 16):
        return False
    if re.search("[/.@]", text):
        is_mixed = all(re.search(kind, text) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
        return looks_random(text) or (is_mixed and not text.startswith(("/", "~", ".")))
    return True


def holds_secret(text: str) -> bool:
    """Says whether a URL, a connection string, JSON or an argument has a password or key in it."""
    return bool(_USER_INFO.search(text)) or any(secret.certain for secret in _inside("", text))


def in_variable(name: str, value: str) -> Iterator[Secret]:
    """Finds the secrets in one of the daemon's variables, which no sandbox is given."""
    if is_secret_name(name):
        yield from _named(name, value, certain=not _is_words(value))
    elif may_be_key(value):
        yield Secret(value, name, certain=False)
    yield from _inside(name, value)


def in_setting(name: str, value: str | EnvRef, secret: bool = False) -> Iterator[Secret]:
    """Finds the secrets in a setting. `secret` says that it is one, whatever its name."""
    if isinstance(value, EnvRef):
        variable, text = value.env, os.environ.get(value.env, "").strip()
        yield from in_given(variable, text, secret or is_secret_name(name))
        return
    if secret or is_secret_name(name):
        yield from _named(name, value)
    yield from _inside(name, value)


def in_given(name: str, value: str, secret: bool = False) -> Iterator[Secret]:
    """Finds the secrets in a variable that is passed on to a sandbox, a server or a provider."""
    if secret or is_secret_name(name):
        yield from _named(name, value)
    elif len(value) >= SHORTEST_SECRET and not _is_path(value):
        yield Secret(value, name, may_be_key(value) and not _REGION_OR_DATE.fullmatch(value))
    yield from _inside(name, value)


def in_context(
    value: Any, name: str = "context", secret: bool = False, depth: int = 0
) -> Iterator[Secret]:
    """Yields every value of a run's context, at any depth, but for short words."""
    if depth > MAX_DEPTH:  # a tool may have put a cycle there
        return
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        if len(text := str(value)) > LONGEST_SECRET:
            yield Secret(text, name, certain=False)
            return
        if secret:
            yield from _named(name, text)
        elif not (text.isalpha() and len(text) < SHORTEST_SECRET):
            yield Secret(text := _without_scheme(text), name, _is_token(text))
        yield from _inside(name, text)
    elif isinstance(value, Mapping):
        for key, item in list(value.items()):
            key = str(key)[:100]
            # A key may be a token too, so only a plain name serves as a label.
            label = key if re.fullmatch(r"[A-Za-z_-]{1,32}", key) else name
            yield from in_context(item, label, secret or is_secret_name(key), depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from in_context(item, name, secret, depth + 1)


def _named(name: str, value: str, certain: bool = True) -> Iterator[Secret]:
    """Yields the value of a name that is like a secret's, unless it is plainly none."""
    value = _without_scheme(value)
    is_short = len(value) < (SHORTEST_SECRET if value.isalpha() or value.isdigit() else 6)
    if is_secret_name(name) and not _STRONG_NAME.search(name):
        if is_short:  # such as OLLAMA_API_KEY=ollama, or MAX_TOKENS=4096
            return
        certain = certain and not _is_words(value)
    yield Secret(value, name, certain and not is_short and not _is_path(value))


def _inside(label: str, text: str) -> Iterator[Secret]:
    if "://" in text:
        for password, token in _USER_INFO.findall(text):
            for secret in _named("password", password or token, not _is_words(password)):
                yield attrs.evolve(secret, label=label)
    if "=" in text or '"' in text:
        for name, *values in _ASSIGNMENT.findall(text):
            if is_secret_name(name := f"_{name}"):
                for secret in _named(name, value := "".join(values), not _is_words(value)):
                    yield attrs.evolve(secret, label=label)


def _without_scheme(value: str) -> str:
    return (
        re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip()) if " " in value else value.strip()
    )


def _is_token(text: str) -> bool:
    return " " not in text and looks_random(text)


def _is_words(text: str) -> bool:
    """Returns true for `postgres` and `created_at`, which output may well have by chance."""
    return bool(re.fullmatch(r"[A-Za-z_]{1,15}", text))


def _is_path(text: str) -> bool:
    return text.startswith("/") and not looks_random(text)
