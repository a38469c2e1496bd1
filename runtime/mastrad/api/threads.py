"""The `threads.*` and `memory.*` methods."""

import base64
import re
from typing import Any

import attrs

from mastrad import memory
from mastrad.api.params import PAGE_SIZE
from mastrad.api.table import method
from mastrad.core.convert import JsonObject, converter
from mastrad.core.errors import MastradError, no_memory
from mastrad.core.events import Sink
from mastrad.core.messages import Message, Reply, ToolResult
from mastrad.core.options import short_name
from mastrad.runtime import Runtime
from mastrad.store.memory import Notes
from mastrad.store.paging import Page
from mastrad.store.threads import Order, StoredMessage

MAX_COUNT = 2**31
_COUNT = attrs.validators.and_(attrs.validators.ge(0), attrs.validators.le(MAX_COUNT))


@attrs.frozen
class ListParams:
    agent: str | None = None
    resource: str | None = None
    limit: int = attrs.field(default=100, validator=PAGE_SIZE)
    cursor: str | None = None


@attrs.frozen
class ThreadParams:
    thread: str
    resource: str | None = None


@attrs.frozen
class PageParams(ThreadParams):
    limit: int = attrs.field(default=100, validator=PAGE_SIZE)
    cursor: str | None = None


@attrs.frozen(kw_only=True)
class OffsetParams:
    resource: str | None = None
    offset: int = attrs.field(default=0, validator=_COUNT)
    limit: int = attrs.field(default=100, validator=_COUNT)
    oldest_first: bool = False

    @property
    def page(self) -> Page:
        return Page(self.limit, offset=self.offset, oldest_first=self.oldest_first)


@attrs.frozen(kw_only=True)
class ThreadsParams(OffsetParams):
    agent: str | None = None
    order: Order = "created_at"


@attrs.frozen(kw_only=True)
class MessagesParams(OffsetParams):
    thread: str


@attrs.frozen
class SaveParams:
    thread: str = attrs.field(validator=short_name)
    agent: str
    resource: str | None = attrs.field(default=None, validator=short_name)
    title: str | None = None
    metadata: JsonObject | None = None


@attrs.frozen
class NotesParams:
    agent: str
    resource: str | None = None
    thread: str | None = None


@method("threads.list")
async def list_threads(runtime: Runtime, params: ListParams, sink: Sink) -> dict[str, Any]:
    """A page of threads, newest first: `{threads, cursor}`. The last page has a null cursor."""
    asked = Page(params.limit + 1, _read_cursor(params.cursor, 1))
    found = await runtime.store.threads.page(asked, agent=params.agent, resource=params.resource)
    page = found[: params.limit]
    return {
        "threads": [_without_id(thread) for thread in page],
        "cursor": str(page[-1].id) if len(found) > len(page) else None,
    }


@method("threads.page")
async def page_threads(runtime: Runtime, params: ThreadsParams, sink: Sink) -> dict[str, Any]:
    """For numbered pages: `{threads, total}`, from `offset` on."""
    store, wanted = runtime.store.threads, {"agent": params.agent, "resource": params.resource}
    threads = await store.page(params.page, params.order, False, **wanted)
    return {"threads": list(map(_without_id, threads)), "total": await store.count(**wanted)}


@method("threads.get")
async def get_thread(runtime: Runtime, params: ThreadParams, sink: Sink) -> dict[str, Any]:
    """One thread, without its messages."""
    return _without_id(await runtime.store.threads.get(params.thread, params.resource))


@method("threads.save")
async def save_thread(runtime: Runtime, params: SaveParams, sink: Sink) -> dict[str, Any]:
    """Sets a thread's `title` or `metadata`, and begins the thread if it is new."""
    if not (await runtime.directory.agent(params.agent)).memory:
        raise no_memory(params.agent)
    await runtime.store.threads.save(**attrs.asdict(params, recurse=False))
    return await get_thread(runtime, ThreadParams(params.thread), sink)


@method("threads.messages")
async def list_messages(runtime: Runtime, params: PageParams, sink: Sink) -> dict[str, Any]:
    """A page of a thread's messages, oldest first: `{messages, cursor}`."""
    threads = runtime.store.threads
    await threads.get(params.thread, params.resource)
    asked = Page(params.limit + 1, _read_cursor(params.cursor, 2), oldest_first=True)
    found = await threads.messages(params.thread, asked)
    page = found[: params.limit]
    return {
        "messages": [_describe(message) for message in page],
        "cursor": f"{page[-1].turn}.{page[-1].n}" if len(found) > len(page) else None,
    }


@method("threads.message_page")
async def page_messages(runtime: Runtime, params: MessagesParams, sink: Sink) -> dict[str, Any]:
    """For numbered pages: `{messages, total}`. A page reads oldest first, and counts no results."""
    threads = runtime.store.threads
    await threads.get(params.thread, params.resource)
    found, total = await threads.message_page(params.thread, params.page)
    messages = [_describe(each) | {"id": f"{each.run_id}-{each.n}"} for each in found]
    return {"messages": messages, "total": total}


@method("threads.export")
async def export_thread(runtime: Runtime, params: ThreadParams, sink: Sink) -> dict[str, Any]:
    """A thread with all its `messages`, as JSON data."""
    thread = await runtime.store.threads.get(params.thread, params.resource)
    messages = await runtime.store.threads.messages(params.thread, Page(oldest_first=True))
    return _without_id(thread) | {"messages": [_describe(message) for message in messages]}


@method("threads.delete")
async def delete_thread(runtime: Runtime, params: ThreadParams, sink: Sink) -> dict[str, Any]:
    """Erases a thread, with its runs, its notes, its own files and its part of the recall index."""
    threads = runtime.store.threads
    # Files can be uploaded for a thread that then never begins.
    exists = await threads.page(Page(), hidden=True, thread=params.thread)
    if not exists and not await runtime.workspaces.erase.thread(params.resource, params.thread):
        message = f"there is no thread {params.thread!r}, but some files for it remain."
        raise MastradError("file_error", f"{message} The log says why. Delete it again.")
    thread = await threads.get(params.thread, params.resource, hidden=True)
    await runtime.sweeper.delete_thread(params.thread, thread.resource)
    return _without_id(thread)


@method("memory.get")
async def get_notes(runtime: Runtime, params: NotesParams, sink: Sink) -> str | None:
    """The working memory that a run with these params would see: text, or JSON in text."""
    return await (await _notes(runtime, params)).read()


@method("memory.clear")
async def clear_notes(runtime: Runtime, params: NotesParams, sink: Sink) -> None:
    """Erases that working memory."""
    await (await _notes(runtime, params)).clear()


async def _notes(runtime: Runtime, params: NotesParams) -> Notes:
    agent, notes = await runtime.directory.agent_at(params.agent), None
    if agent.memory and agent.memory.working_memory is not None:
        whose = agent.address, params.resource, params.thread
        notes = memory.find_notes(runtime.store.memory, agent.memory, *whose)
    if not notes:
        message = f"agent {params.agent!r} keeps no working memory for that resource or thread."
        raise MastradError("no_memory", f"{message} Check its Memory(working_memory=...).")
    return notes


def _read_cursor(cursor: str | None, length: int) -> tuple[int, ...]:
    if cursor and not re.fullmatch(r"\.".join([r"[0-9]{1,18}"] * length), cursor):
        raise MastradError("invalid_params", "cursor: pass the one that the last page gave.")
    return tuple(map(int, cursor.split("."))) if cursor else ()


def _without_id(thread: object) -> dict[str, Any]:
    return {key: value for key, value in converter.unstructure(thread).items() if key != "id"}


def _describe(stored: StoredMessage) -> dict[str, Any]:
    where = {"run_id": stored.run_id, "at": stored.at}
    match message := stored.message:
        case Message(content=str(text)):
            return {"role": message.role, "content": text, **where}
        case Message(content=parts):
            given = [{k: v for k, v in converter.unstructure(part).items() if v} for part in parts]
            for part in given:
                if "data" in part:
                    part["data"] = base64.b64encode(part["data"]).decode()
            return {"role": message.role, "content": given, **where}
        case Reply():
            calls = [
                {"call_id": c.id, "tool": c.tool, "arguments": c.arguments} for c in message.calls
            ]
            more = {"tool_calls": calls, "interrupted": message.finish == "interrupted"}
            return {"role": "assistant", "content": message.text, **more, **where}
        case ToolResult():
            about = {"call_id": message.call_id, "tool": message.tool, "is_error": message.is_error}
            return {"role": "tool", "content": message.result, **about, **where}
