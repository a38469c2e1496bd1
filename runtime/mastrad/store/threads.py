"""Threads, as a reading of the journal: a turn is a run, and its messages are the root job's."""

import time
from collections.abc import Sequence
from typing import Literal, cast

import attrs

from mastrad.core.convert import JsonObject, pack, unpack
from mastrad.core.errors import MastradError
from mastrad.core.messages import AnyMessage
from mastrad.store.connection import Owners
from mastrad.store.database import Database
from mastrad.store.history import History
from mastrad.store.journal import Claim, read_entry
from mastrad.store.paging import ALL, Page, select_page, where
from mastrad.store.runs import delete_runs

Order = Literal["created_at", "updated_at"]

_OF_THREAD = "FROM runs r JOIN journal j USING (run_id) WHERE r.thread = :thread AND j.job = ''"
_MESSAGES = f"{_OF_THREAD} AND j.type IN ('message', 'reply', 'tool-result')"
_WITHOUT_RESULTS = f"{_OF_THREAD} AND j.type IN ('message', 'reply')"
_POSITION = "r.turn", "j.n"


@attrs.frozen
class StoredThread:
    id: int
    thread: str
    agent: str
    resource: str | None
    created_at: float
    updated_at: float
    title: str | None
    metadata: JsonObject


@attrs.frozen
class StoredMessage:
    turn: int
    n: int
    run_id: str
    at: float
    message: AnyMessage


@attrs.frozen
class ThreadStore:
    _database: Database
    _owners: Owners

    def history(self, claim: Claim, thread: str, turn: int) -> History:
        return History(self._database, claim, thread, turn)

    async def get(self, thread: str, resource: str | None, *, hidden: bool = False) -> StoredThread:
        """Finds a thread. A `resource`, if one is given, must be the thread's."""
        if found := await self.page(Page(), hidden=hidden, thread=thread, resource=resource):
            return found[0]
        whose = f" of resource {resource!r}" if resource else ""
        message = f"there is no thread {thread!r}{whose}. See `threads.list`."
        raise MastradError("thread_not_found", message)

    async def page(
        self, page: Page, order: Order = "created_at", hidden: bool = False, **equal: str | None
    ) -> list[StoredThread]:
        """Lists threads; with `hidden`, those that are being deleted too."""
        sql = f"""SELECT id, thread, agent, resource, created_at, updated_at, title, metadata
            FROM threads WHERE (:hidden OR deleted_by IS NULL) AND {where(equal)}"""
        sql, values = select_page(sql, ["id"] if order == "created_at" else [order, "id"], page)
        rows = await self._database.query(sql, **values, **equal, hidden=hidden)
        rows = [(*row, unpack(metadata) if metadata else {}) for *row, metadata in rows]
        return [StoredThread(*row) for row in rows]

    async def count(self, **equal: str | None) -> int:
        sql = f"SELECT count(*) FROM threads WHERE {where(equal, 'deleted_by IS NULL')}"
        return int((await self._database.query(sql, **equal))[0][0])

    async def save(
        self,
        thread: str,
        agent: str,
        resource: str | None,
        title: str | None,
        metadata: JsonObject | None,
    ) -> None:
        sql = """INSERT INTO threads
            (thread, agent, resource, created_at, updated_at, title, metadata)
            VALUES (:thread, :agent, :resource, :at, :at, :title, :metadata)
            ON CONFLICT (thread) DO UPDATE SET title = coalesce(:title, threads.title),
                metadata = coalesce(:metadata, threads.metadata)
            WHERE threads.agent = :agent
            AND coalesce(threads.resource, '') = coalesce(:resource, '')"""
        packed = None if metadata is None else pack(metadata)
        values = {"thread": thread, "agent": agent, "resource": resource, "title": title}
        if not await self._database.execute(sql, **values, at=time.time(), metadata=packed):
            message = f"thread {thread!r} belongs to another agent or resource. Choose another."
            raise MastradError("thread_forbidden", message)

    async def messages(
        self, thread: str, page: Page, before: Sequence[int] = (ALL, 0)
    ) -> list[StoredMessage]:
        await self._database.flush()
        sql = f"""SELECT r.turn, j.n, r.run_id, j.at, j.type, j.body {_MESSAGES}
            AND r.turn <= :turn AND (r.turn, j.n) < (:turn, :n)"""
        sql, values = select_page(sql, _POSITION, page)
        rows = await self._database.query(sql, **values, thread=thread, turn=before[0], n=before[1])
        return [
            StoredMessage(turn, n, run, at, _message(*said)) for turn, n, run, at, *said in rows
        ]

    async def message_page(self, thread: str, page: Page) -> tuple[list[StoredMessage], int]:
        """Reads a page, oldest first, and the total. A tool's result counts with its call."""

        async def positions(page: Page) -> list[tuple[int, int]]:
            sql, values = select_page(f"SELECT r.turn, j.n {_WITHOUT_RESULTS}", _POSITION, page)
            return await self._database.query(sql, **values, thread=thread)

        await self._database.flush()
        [(total,)] = await self._database.query(
            f"SELECT count(*) {_WITHOUT_RESULTS}", thread=thread
        )
        if not (chosen := await positions(page)):
            return [], total
        turn, n = min(chosen)
        following = await positions(Page(1, max(chosen), oldest_first=True))
        whole = Page(after=(turn, n - 1), oldest_first=True)
        return await self.messages(thread, whole, *following), total

    async def mark_deleted(self, thread: str) -> bool:
        """Hides a thread and refuses it new turns. Returns False if that had been done before."""
        sql = "UPDATE threads SET deleted_by = :owner WHERE thread = :thread"
        values = {"owner": self._owners.own, "thread": thread}
        if await self._database.execute(f"{sql} AND deleted_by IS NULL", **values):
            return True
        await self._database.execute(sql, **values)
        return False

    async def half_deleted(self) -> list[tuple[str, str | None]]:
        """Lists each thread, with its resource, whose deletion no other live process has begun."""
        sql = "SELECT thread, resource, deleted_by FROM threads WHERE deleted_by IS NOT NULL"
        rows, own = await self._database.query(sql), self._owners.own
        return [row[:2] for row in rows if row[2] == own or not self._owners.is_alive(row[2])]

    async def delete_turns(self, thread: str) -> None:
        marked = "(SELECT thread FROM threads WHERE thread = :thread AND deleted_by IS NOT NULL)"
        await delete_runs(self._database, f"thread = {marked}", thread=thread)

    async def delete(self, thread: str) -> None:
        """Deletes a marked thread's own row, which comes last, and empties the write-ahead log."""
        sql = "DELETE FROM threads WHERE thread = :thread AND deleted_by IS NOT NULL"
        await self._database.execute(sql, thread=thread)
        await self._database.wipe_log()


def _message(kind: str, body: bytes) -> AnyMessage:
    return cast(AnyMessage, read_entry(kind, body))
