"""Reads a project's .env. A project with none never imports dotenv."""

import io
from pathlib import Path

from mastrad.core.home import Home
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.project.text import read_text

ENV = ".env"


def load_env(home: Home, problems: Problems) -> None:
    """Adds to the environment, which wins."""
    if not (path := home.root / ENV).is_file():
        return
    import dotenv

    with problems.collect():
        try:
            dotenv.load_dotenv(stream=_open(path))
        except UnicodeEncodeError:
            message = "the locale's encoding cannot hold one of these values"
            raise ConfigError(Location(path), message, fix="Set PYTHONUTF8=1.") from None


def env_values(home: Home) -> dict[str, str]:
    """The file's own, with those that the environment hides."""
    if not (path := home.root / ENV).is_file():
        return {}
    import dotenv

    values = dotenv.dotenv_values(stream=_open(path))
    return {name: value for name, value in values.items() if value}


def _open(path: Path) -> io.StringIO:
    """Refuses a line that dotenv would pass over."""
    from dotenv.parser import parse_stream

    text = read_text(path)
    for binding in parse_stream(io.StringIO(text)):
        if binding.error:
            location = Location(path, binding.original.line)
            raise ConfigError(location, "cannot read this line", fix="Write it as NAME=value.")
    return io.StringIO(text)
