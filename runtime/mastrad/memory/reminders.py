"""Puts working memory and recalled passages into one message.

They change from turn to turn, so the message stands after the history, whose start then stays the
same for the provider's cache. It holds users' words, so it is not a system message.
"""

from mastrad.core.messages import Message
from mastrad.job.job import Job
from mastrad.memory.definition import MemorySpec
from mastrad.memory.history import ThreadHistory
from mastrad.memory.working import TOOL, find_notes, notes_tool
from mastrad.models.catalog import Catalog
from mastrad.store.memory import MemoryStore
from mastrad.tools.definition import Tool


async def remind(
    store: MemoryStore,
    job: Job,
    memory: MemorySpec,
    catalog: Catalog,
    history: ThreadHistory | None,
) -> tuple[list[Message], dict[str, Tool]]:
    """Returns the message, unless there is a `history` to add it to, and the notes' tool."""
    run, form, parts, tools = job.run, memory.working_memory, [], {}
    thread = None if job.parent else run.thread
    if form is not None and (
        notes := find_notes(store, memory, job.spec.address, run.resource, thread)
    ):
        text = await notes.read() or (form if isinstance(form, str) else "{}")
        parts.append(f"Your working memory, which you keep up to date with {TOOL}:\n{text}")
        tools[TOOL] = notes_tool(notes, run.journal, form)
    if (memory.recall or memory.embedder) and run.resource and not job.parent:
        from mastrad.memory.recall import recall  # which imports `regex`

        first_in_prompt = history.turns[0].number if history and history.turns else run.turn
        index = store.index(job.spec.id, run.resource, thread, first_in_prompt)
        embedder = run.models.embedder(memory.embedder, catalog) if memory.embedder else None
        if found := await recall(index, run.journal, job.progress.messages, embedder):
            parts.append(found)
    if parts and history:
        history.reminder = Message("\n\n".join(parts))
    return [Message("\n\n".join(parts))] if parts and not history else [], tools
