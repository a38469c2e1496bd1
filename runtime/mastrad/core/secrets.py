"""Removes secrets from text."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

_SECRET_WORD = re.compile(
    r"secret|passw|passphrase|credential|authorization|connection_?string"
    r"|(key|token|(?<![a-z])pass)s?(?![a-z])"
)
SHORTEST_SECRET = 8


@functools.lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """True of `apiKey` and `DB_PASS`, but not of `KEYBOARD`."""
    return bool(_SECRET_WORD.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def redact(text: str, values: Mapping[str, Any] = os.environ) -> str:
    """`text` without any of `values` that is named like a secret."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            text = redact(text, value)
        elif isinstance(value, str) and is_secret_name(name):
            secret = value.strip().removeprefix("Bearer ")
            text = text.replace(secret, f"[{name}]") if len(secret) >= SHORTEST_SECRET else text
    return text
