"""A run's entries: how they are read, and the claim through which its worker writes them."""

import functools
import sqlite3
import time
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from mastrad.core.convert import converter, load, pack, unpack
from mastrad.core.errors import MastradError
from mastrad.core.events import Entry
from mastrad.core.messages import Message
from mastrad.core.results import RESUMABLE, Cost, RunResult
from mastrad.store.database import Database, Operation, Unit, size_of

_ENTRY_TYPES = {cls.type: cls for cls in typing.get_args(Entry)}

_APPEND = "INSERT INTO journal (run_id, n, seq, job, agent, at, type, marks, body) VALUES"
_OURS = "WHERE run_id = :run_id AND epoch = :epoch AND owner = :owner"
_FENCE = f"UPDATE runs SET spent = coalesce(:spent, spent) {_OURS}"
# The request goes once the run cannot go on, since its context may hold tokens.
_RELEASE = f"""UPDATE runs SET epoch = epoch + 1, status = :status, seq = :seq, result = :result,
    finished_at = :finished_at, wake_at = :wake_at, spent = NULL,
    request = CASE WHEN :resumable THEN request END {_OURS}"""

Row = tuple[Any, ...]
Marks = Sequence[tuple[int, int]]
"""The `seq` and the length of each delta of a reply. Reasoning has a negative length."""


@attrs.frozen
class StoredEntry:
    n: int
    """Its position in the run's journal."""
    seq: int
    """The `seq` of the run's last event, which may be this entry."""
    job: str
    """The id of the call that delegated to the writer; empty for the root agent."""
    agent: str
    at: float
    entry: Entry
    marks: Marks = ()


def read_entry(kind: str, body: bytes) -> Entry:
    entry: Entry = load(_ENTRY_TYPES[kind], unpack(body))
    return entry


def read_entries(rows: Iterable[Any]) -> list[StoredEntry]:
    """Decodes journal rows, leaving out any of a type that this version does not know."""
    return [
        StoredEntry(n, seq, job, agent, at, read_entry(kind, body), unpack(marks) if marks else ())
        for n, seq, job, agent, at, kind, body, marks in rows
        if kind in _ENTRY_TYPES
    ]


def entry_row(
    run_id: str, n: int, seq: int, job: str, agent: str, kind: str, body: object, marks: Marks = ()
) -> Row:
    return run_id, n, seq, job, agent, time.time(), kind, pack(marks) if marks else None, pack(body)


def insert_entries(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """Inserts many to a statement. Entries are keyed by run and `n`, so may be sent twice."""
    for start in range(0, len(rows), 16):
        places = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?)"] * len(some := rows[start : start + 16]))
        values = [value for row in some for value in row]
        connection.execute(f"{_APPEND} {places} ON CONFLICT DO NOTHING", values)


@attrs.define
class _Writes:
    entries: list[Row] = attrs.Factory(list)
    operations: list[Operation[Any]] = attrs.Factory(list)
    spent: bytes | None = None
    release: dict[str, Any] | None = None
    dropped: bool = False


_NO_WRITES = _Writes(dropped=True)


@attrs.define(eq=False)
class Claim:
    """The right to write one run. Each batch of writes checks that the run's epoch is still ours.

    After a batch has failed, later ones are dropped, so that the journal has no hole.
    """

    _database: Database
    run_id: str
    _owner: str
    epoch: int
    _n: int
    _insert: Operation[Any] | None = None
    """Creates the run's row, if that has not been committed yet."""
    on_error: Callable[[], None] | None = None
    error: MastradError | None = None
    released: bool = False
    _unit: Unit | None = None
    _writes: _Writes = _NO_WRITES

    def append(
        self, seq: int, job: str, agent: str, kind: str, body: object, marks: Marks = ()
    ) -> None:
        self._n += 1
        row = entry_row(self.run_id, self._n, seq, job, agent, kind, body, marks)
        self._open(len(row[-1])).entries.append(row)

    def append_input(self, agent: str, input: Sequence[Message], size: int = 0) -> None:
        self._open(size)
        for message in input:
            self.append(0, "", agent, message.type, converter.unstructure(message))

    def defer(self, operation: Operation[Any], size: int = 0) -> None:
        """Adds a write to another table to the next batch."""
        self._open(size).operations.append(operation)

    def execute(self, sql: str, /, **values: Any) -> None:
        self.defer(lambda connection: connection.execute(sql, values), size_of(values))

    def check(self) -> None:
        """Queues an empty batch, which fails if the claim has been lost."""
        if not self.released:
            self._open()

    def set_spent(self, spent: Cost) -> None:
        self._open().spent = pack(converter.unstructure(spent))

    def release(self, result: RunResult, seq: int) -> None:
        """Queues the run's result, which ends the claim. It is tried even after a failed batch."""
        self.error, self.released = None, True
        packed = pack(converter.unstructure(result))
        self._open(len(packed)).release = {
            "status": result.status,
            "seq": seq,
            "result": packed,
            "finished_at": None if result.status == "suspended" else time.time(),
            "wake_at": result.wake_at,
            "resumable": result.status in RESUMABLE,
        }

    async def commit(self) -> None:
        """Returns once every earlier write is on disk. It waits for as long as a fault lasts."""
        if self._unit:
            await self._database.wait(self._unit)
        if self.error:
            raise self.error

    def _open(self, size: int = 0) -> _Writes:
        """Returns the batch that is still taking writes."""
        if self.error:
            return _Writes()
        if not self._unit or self._unit.started:
            self._writes = writes = _Writes()
            apply, done = (functools.partial(each, writes) for each in (self._apply, self._done))
            self._unit = Unit(apply, size, on_done=done)
            self._database.submit(self._unit)
        else:
            self._unit.size += size
        return self._writes

    def _apply(self, writes: _Writes, connection: sqlite3.Connection) -> None:
        if writes.dropped:
            return
        if self._insert:
            self._insert(connection)
        values = {"run_id": self.run_id, "epoch": self.epoch, "owner": self._owner}
        values |= writes.release or {"spent": writes.spent}
        if not connection.execute(_RELEASE if writes.release else _FENCE, values).rowcount:
            raise MastradError("claim_lost", f"another process has taken over run {self.run_id}.")
        insert_entries(connection, writes.entries)
        for operation in writes.operations:
            operation(connection)

    def _done(self, writes: _Writes, unit: Unit) -> None:
        if writes.dropped:
            return
        if unit.error:
            self.error, self._writes.dropped = unit.error, True
        else:
            self._insert = None
        if unit is self._unit or unit.error:
            self._unit, self._writes = None, _NO_WRITES
        if unit.error and self.on_error:
            self.on_error()
