"""Reads mastra.toml and .env."""

import functools
import io
import os
import re
import tomllib
from collections.abc import Callable
from typing import Any

import attrs
from attrs.validators import ge, le, min_len, optional

from mastrad.core.convert import Invalid, parse
from mastrad.core.home import SETTINGS, Home
from mastrad.core.options import positive
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.models.catalog import LOCAL, Catalog, UnknownModel
from mastrad.models.providers import Provider
from mastrad.project.text import read_text
from mastrad.tools.mcp.definition import ServerSettings
from mastrad.workspace.definition import EditorSettings, WorkspaceSpec

ENV = ".env"


@attrs.frozen
class DaemonSettings:
    max_runs: int = attrs.field(default=5000, validator=positive)
    max_queued: int = attrs.field(default=5000, validator=ge(0))
    drain_timeout: float = attrs.field(default=30.0, validator=ge(0))
    import_timeout: float = attrs.field(default=10.0, validator=positive)
    retention_days: float = attrs.field(default=30.0, validator=ge(0))


def _each_matches(pattern: str, form: str) -> Callable[[object, Any, tuple[str, ...]], None]:
    def check(_: object, field: attrs.Attribute[Any], values: tuple[str, ...]) -> None:
        if not all(re.fullmatch(pattern, value) for value in values):
            raise ValueError(f"write each of {field.name} in lower case, as {form}")

    return check


_hosts = _each_matches(r"[a-z0-9_.-]+", '"agents.example.com", with no port')
_origins = _each_matches(r"[a-z-]+://[][a-z0-9_.:-]+", '"http://localhost:3000"')


@attrs.frozen
class HttpSettings:
    enabled: bool = True
    host: str = attrs.field(default="127.0.0.1", validator=min_len(1))
    port: int | None = attrs.field(default=None, validator=optional([ge(0), le(65535)]))
    allowed_hosts: tuple[str, ...] = attrs.field(default=(), validator=_hosts)
    allowed_origins: tuple[str, ...] = attrs.field(default=(), validator=_origins)


_DEFAULT_HTTP = HttpSettings()


@attrs.frozen
class Settings:
    daemon: DaemonSettings = attrs.Factory(DaemonSettings)
    http: HttpSettings | None = None
    models: dict[str, tuple[str, ...]] = attrs.Factory(dict)
    providers: dict[str, Provider] = attrs.Factory(dict)
    editor: EditorSettings = attrs.Factory(EditorSettings)
    workspaces: dict[str, WorkspaceSpec] = attrs.Factory(dict)
    mcp: dict[str, ServerSettings] = attrs.Factory(dict)

    @property
    def http_or_default(self) -> HttpSettings:
        return self.http or _DEFAULT_HTTP

    @property
    def http_address(self) -> tuple[bool, str, int | None] | None:
        return (self.http.enabled, self.http.host, self.http.port) if self.http else None

    @property
    def modules(self) -> list[str]:
        """The modules of the providers that `[editor]` names."""
        return [name.partition(":")[0] for name in self.editor.sandboxes + self.editor.filesystems]


def load_settings(home: Home, problems: Problems) -> Settings | None:
    """Returns `None` if mastra.toml cannot be used."""
    path = home.root / SETTINGS
    with problems.collect():
        try:
            settings = parse(Settings, tomllib.loads(read_text(path) if path.exists() else ""))
        except tomllib.TOMLDecodeError as error:
            location = Location(path, error.lineno)
            problems.error(location, f"not TOML: {error}", fix="Correct the syntax.")
        except Invalid as invalid:
            invalid.report(functools.partial(locate, home), problems)
        else:
            for provider in settings.providers.values():
                provider.register_secrets()
            for server in settings.mcp.values():
                server.register_secrets()
            _check_names(settings, home, problems)
            return settings
    return None


def _check_names(settings: Settings, home: Home, problems: Problems) -> None:
    for name in settings.providers:
        if "/" in name or name == LOCAL:
            message = f"{name!r} cannot name a provider"
            fix = f"Choose a name with no `/`, other than {LOCAL!r}, which is the embedded model."
            problems.error(locate(home, ("providers", name)), message, fix=fix)
    try:
        without_aliases = Catalog.of(settings.providers, {})
    except ValueError as error:
        raise ConfigError(locate(home), f"OPENAI_BASE_URL: {error}", fix="Correct it.") from None
    for alias, entries in settings.models.items():
        try:
            for entry in entries or [""]:
                without_aliases.check(entry)
        except UnknownModel as error:
            problems.error(locate(home, ("models", alias)), error.fault, fix=error.fix)


def locate(home: Home, keys: tuple[str, ...] = ()) -> Location:
    """Finds a key's line in mastra.toml by searching, as tomllib keeps no positions."""
    start, path = None, home.root / SETTINGS
    text = read_text(path) if path.exists() else ""
    for key in keys:
        pattern = re.compile(rf"^[^#\n]*?(?<![\w-])({re.escape(key)})[\"']?\s*[=.\]]", re.M)
        if found := pattern.search(text, text.rfind("\n", 0, start or 0) + 1):
            start = found.start(1)
    return Location(path, None if start is None else text.count("\n", 0, start) + 1)


def load_env(home: Home, problems: Problems) -> None:
    """Adds the variables of .env to the environment, whose own values win."""
    with problems.collect():
        try:
            for name, value in env_values(home).items():
                os.environ.setdefault(name, value)
        except UnicodeEncodeError:
            message = "the locale's encoding cannot hold one of these values"
            raise ConfigError(Location(home.root / ENV), message, fix="Set PYTHONUTF8=1.") from None


def env_values(home: Home) -> dict[str, str]:
    """Returns the variables of .env. Refuses a line that dotenv would pass over."""
    if not (path := home.root / ENV).is_file():
        return {}
    import dotenv.main  # here, so that a project with no .env never loads it
    import dotenv.parser

    text = read_text(path)
    for binding in dotenv.parser.parse_stream(io.StringIO(text)):
        if binding.error:
            location = Location(path, binding.original.line)
            raise ConfigError(location, "cannot read this line", fix="Write it as NAME=value.")
    values = dotenv.main.DotEnv(None, io.StringIO(text), override=False).dict()
    return {name: value for name, value in values.items() if value is not None}
