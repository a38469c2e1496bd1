"""Reads one of a project's text files, which is UTF-8 with or without a BOM."""

from pathlib import Path

from mastrad.core.problems import ConfigError, Location

MAX_TEXT = 4 * 2**20


def read_text(path: Path, limit: int = MAX_TEXT) -> str:
    try:
        if path.stat().st_size > limit:
            message = f"the file is larger than {limit >> 20} MiB"
            raise ConfigError(Location(path), message, fix="Shorten it.")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        location = Location(path, error.object.count(b"\n", 0, error.start) + 1)
        raise ConfigError(location, "the file is not UTF-8", fix="Save it as UTF-8.") from None
    except OSError as error:
        message = f"cannot read the file: {error.strerror}"
        raise ConfigError(Location(path), message, fix="Check its permissions.") from None
    if "\0" in text:
        raise ConfigError(Location(path), "the file is not UTF-8 text", fix="Save it as UTF-8.")
    return text
