"""Mastra's routes for threads."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

from mastrad.api.threads import MAX_COUNT
from mastrad.core.convert import Invalid, parse_json
from mastrad.web.exchange import Data, Exchange, convert, route, unsupported


class _Query(msgspec.Struct, rename="camel"):
    agent_id: str | None = None
    resource_id: str | None = None
    page: Annotated[int, msgspec.Meta(ge=0)] = 0
    per_page: Annotated[int, msgspec.Meta(ge=0)] | Literal["false"] | None = None
    field: Literal["createdAt", "updatedAt"] = "createdAt"
    direction: Literal["ASC", "DESC"] | None = None


class _ThreadFields(msgspec.Struct, rename="camel"):
    thread_id: str | None = None
    resource_id: str | None = None
    title: str | None = None
    metadata: Data | None = None


async def get_status(exchange: Exchange) -> Any:
    agent = await exchange.call("agents.get", {"agent": _query(exchange).agent_id})
    return {"result": agent["memory"]}


async def list_threads(exchange: Exchange) -> Any:
    query = _query(exchange)
    window = _paging(query, 100)
    order = "updated_at" if query.field == "updatedAt" else "created_at"
    page = await exchange.call("threads.page", window | {"agent": query.agent_id, "order": order})
    return {"threads": list(map(_thread, page["threads"])), **_counts(query, window, page)}


async def create_thread(exchange: Exchange) -> Any:
    fields = convert(exchange.body, _ThreadFields)
    thread = fields.thread_id or str(uuid.uuid4())
    return await _save(exchange, fields, thread=thread, agent=_query(exchange).agent_id)


async def get_thread(exchange: Exchange) -> Any:
    return _thread(await exchange.call("threads.get", _identify(exchange)))


async def update_thread(exchange: Exchange) -> Any:
    old = await exchange.call("threads.get", _identify(exchange))
    fields = convert(exchange.body, _ThreadFields)
    fields.resource_id = fields.resource_id or old["resource"]
    return await _save(exchange, fields, thread=old["thread"], agent=old["agent"])


async def delete_thread(exchange: Exchange) -> Any:
    await exchange.call("threads.delete", _identify(exchange))
    return {"result": "Thread deleted"}


async def list_messages(exchange: Exchange) -> Any:
    """Lists a page. By default the first page is the newest, and each reads oldest first."""
    query, thread = _query(exchange), await exchange.call("threads.get", _identify(exchange))
    window = _paging(query, 40)
    page = await exchange.call("threads.message_page", window | exchange.path)
    messages = list(_messages(thread, page["messages"]))[:: -1 if query.direction == "DESC" else 1]
    return {"messages": messages, "uiMessages": None, **_counts(query, window, page)}


def _query(exchange: Exchange) -> _Query:
    pairs = exchange.query.items()
    given: Data = {name.removeprefix("orderBy[").removesuffix("]"): value for name, value in pairs}
    for name in given.keys() & {"metadata", "filter", "include"}:
        raise unsupported(f"`{name}` in a query", "Filter the pages in the client.")
    if isinstance(order := parse_json(given.get("orderBy", "{}")), dict):
        given |= order
    return convert(given, _Query, strict=False)


def _identify(exchange: Exchange) -> Data:
    return {"thread": exchange.path["thread"], "resource": _query(exchange).resource_id}


async def _save(exchange: Exchange, fields: _ThreadFields, **params: str | None) -> Data:
    given = {"resource": fields.resource_id, "title": fields.title, "metadata": fields.metadata}
    return _thread(await exchange.call("threads.save", params | given))


def _paging(query: _Query, default_size: int) -> Data:
    size = default_size if query.per_page is None else query.per_page
    offset, limit = (0, MAX_COUNT) if isinstance(size, str) else (query.page * size, size)
    return {
        "resource": query.resource_id,
        "offset": min(offset, MAX_COUNT),
        "limit": min(limit, MAX_COUNT),
        "oldest_first": query.direction == "ASC",
    }


def _counts(query: _Query, window: Data, page: Data) -> Data:
    return {
        "total": page["total"],
        "page": query.page,
        "perPage": query.per_page != "false" and window["limit"],
        "hasMore": window["offset"] + window["limit"] < page["total"],
    }


def _thread(thread: Data) -> Data:
    return {
        "id": thread["thread"],
        "resourceId": thread["resource"],
        "title": thread["title"] or "",
        "metadata": thread["metadata"],
        "createdAt": datetime.fromtimestamp(thread["created_at"], UTC),
        "updatedAt": datetime.fromtimestamp(thread["updated_at"], UTC),
    }


def _messages(thread: Data, stored: list[Data]) -> Iterator[Data]:
    """Converts stored messages, putting each tool result inside the message that called it."""
    results = {each["call_id"]: each for each in stored if each["role"] == "tool"}
    for message in stored:
        if message["role"] in ("user", "assistant"):
            parts = _parts(message["content"])
            parts += (_invocation(call, results) for call in message.get("tool_calls", ()))
            text = "".join(part.get("text", "") for part in parts)
            yield {
                "id": message["id"],
                "role": message["role"],
                "threadId": thread["thread"],
                "resourceId": thread["resource"],
                "createdAt": datetime.fromtimestamp(message["at"], UTC),
                "content": {"format": 2, "parts": parts, "content": text},
            }


def _parts(content: str | list[Data]) -> list[Data]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return [part if part["type"] == "text" else _file(part) for part in content]


def _file(part: Data) -> Data:
    media_type = part.get("media_type", "image/*")
    data = part.get("url") or f"data:{media_type};base64,{part['data']}"
    return {"type": "file", "mimeType": media_type, "data": data, "filename": part.get("name")}


def _invocation(call: Data, results: dict[str, Data]) -> Data:
    try:
        args = parse_json(call["arguments"].strip() or "{}")
    except Invalid:  # the model got an error for these
        args = call["arguments"]
    part = {"state": "call", "toolCallId": call["call_id"], "toolName": call["tool"], "args": args}
    if result := results.get(call["call_id"]):
        part |= {"state": "result", "result": result["content"], "isError": result["is_error"]}
    return {"type": "tool-invocation", "toolInvocation": part}


_THREADS = "/api/memory/threads"
_THREAD = _THREADS + "/{thread:path}"

ROUTES = [
    route("GET", "/api/memory/status", get_status),
    route("GET", _THREADS, list_threads),
    route("POST", _THREADS, create_thread),
    route("GET", _THREAD + "/messages", list_messages),
    route("GET", _THREAD, get_thread),
    route("PATCH", _THREAD, update_thread),
    route("DELETE", _THREAD, delete_thread),
]
