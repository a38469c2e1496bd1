"""A thread's earlier turns as a run reads them, and what is stored to be read in their place."""

import sqlite3
from collections.abc import AsyncGenerator
from typing import Any, cast

import attrs
import trio

from mastrad.core.convert import converter, pack
from mastrad.core.events import Entry, Summary, TripwireFired
from mastrad.core.messages import AnyMessage
from mastrad.core.results import Status
from mastrad.store.database import Database, Unit
from mastrad.store.journal import Claim, read_entry
from mastrad.store.paging import ALL

PAGE = 250  # entries, which are decoded on the event loop at one go
SMALL = 2**15  # bytes; a larger entry is read by itself, and decoded in a thread

REPLACEMENT = "LEFT JOIN replacements x ON x.run_id = j.run_id AND x.n = j.n"
# `length` reads none of a blob, unless it is given an expression.
SMALL_BODY = f"""CASE WHEN x.n IS NULL AND length(j.body) <= {SMALL} THEN j.body
    WHEN length(x.body) <= {SMALL} THEN x.body END"""

# With `r.id`, SQLite follows the indexes and sorts nothing.
_NEWEST_FIRST = "ORDER BY r.turn DESC, r.id DESC, j.n DESC"
_SUMMARY = f"""SELECT j.body FROM runs r JOIN journal j USING (run_id)
    WHERE r.thread = :thread AND r.in_history AND r.turn <= :turn
    AND j.job = '' AND j.type = 'summary' {_NEWEST_FIRST} LIMIT 1"""
_PAGE = f"""SELECT r.turn, r.run_id, r.status, j.n, j.type, x.since, {SMALL_BODY}
    FROM runs r LEFT JOIN journal j ON j.run_id = r.run_id AND j.job = ''
        AND j.n < CASE WHEN r.turn = :turn THEN :n ELSE {ALL} END
        AND j.type IN ('message', 'reply', 'tool-result', 'tripwire') {REPLACEMENT}
    WHERE r.thread = :thread AND r.in_history AND r.turn > :after AND r.turn <= :turn
    {_NEWEST_FIRST} LIMIT :limit"""
_LEAVE_OUT = """UPDATE runs SET in_history = FALSE WHERE run_id = :run_id AND request IS NULL
    AND NOT EXISTS (SELECT 1 FROM journal WHERE run_id = :run_id AND type = 'summary')"""
_REPLACE = """INSERT INTO replacements
    SELECT run_id, :n, :since, :refused, :body FROM runs WHERE run_id = :run_id
    ON CONFLICT (run_id, n) DO UPDATE
    SET since = :since, refused = replacements.refused OR :refused, body = :body"""


@attrs.define
class StoredTurn:
    number: int
    run_id: str
    status: Status
    entries: dict[int, AnyMessage] = attrs.Factory(dict)
    """Its messages, by their position in the run's journal."""
    tripped: bool = False


@attrs.define
class History:
    """The turns before the one that `claim` is for."""

    _database: Database
    _claim: Claim
    _thread: str
    _turn: int
    changed_in: int = 0
    """The last turn that replaced any message that has been read."""

    async def read(
        self, last_messages: int | None
    ) -> tuple[Summary | None, AsyncGenerator[StoredTurn]]:
        """Returns the last summary and the turns after it, newest first.

        With `last_messages` there is no summary, and few more than that are read ahead.
        """
        values = {"thread": self._thread, "turn": self._turn - 1, "n": ALL, "after": 0}
        values["limit"] = min(PAGE, (last_messages or PAGE) + 3)

        def read(connection: sqlite3.Connection) -> tuple[Summary | None, list[Any]]:
            summary, own = None, {"thread": self._thread, "turn": self._turn}
            if not last_messages and (row := connection.execute(_SUMMARY, own).fetchone()):
                summary = cast(Summary, read_entry("summary", row[0]))
                values["after"] = summary.through
            return summary, connection.execute(_PAGE, values).fetchall()

        # A turn needs the writer anyway. On a reader of its own, it would cost a fifth more CPU.
        summary, rows = await self._database.complete(Unit(read))
        return summary, self._turns(rows, values)

    def leave_out(self, run_id: str) -> None:
        """Keeps an ended turn from being read again, unless it holds a summary."""
        self._claim.execute(_LEAVE_OUT, run_id=run_id)

    def replace(self, run_id: str, n: int, message: AnyMessage, *, refused: bool = False) -> None:
        """Stores what is read from now on in an entry's place. `refused` text is not recalled."""
        body, self.changed_in = pack(converter.unstructure(message)), self._turn
        self._claim.execute(
            _REPLACE, run_id=run_id, n=n, since=self._turn, refused=refused, body=body
        )

    async def _turns(self, rows: list[Any], values: dict[str, Any]) -> AsyncGenerator[StoredTurn]:
        turn = None
        while True:
            for number, run_id, status, n, kind, since, body in rows:
                if turn and turn.number != number:
                    yield _in_order(turn)
                if not turn or turn.number != number:
                    turn = StoredTurn(number, run_id, status)
                if since:
                    self.changed_in = max(self.changed_in, since)
                if body:
                    _add(turn, n, read_entry(kind, body))
                elif kind:
                    _add(turn, n, await read_large(self._database, run_id, n))
            if len(rows) < values["limit"]:
                break
            values |= {"turn": number, "n": n or 0, "limit": PAGE}
            rows = await self._database.query(_PAGE, **values)
        if turn:
            yield _in_order(turn)


async def read_large(database: Database, run_id: str, n: int) -> Entry | None:
    """Reads one entry, or its replacement. Returns `None` if it has been deleted."""
    sql = f"""SELECT j.type, coalesce(x.body, j.body) FROM journal j {REPLACEMENT}
        WHERE j.run_id = :run_id AND j.n = :n"""
    rows = await database.query(sql, run_id=run_id, n=n)
    return await trio.to_thread.run_sync(read_entry, *rows[0]) if rows else None


def _add(turn: StoredTurn, n: int, entry: Entry | None) -> None:
    if isinstance(entry, TripwireFired):
        turn.tripped |= not entry.retry
    elif entry:
        turn.entries[n] = cast(AnyMessage, entry)


def _in_order(turn: StoredTurn) -> StoredTurn:
    turn.entries = dict(reversed(turn.entries.items()))
    return turn
