"""`[mcp.<name>]` in mastra.toml, and which of a server's tools an agent may use."""

import itertools
import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from mastrad.core import scrubber
from mastrad.core.convert import Invalid, converter, parse, text_or
from mastrad.core.errors import MastradError, require_extra, suggest
from mastrad.core.options import positive
from mastrad.core.problems import Location, Problems
from mastrad.core.secrets import EnvRef

_FLAG = re.compile(r"--?[\w-]+")
_PLACEHOLDER = re.compile(r"\$\{.+\}|^(Bearer )?\$[A-Z_]+$")


@attrs.frozen
class ServerSettings:
    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str | None = None
    env: dict[str, str | EnvRef] = attrs.field(factory=dict, repr=False)
    url: str | EnvRef | None = attrs.field(default=None, repr=False)
    headers: dict[str, str | EnvRef] = attrs.field(factory=dict, repr=False)
    timeout: float = attrs.field(default=60.0, validator=positive)
    start_timeout: float = attrs.field(default=30.0, validator=positive)

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server has either a `command` or a `url`")
        for key in ("headers",) if self.command else ("args", "cwd", "env"):
            if getattr(self, key):
                raise ValueError(f"`{key}` does not go with `{'url' if self.url else 'command'}`")
        if "=" in (self.command or ""):
            fix = "put variables in `env`, and words in `args`"
            raise ValueError(f"`command` cannot hold `=`: {fix}")
        if isinstance(self.url, str) and not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("`url` must start with http:// or https://")
        for key, value in self.values.items():
            if isinstance(value, str) and _PLACEHOLDER.search(value):
                raise ValueError(f'no variable is expanded in {key}: write {{ env = "NAME" }}')

    @property
    def values(self) -> dict[str, str | EnvRef]:
        """The settings that may hold a secret."""
        return {**self.env, **self.headers, "url": self.url or ""}

    def register_secrets(self) -> None:
        for name, value in self.values.items():
            scrubber.register(name, value)
        for flag, value in itertools.pairwise(["", *self.args]):
            scrubber.register(flag.lstrip("-") if _FLAG.fullmatch(flag) else "argument", value)


@attrs.frozen
class Grant:
    """The tools that an agent may use, by the server's names for them. `*` matches any text."""

    tools: tuple[str, ...] | None = None
    require_approval: bool | tuple[str, ...] = False


def require_sdk() -> None:
    require_extra("mcp", "mcp", "an agent with `mcp`")


def check_grants(
    given: Any, servers: Collection[str] | None, location: Location, problems: Problems
) -> dict[str, Grant]:
    """Checks an agent's `mcp` setting. `servers` is `None` while mastra.toml cannot be read."""
    if not given:
        return {}
    try:
        if not isinstance(given, Mapping):
            given = {name: {} for name in parse(tuple[str, ...], given)}
        grants = parse(dict[str, Grant], given)
    except Invalid as invalid:
        fix = 'Write it as ["server"] or {"server": {"tools": [...], "require_approval": [...]}}.'
        problems.error(location, f"mcp: {invalid.message.rstrip('.')}", fix=fix)
        return {}
    try:
        require_sdk()
    except MastradError as error:  # as with a missing key, the other agents can still run
        cause, _, fix = error.message.partition(". ")
        problems.warn(location, cause, fix=fix)
    for name in grants:
        if servers is not None and name not in servers:
            problems.error(location, f"mastra.toml has no [mcp.{name}]", fix=suggest(name, servers))
    return grants


text_or(EnvRef)
converter.register_structure_hook_func(
    lambda cls: cls == bool | tuple[str, ...],
    lambda value, _: value if type(value) is bool else converter.structure(value, tuple[str, ...]),
)
