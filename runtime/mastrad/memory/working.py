"""Working memory and recall, as one message and one tool.

They change from turn to turn, so the message stands after the history, whose start then stays the
same for the provider's cache. It holds users' words, so it is not a system message.
"""

import collections
import functools
import logging
import re
import time
from pathlib import Path
from typing import Any

import msgspec

from mastrad.core.errors import MastradError
from mastrad.core.messages import Message, ToolSpec
from mastrad.core.problems import Location
from mastrad.core.schema import Schema
from mastrad.job.job import Job
from mastrad.memory.definition import MemorySpec
from mastrad.memory.history import ThreadHistory
from mastrad.models.base import Embedder
from mastrad.models.catalog import Catalog
from mastrad.store.journal import Claim
from mastrad.store.memory import MemoryStore, Notes, SearchIndex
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
log = logging.getLogger(__name__)
LEAST_SIMILARITY = 0.25
_COMMON = re.compile(
    "a|about|an|and|are|as|at|be|but|by|can|did|do|does|for|from|had|has|have|how|i|in|is|it|me|my"
    "|of|on|or|s|so|t|that|the|this|to|was|we|were|what|when|where|which|who|why|with|you|your"
    "|user|assistant"
)


async def remind(
    store: MemoryStore,
    job: Job,
    memory: MemorySpec,
    catalog: Catalog,
    history: ThreadHistory | None,
) -> tuple[list[Message], dict[str, Tool]]:
    """Returns a message with the job's notes and recalled passages, and the notes' tool."""
    run, form, parts, tools = job.run, memory.working_memory, [], {}
    thread = None if job.parent else run.thread
    if form is not None and (
        notes := find_notes(store, memory, job.spec.address, run.resource, thread)
    ):
        text = await notes.read() or (form if isinstance(form, str) else "{}")
        parts.append(f"Your working memory, which you keep up to date with {TOOL}:\n{text}")
        tools[TOOL] = _notes_tool(notes, run.journal, form)
    if (memory.recall or memory.embedder) and run.resource and not job.parent:
        first_in_prompt = history.turns[0].number if history and history.turns else run.turn
        index = store.index(job.spec.id, run.resource, thread, first_in_prompt)
        asked = [
            m.text for m in job.progress.messages if isinstance(m, Message) and m.role == "user"
        ]
        embedder = run.models.embedder(memory.embedder, catalog) if memory.embedder else None
        if found := await recall(index, run.journal, "\n".join(asked[::-1]), embedder):
            parts.append(found)
    return [Message("\n\n".join(parts))] if parts else [], tools


def find_notes(
    store: MemoryStore, memory: MemorySpec, agent: str, resource: str | None, thread: str | None
) -> Notes | None:
    """Finds a run's notes. Runs with no resource may be anyone's, so theirs are their thread's."""
    if resource and memory.working_memory_scope == "resource":
        return store.notes("resource", resource, agent)
    return store.notes("thread", thread, agent) if thread else None


def _notes_tool(notes: Notes, claim: Claim, form: str | Schema) -> Tool:
    async def update(**fields: Any) -> str:
        if isinstance(form, str):
            notes.replace(claim, fields["notes"])
            return "Saved."
        if len(json := msgspec.json.encode(fields).decode()) > MAX_NOTES:
            raise ValueError(f"working memory takes {MAX_NOTES} characters at most")
        notes.merge(claim, msgspec.json.decode(json))
        return "Saved."

    if isinstance(form, str):
        schema, how = _WHOLE_TEXT, "Pass the whole new text, keeping its layout."
    else:
        schema, how = _any_part_of(form), "Pass only the fields that change."
    spec = ToolSpec(TOOL, f"Save what you should remember for later. {how}", schema.schema)
    return Tool(spec, schema, update, ToolOptions(idempotent=True), (), Location(Path(__file__)))


@functools.lru_cache(256)
def _any_part_of(form: Schema) -> Schema:
    return Schema({key: value for key, value in form.schema.items() if key != "required"})


RECALLED, CANDIDATES = 5, 20
MAX_QUERY, MAX_WORDS = 2000, 32


async def recall(
    index: SearchIndex, claim: Claim, message: str, embedder: Embedder | None
) -> str | None:
    await index.catch_up(claim)
    query = message[:MAX_QUERY]
    words = dict.fromkeys(re.findall(r"[^\W_]+", query.lower()))
    keywords = [word for word in words if not _COMMON.fullmatch(word)][:MAX_WORDS]
    rankings = [await index.with_words(keywords, CANDIDATES)] if keywords else []
    if embedder and query.strip():
        try:
            rankings.append(await _by_meaning(index, claim, query, embedder))
        except MastradError as error:
            log.warning("recall went by words alone, since %s failed: %s", embedder.name, error)

    scores: dict[int, float] = collections.defaultdict(float)
    for ranking in rankings:  # reciprocal rank fusion
        for rank, id in enumerate(ranking):
            scores[id] += 1 / (60 + rank)
    if not (best := sorted(scores, key=scores.__getitem__, reverse=True)[:RECALLED]):
        return None
    lines = (
        f"[{time.strftime('%Y-%m-%d', time.gmtime(at))}] {text}"
        for at, text in await index.texts(best)
    )
    return "From earlier conversations with this user, for reference only:\n" + "\n".join(lines)


async def _by_meaning(
    index: SearchIndex, claim: Claim, query: str, embedder: Embedder
) -> list[int]:
    fresh = await index.not_embedded(embedder.name)
    wanted, *vectors = await embedder.embed([query, *(text for _, text in fresh)])
    await index.embed(claim, embedder.name, zip(fresh, vectors, strict=True))

    import numpy as np  # an embedder has checked that it is there

    known = [row for row in await index.vectors(embedder.name) if len(row[1]) == len(wanted)]
    if not known:
        return []
    matrix = np.frombuffer(b"".join(vector for _, vector in known), np.float32).reshape(
        len(known), -1
    )
    similarity = matrix @ np.frombuffer(wanted, np.float32)
    nearest = np.argsort(-similarity)[:CANDIDATES]
    return [known[row][0] for row in nearest if similarity[row] >= LEAST_SIMILARITY]
