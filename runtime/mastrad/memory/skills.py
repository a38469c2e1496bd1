"""Carries loaded skills past a summary word for word, since the gist of a procedure is no use."""

from collections.abc import Iterable, Sequence

from mastrad.core.messages import ToolResult
from mastrad.skills.definition import LOAD
from mastrad.store.threads import Turn

_LET_GO = f"[Left out for lack of room. Load it again with `{LOAD}` if you need it.]"


def loaded_in(turns: Iterable[Turn]) -> list[str]:
    return [
        message.text
        for turn in turns
        for message in turn.messages
        if isinstance(message, ToolResult) and message.tool == LOAD and not message.is_error
    ]


def fit(skills: Sequence[str], room: float) -> tuple[str, ...]:
    """Each skill once. Of those that were loaded longest ago, only the title may be left."""
    kept: dict[str, str] = {}
    for text in reversed(skills):
        if (title := text.partition("\n")[0]) not in kept:
            fits = (length := len(text.encode())) <= room
            kept[title] = text if fits else f"{title[:300]}\n{_LET_GO}"
            room -= length * fits
    return tuple(reversed(kept.values()))
