"""Working memory: the notes that a model keeps, and the tool with which it changes them."""

import functools
import json
from pathlib import Path
from typing import Any

from mastrad.core.messages import ToolSpec
from mastrad.core.problems import Location
from mastrad.core.schema import Schema
from mastrad.memory.definition import MemorySpec
from mastrad.memory.merge import erase, merge, partial_schema
from mastrad.store.journal import Claim
from mastrad.store.memory import MemoryStore, Notes
from mastrad.tools.definition import Tool, ToolOptions

TOOL = "update_working_memory"
MAX_NOTES = 20_000  # characters
_WHOLE_TEXT = Schema(
    {
        "type": "object",
        "properties": {"notes": {"type": "string", "maxLength": MAX_NOTES}},
        "required": ["notes"],
        "additionalProperties": False,
    }
)
_PATHS = {
    "type": ["array", "null"],
    "items": {"type": "string", "maxLength": 1000},
    "maxItems": 1000,
    "description": 'Fields to erase first. Name a nested one with dots, as in "home.street".',
}
_TOO_LONG = f"working memory holds {MAX_NOTES:,} characters at most. Shorten or erase some fields."


def find_notes(
    store: MemoryStore, memory: MemorySpec, agent: str, resource: str | None, thread: str | None
) -> Notes | None:
    """Finds a run's notes. Runs with no resource may be anyone's, so theirs are their thread's."""
    if resource and memory.working_memory_scope == "resource":
        return store.notes("resource", resource, agent)
    return store.notes("thread", thread, agent) if thread else None


def notes_tool(notes: Notes, claim: Claim, form: str | Schema) -> Tool:
    async def update(**fields: Any) -> str:
        if isinstance(form, str):
            notes.replace(claim, fields["notes"])
            return "Saved."
        paths = fields.pop(_parameters(form)[1], None) or []
        change = functools.partial(_updated, schema, paths, fields)
        if len(_encode(fields)) > 2 * MAX_NOTES or not await notes.update(claim, change):
            raise ValueError(_TOO_LONG)
        return "Saved."

    if isinstance(form, str):
        schema, how = _WHOLE_TEXT, "Pass the whole new text, keeping its layout."
    else:
        schema = _parameters(form)[0]
        how = "A field that is left out or null keeps its value. Objects merge; lists are replaced."
    spec = ToolSpec(TOOL, f"Save what you should remember for later. {how}", schema.schema)
    return Tool(spec, schema, update, ToolOptions(idempotent=True), (), Location(Path(__file__)))


@functools.lru_cache(256)
def _parameters(form: Schema) -> tuple[Schema, str]:
    """Returns the tool's parameters, and the name of the one that erases fields."""
    schema, name = partial_schema(form.schema), "erase"
    while name in schema["properties"]:
        name += "_"
    return Schema(schema | {"properties": schema["properties"] | {name: _PATHS}}), name


def _updated(schema: Schema, paths: list[str], fields: dict[str, Any], text: str) -> str | None:
    """Returns the new notes, or `None` if they would grow past the limit."""
    try:
        old = json.loads(text)
    except ValueError, RecursionError:  # there were none, or they were a template's
        old = {}
    for path in paths:
        erase(old, path)
    new = _encode(merge(old, fields, schema))
    return new if len(new) <= max(MAX_NOTES, len(text)) else None


def _encode(fields: object) -> str:
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
