"""Reads mastra.toml."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

import attrs

from mastrad.core.convert import Invalid, parse
from mastrad.core.home import SETTINGS, Home
from mastrad.core.options import positive
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.models.catalog import LOCAL, Catalog, UnknownModel
from mastrad.models.providers import Provider
from mastrad.project.text import read_text
from mastrad.tools.mcp.definition import ServerSettings
from mastrad.workspace.definition import EditorSettings, WorkspaceSpec


@attrs.frozen
class DaemonSettings:
    max_runs: int = attrs.field(default=5000, validator=positive)
    max_queued: int = attrs.field(default=5000, validator=attrs.validators.ge(0))
    drain_timeout: float = attrs.field(default=30.0, validator=attrs.validators.ge(0))
    import_timeout: float = attrs.field(default=10.0, validator=positive)
    retention_days: float = attrs.field(default=30.0, validator=attrs.validators.ge(0))


def _each_matches(pattern: str, form: str) -> Callable[[object, Any, tuple[str, ...]], None]:
    def check(_: object, field: attrs.Attribute[Any], values: tuple[str, ...]) -> None:
        if not all(re.fullmatch(pattern, value) for value in values):
            raise ValueError(f"write each of {field.name} in lower case, as {form}")

    return check


@attrs.frozen
class HttpSettings:
    enabled: bool = True
    host: str = attrs.field(default="127.0.0.1", validator=attrs.validators.min_len(1))
    port: int | None = attrs.field(
        default=None,
        validator=attrs.validators.optional([attrs.validators.ge(0), attrs.validators.le(65535)]),
    )
    allowed_hosts: tuple[str, ...] = attrs.field(
        default=(), validator=_each_matches(r"[a-z0-9_.-]+", '"agents.example.com", with no port')
    )
    allowed_origins: tuple[str, ...] = attrs.field(
        default=(),
        validator=_each_matches(r"[a-z-]+://[][a-z0-9_.:-]+", '"http://localhost:3000"'),
    )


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

    def catalog(self) -> Catalog:
        return Catalog.of(self.providers, self.models)


def load_settings(home: Home, problems: Problems) -> Settings | None:
    """Returns `None` if mastra.toml cannot be used."""
    path = home.root / SETTINGS
    with problems.collect():
        try:
            settings = parse(Settings, tomllib.loads(read_text(path) if path.exists() else ""))
        except tomllib.TOMLDecodeError as error:
            line = re.search(r"at line (\d+)", str(error))
            location = Location(path, int(line[1]) if line else None)
            problems.error(location, f"not TOML: {error}", fix="Correct the syntax.")
        except Invalid as invalid:
            invalid.report(locator(home), problems)
        else:
            _check_names(settings, locator(home), problems)
            return settings
    return None


def _check_names(
    settings: Settings, locate: Callable[[tuple[str, ...]], Location], problems: Problems
) -> None:
    for name in settings.providers:
        if "/" in name or name == LOCAL:
            message = f"{name!r} cannot name a provider"
            fix = f"Choose a name with no `/`, other than {LOCAL!r}, which is the embedded model."
            problems.error(locate(("providers", name)), message, fix=fix)
    try:
        without_aliases = Catalog.of(settings.providers, {})
    except ValueError as error:
        raise ConfigError(locate(()), f"OPENAI_BASE_URL: {error}", fix="Correct it.") from None
    for alias, entries in settings.models.items():
        try:
            for entry in entries or [""]:
                without_aliases.check(entry)
        except UnknownModel as error:
            problems.error(locate(("models", alias)), error.fault, fix=error.fix)


def locator(home: Home) -> Callable[[tuple[str, ...]], Location]:
    """Makes a function that finds a key's line by searching, as tomllib keeps no positions."""

    def locate(keys: tuple[str, ...]) -> Location:
        start, path = None, home.root / SETTINGS
        text = read_text(path) if path.exists() else ""
        for key in keys:
            pattern = re.compile(rf"^[^#\n]*?(?<![\w-])({re.escape(key)})[\"']?\s*[=.\]]", re.M)
            if found := pattern.search(text, text.rfind("\n", 0, start or 0) + 1):
                start = found.start(1)
        return Location(path, None if start is None else text.count("\n", 0, start) + 1)

    return locate
