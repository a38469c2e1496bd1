"""Reads a project's .env. A project with none never imports dotenv."""

import io
import os

from mastrad.core.home import Home
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.project.text import read_text

ENV = ".env"


def load_env(home: Home, problems: Problems) -> None:
    """Adds the file's variables to the environment, whose own values win."""
    with problems.collect():
        try:
            for name, value in env_values(home).items():
                os.environ.setdefault(name, value)
        except UnicodeEncodeError:
            message = "the locale's encoding cannot hold one of these values"
            raise ConfigError(Location(home.root / ENV), message, fix="Set PYTHONUTF8=1.") from None


def env_values(home: Home) -> dict[str, str]:
    """Returns the file's variables. Refuses a line that dotenv would pass over."""
    if not (path := home.root / ENV).is_file():
        return {}
    import dotenv.main
    import dotenv.parser

    text = read_text(path)
    for binding in dotenv.parser.parse_stream(io.StringIO(text)):
        if binding.error:
            location = Location(path, binding.original.line)
            raise ConfigError(location, "cannot read this line", fix="Write it as NAME=value.")
    values = dotenv.main.DotEnv(None, io.StringIO(text), override=False).dict()
    return {name: value for name, value in values.items() if value is not None}
