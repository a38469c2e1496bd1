"""Working memory: notes that the model reads at each turn, and updates through a tool."""

import functools
from typing import Any

import msgspec

from mastrad.agent.spec import AgentSpec
from mastrad.core.messages import ToolSpec
from mastrad.core.schema import Schema
from mastrad.store.database import Database
from mastrad.store.notes import Notes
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


def find_notes(
    database: Database, agent: AgentSpec, resource: str | None, thread: str | None
) -> Notes | None:
    """Runs with no resource may be anyone's, so they share no notes beyond their thread."""
    if not agent.memory or agent.memory.working_memory is None:
        return None
    if resource and agent.memory.working_memory_scope == "resource":
        return Notes(database, "resource", resource, agent.address)
    return Notes(database, "thread", thread, agent.address) if thread else None


async def show_notes(notes: Notes, form: str | Schema) -> str:
    text = await notes.read() or (form if isinstance(form, str) else "{}")
    return f"Your working memory, which you keep up to date with {TOOL}:\n{text}"


def notes_tool(notes: Notes, form: str | Schema, agent: AgentSpec) -> Tool:
    async def update(**fields: Any) -> str:
        if isinstance(form, str):
            notes.replace(fields["notes"])
            return "Saved."
        json = msgspec.json.encode(fields).decode()
        if len(json) > MAX_NOTES:
            raise ValueError(f"working memory takes {MAX_NOTES} characters at most")
        notes.merge(json)
        return "Saved."

    if isinstance(form, str):
        shape, how = _WHOLE_TEXT, "Pass the whole new text, keeping its layout."
    else:
        shape, how = _any_part_of(form), "Pass only the fields that change."
    spec = ToolSpec(TOOL, f"Save what you should remember for later. {how}", shape.schema)
    return Tool(spec, shape, update, ToolOptions(idempotent=True), (), agent.definition.location)


@functools.lru_cache(256)
def _any_part_of(form: Schema) -> Schema:
    return Schema({key: value for key, value in form.schema.items() if key != "required"})
