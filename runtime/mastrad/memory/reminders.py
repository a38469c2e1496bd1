"""Working memory and recall, as one message and one tool.

They change from turn to turn, so the message stands after the history, whose start then stays the
same for the provider's cache. It holds users' words, so it is not a system message.
"""

from mastrad.agent.job import Job
from mastrad.core.messages import Message
from mastrad.memory.definition import MemorySpec
from mastrad.memory.history import ThreadHistory
from mastrad.memory.recall import recall
from mastrad.memory.working import TOOL, find_notes, notes_tool, show_notes
from mastrad.store.passages import SearchIndex
from mastrad.tools.definition import Tool


async def remind(
    job: Job, memory: MemorySpec, past: ThreadHistory | None
) -> tuple[list[Message], dict[str, Tool]]:
    run, agent, database = job.run, job.agent, job.run.host.journal.database
    parts, tools = [], {}
    notes = find_notes(database, agent, run.resource, None if job.parent else run.thread)
    if notes and memory.working_memory is not None:
        parts.append(await show_notes(notes, memory.working_memory))
        tools[TOOL] = notes_tool(notes, memory.working_memory, agent)
    if (memory.recall or memory.embedder) and run.resource and not job.parent:
        in_view = run.thread, past.turns[0].number if past and past.turns else run.turn
        asked = (
            m.text for m in job.progress.messages if isinstance(m, Message) and m.role == "user"
        )
        embedder = memory.embedder and run.host.models.embedder(memory.embedder, agent.catalog)
        shelf = SearchIndex(database, agent.id, run.resource, in_view)
        if found := await recall(shelf, "\n".join([*asked][::-1]), embedder or None):
            parts.append(found)
    return [Message("\n\n".join(parts))] if parts else [], tools
