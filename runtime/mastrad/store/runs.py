"""The rows of runs: creating, claiming, listing and deleting them."""

import functools
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from mastrad.core.convert import JsonObject, converter, load, unpack
from mastrad.core.errors import MastradError
from mastrad.core.messages import Message
from mastrad.core.options import RunOptions
from mastrad.core.results import Cost, RunResult, Status
from mastrad.store.connection import Owners
from mastrad.store.database import Database, pack_erasable
from mastrad.store.journal import Claim, StoredEntry, entry_row, insert_entries, read_entries
from mastrad.store.paging import ALL, Page, select_page, where

# Clients may have seen events that a crash kept off the disk, so `seq` skips past any of them.
SEQ_LEAP = 1_000_000
DELETE_ROWS = 200  # in one transaction, so that other writes do not wait long

_RUNS = """SELECT run_id, status, result, spent, id, agent, resource, thread, turn, detached,
    recoveries, started_at, finished_at, owner, epoch, seq, request FROM runs"""
_NEW_RUN = "run_id", "agent", "resource", "thread", "detached"
_OPEN_TURNS = "thread = :thread AND request IS NOT NULL AND turn < :turn"
_INSERT = """INSERT INTO runs
    (run_id, agent, resource, thread, turn, detached, owner, status, started_at, request) VALUES
    (:run_id, :agent, :resource, :thread, :turn, :detached, :owner, 'running', :at, :request)"""
# The update locks the thread's row, so that two turns cannot take one number.
_NEXT_TURN = """INSERT INTO threads (thread, agent, resource, created_at, updated_at, head)
    VALUES (:thread, :agent, :resource, :at, :at, 1)
    ON CONFLICT (thread) DO UPDATE SET head = threads.head + 1, updated_at = :at
    RETURNING head, agent, resource, deleted_by,
        EXISTS (SELECT 1 FROM runs WHERE thread = :thread AND request IS NOT NULL)"""
_CLAIM = """UPDATE runs SET epoch = epoch + 1, owner = :owner, status = 'running', seq = :seq,
    detached = :detached, recoveries = :recoveries, finished_at = NULL, wake_at = NULL,
    result = NULL WHERE run_id = :run_id AND epoch = :epoch"""
_CLAIMABLE = """SELECT id, run_id, agent FROM runs WHERE status = 'interrupted' AND detached = TRUE
    UNION ALL SELECT id, run_id, agent FROM runs WHERE wake_at <= :now
    UNION ALL SELECT r.id, run_id, agent FROM signals CROSS JOIN runs r USING (run_id)
        WHERE status != 'running' AND request IS NOT NULL AND type != 'watch'"""

type EraseFiles = Callable[[list[tuple[str, str | None]]], Awaitable[set[str]]]
"""Takes runs' ids with their resources, and returns the ids of those that still have files."""


@attrs.frozen
class Request:
    """What a run needs, beside its entries, to resume."""

    context: JsonObject = attrs.field(factory=lambda: JsonObject({}), repr=False)
    options: RunOptions | None = None
    temporary_workspace: bool = False
    stored_agent: bool = False
    operator_workspace: bool = True
    """Counts only with no `resource`. Runs stored without this field had the operator's files."""


@attrs.frozen
class NewRun:
    run_id: str
    agent: str
    resource: str | None
    thread: str | None
    detached: bool
    request: Request


@attrs.frozen
class Claimed:
    claim: Claim
    seq: int = 0
    turn: int = 0
    queued: bool = False
    """An earlier turn of its thread may still be open."""


@attrs.frozen
class StoredRun:
    result: RunResult
    crashed: bool
    """Its process died while it ran."""
    id: int
    agent: str
    resource: str | None
    thread: str | None
    turn: int | None
    detached: bool
    recoveries: int
    started_at: float
    finished_at: float | None
    owner: str
    epoch: int
    seq: int
    """Every event up to this one is stored or relayed."""
    _request: bytes | None = attrs.field(repr=False)

    @property
    def is_open(self) -> bool:
        """It is running, or could go on."""
        return self._request is not None

    @property
    def request(self) -> Request:
        assert self._request, "a run that can go on keeps its request"
        return load(Request, unpack(self._request))


class RunStore:
    def __init__(self, database: Database, owners: Owners) -> None:
        self._database, self._owners = database, owners

    async def create(self, run: NewRun, input: Sequence[Message], *, fresh: bool) -> Claimed | None:
        """Stores a run, claimed by this process. Returns `None` if its id is taken.

        A `fresh` id is unused. If nothing else could refuse the run, and its caller will wait for
        it, it is stored along with its first entries.
        """
        row = {key: getattr(run, key) for key in _NEW_RUN}
        row.update(owner=self._owners.own, turn=None, at=time.time())
        row["request"] = pack_erasable(converter.unstructure(run.request))
        claim = functools.partial(Claim, self._database, run.run_id, self._owners.own, 1)
        if fresh and not (run.thread or run.detached or self._database.last_error):
            made = claim(0, lambda connection: connection.execute(_INSERT, row))
            made.append_input(run.agent, input, len(row["request"]))
            return Claimed(made)
        entries = [
            entry_row(run.run_id, n, 0, "", run.agent, each.type, converter.unstructure(each))
            for n, each in enumerate(input, 1)
        ]

        def create(connection: sqlite3.Connection) -> tuple[int, bool] | None:
            taken = "SELECT 1 FROM runs WHERE run_id = :run_id"
            if not fresh and connection.execute(taken, row).fetchone():
                return None
            turn, queued = _next_turn(connection, row) if run.thread else (0, False)
            connection.execute(_INSERT, row | {"turn": turn or None})
            insert_entries(connection, entries)
            return turn, queued

        size = len(row["request"]) + sum(len(entry[-1]) for entry in entries)
        created = await self._database.transact(create, size)
        return Claimed(claim(len(entries)), 0, *created) if created else None

    async def claim(self, run: StoredRun, *, detached: bool, recoveries: int) -> Claimed | None:
        """Takes a run for this process. Returns `None` if it has changed since it was read."""
        run_id, owner = run.result.run_id, self._owners.own
        values = {"run_id": run_id, "epoch": run.epoch, "owner": owner, "seq": run.seq}
        values |= {"detached": detached, "recoveries": recoveries}

        def claim(connection: sqlite3.Connection) -> Claimed | None:
            sql = "SELECT n, seq FROM journal WHERE run_id = :run_id ORDER BY n DESC LIMIT 1"
            n, seq = connection.execute(sql, values).fetchone() or (0, 0)
            cut_short = run.crashed or run.result.status == "running"
            seq = (max(seq, run.seq) // SEQ_LEAP + 1) * SEQ_LEAP if cut_short else run.seq
            if not connection.execute(_CLAIM, values | {"seq": seq}).rowcount:
                return None
            connection.execute("DELETE FROM relayed WHERE run_id = :run_id", values)
            claim = Claim(self._database, run_id, owner, run.epoch + 1, n)
            return Claimed(claim, seq, run.turn or 0, queued=bool(run.thread))

        return await self._database.transact(claim)

    async def get(self, run_id: str) -> StoredRun | None:
        return next(iter(await self.page(Page(), run_id=run_id)), None)

    async def page(self, page: Page, **equal: str | None) -> list[StoredRun]:
        """Lists runs by `id`. `equal` maps a column to the value that it must have, if any."""
        await self._database.flush()
        sql, values = select_page(f"{_RUNS} WHERE {where(equal)}", ["id"], page)
        return await self._select(sql, **values, **equal)

    async def last_open_turn(self, thread: str, before: int = ALL) -> StoredRun | None:
        """Finds the thread's latest earlier run that is running or could go on."""
        sql = f"{_RUNS} WHERE {_OPEN_TURNS} ORDER BY turn DESC LIMIT 1"
        return next(iter(await self._select(sql, thread=thread, turn=before)), None)

    async def entries(self, run_id: str, after: int = -1) -> list[StoredEntry]:
        """Reads a run's journal, from the entry that follows the event with the `seq` `after`."""
        sql = """SELECT n, seq, job, agent, at, type, body, marks FROM journal
            WHERE run_id = :run_id AND seq > :after ORDER BY n"""
        return read_entries(await self._database.query(sql, run_id=run_id, after=after))

    async def unfinished(self) -> list[str]:
        """Lists the ids of the runs that could go on, or have yet to be scored."""
        await self._database.flush()
        sql = """SELECT run_id FROM runs WHERE status IN ('running', 'suspended', 'interrupted')
            UNION SELECT run_id FROM pending_scores"""
        return [run_id for (run_id,) in await self._database.query(sql)]

    async def mark_crashed(self) -> None:
        """Marks the runs of dead processes as interrupted."""
        running = "SELECT DISTINCT owner FROM runs WHERE status = 'running'"
        for (owner,) in await self._database.query(running):
            if not self._owners.is_alive(owner):
                sql = """UPDATE runs SET status = 'interrupted', finished_at = :now
                    WHERE status = 'running' AND owner = :owner"""
                await self._database.execute(sql, now=time.time(), owner=owner)

    async def claimable(self, now: float) -> tuple[dict[str, str], float | None]:
        """Returns the agent of each run that needs a worker, by id, and the next time to wake."""
        rows = await self._database.query(_CLAIMABLE, now=now)
        soonest = "SELECT min(wake_at) FROM runs WHERE wake_at > :now"
        [(wake_at,)] = await self._database.query(soonest, now=now)
        return {run_id: agent for _, run_id, agent in sorted(rows)}, wake_at

    async def last_start(self) -> float | None:
        return next((run.started_at for run in await self.page(Page(1))), None)

    async def delete_finished(self, before: float, erase: EraseFiles | None = None) -> int:
        """Deletes the runs with no thread that finished before that time, and counts them.

        Each one's files go first. A run whose files remain is kept, to be tried again.
        """
        old, total = "thread IS NULL AND finished_at < :before", 0
        sql = f"""SELECT finished_at, id, run_id, resource FROM runs WHERE {old}
            AND finished_at >= :at AND (finished_at, id) > (:at, :id)
            ORDER BY finished_at, id LIMIT {DELETE_ROWS}"""
        at, id = -math.inf, 0
        while rows := await self._database.query(sql, before=before, at=at, id=id):
            at, id = rows[-1][:2]
            kept = await erase([row[2:] for row in rows]) if erase else set()
            if ids := ", ".join(str(row[1]) for row in rows if row[2] not in kept):
                total += await delete_runs(
                    self._database, f"id IN ({ids}) AND {old}", before=before
                )
        return total

    async def erase_turns_files(self, thread: str, erase: EraseFiles) -> bool:
        """Passes all of a thread's runs to `erase`. Returns False if any files remain."""
        sql = f"""SELECT turn, run_id, resource FROM runs WHERE thread = :thread AND turn > :turn
            ORDER BY turn LIMIT {DELETE_ROWS}"""
        turn, kept = 0, set()
        while rows := await self._database.query(sql, thread=thread, turn=turn):
            turn = rows[-1][0]
            kept |= await erase([row[1:] for row in rows])
        return not kept

    async def _select(self, sql: str, **values: Any) -> list[StoredRun]:
        return [self._run(*row) for row in await self._database.query(sql, **values)]

    def _run(
        self, run_id: str, status: Status, result: bytes | None, spent: bytes | None, *rest: Any
    ) -> StoredRun:
        if result:
            return StoredRun(load(RunResult, unpack(result)), False, *rest)
        so_far = load(Cost, unpack(spent)) if spent else Cost()
        running = RunResult(run_id, "running", usage=so_far.usage, cost=so_far.cost)
        run = StoredRun(running, False, *rest)
        if status == "running" and self._owners.is_alive(run.owner):
            return run
        return StoredRun(attrs.evolve(running, status="interrupted"), True, *rest)


async def delete_runs(database: Database, condition: str, **values: Any) -> int:
    """Deletes the runs that meet `condition`, a few rows at a time, and counts them."""

    def delete_some(connection: sqlite3.Connection) -> int | None:
        sql = f"SELECT run_id, request IS NULL FROM runs WHERE {condition} LIMIT {DELETE_ROWS // 5}"
        runs, room = connection.execute(sql, values).fetchall(), DELETE_ROWS
        for count, (run_id, ended) in enumerate(runs):
            # A run that could resume goes all at once, since part of a journal would mislead it.
            one = {"run_id": run_id, "limit": room if ended else ALL}
            sql = """DELETE FROM journal WHERE run_id = :run_id
                AND n IN (SELECT n FROM journal WHERE run_id = :run_id LIMIT :limit)"""
            room -= connection.execute(sql, one).rowcount
            if room <= 0 and ended:
                return count
            connection.execute("DELETE FROM runs WHERE run_id = :run_id", one)
            if room <= 0:
                return count + 1
        return len(runs) or None

    total = 0
    while (count := await database.transact(delete_some)) is not None:
        total += count
        await database.pause()
    return total


def _next_turn(connection: sqlite3.Connection, run: dict[str, Any]) -> tuple[int, bool]:
    [(turn, agent, resource, deleted_by, queued)] = connection.execute(_NEXT_TURN, run).fetchall()
    if (agent, resource) != (run["agent"], run["resource"]):
        other = "resource" if resource != run["resource"] else "agent"
        message = f"thread {run['thread']!r} belongs to another {other}. "
        fix = f"Pass the {other} that it began with, or choose another thread."
        raise MastradError("thread_forbidden", message + fix)
    if deleted_by:
        raise MastradError("thread_busy", f"thread {run['thread']!r} is being deleted. Try again.")
    return turn, bool(queued)
