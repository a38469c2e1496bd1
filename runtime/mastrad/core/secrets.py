"""Reads secrets from the environment, and removes them from text."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

import attrs

_SECRET_WORD = re.compile(
    r"secret|passw|passphrase|credential|authorization|connection_?string"
    r"|(key|token|(?<![a-z])pass)s?(?![a-z])"
)
SHORTEST_SECRET = 8


@attrs.frozen
class EnvRef:
    """A setting written as `{env = "NAME"}`."""

    env: str
    prefix: str = ""

    def read(self, *, verbatim: bool = False) -> str | None:
        """Returns `None` if the variable is unset. Unless `verbatim`, a blank one is unset too."""
        value = os.environ.get(self.env)
        if not verbatim:
            value = (value or "").strip() or None
        return value and self.prefix + value


@functools.lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """Returns true for `apiKey` and `DB_PASS`, but not for `KEYBOARD`."""
    return bool(_SECRET_WORD.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def scrub(text: str, labels: Mapping[str, str], *, whole_words_under: int = 0) -> str:
    """Replaces each secret in `labels` by its label: the longest first, as it may hold another."""
    for secret in sorted(labels, key=len, reverse=True):
        if len(secret) < whole_words_under:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", labels[secret], text)
        else:
            text = text.replace(secret, labels[secret])
    return text


def redact(text: str, values: Mapping[str, Any] = os.environ) -> str:
    """Replaces by `[name]` each of `values` that is named like a secret, or is an `EnvRef`."""
    return scrub(text, _find_secrets(values))


def _find_secrets(values: Mapping[str, Any]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, value in values.items():
        secret = ""
        if isinstance(value, str):
            secret = value if is_secret_name(name) else ""
        elif isinstance(value, Mapping):
            labels = _find_secrets(value) | labels
        elif isinstance(value, EnvRef) and not os.environ.get(value.env, "/").startswith("/"):
            name, secret = value.env, os.environ[value.env]  # a path is no secret
        if len(secret := secret.strip().removeprefix("Bearer ")) >= SHORTEST_SECRET:
            labels.setdefault(secret, f"[{name}]")
    return labels
