"""Signals, by which any process asks something of a run's worker, and the deltas relayed back."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from mastrad.core.convert import converter, pack, unpack
from mastrad.core.events import Entry
from mastrad.store.database import Database
from mastrad.store.journal import Claim, read_entry

Kind = Literal["cancel", "watch", "answer"]


@attrs.frozen
class Signal:
    type: Kind
    answers: int | None = None
    """For an answer, the `n` of the entry that waits for it."""
    entry: Entry | None = None
    """For an answer, what the worker is to append to the journal."""


@attrs.frozen
class SignalStore:
    _database: Database
    _owner: str

    async def send(self, run_id: str, signal: Signal) -> None:
        """Stores a signal, unless its run has been deleted."""
        sql = """INSERT INTO signals (run_id, type, answers, entry_type, entry)
            SELECT run_id, :type, :answers, :entry_type, :entry FROM runs WHERE run_id = :run_id"""
        entry, values = signal.entry, {"type": signal.type, "answers": signal.answers}
        kind, body = entry and entry.type, pack(converter.unstructure(entry))
        await self._database.execute(sql, **values, run_id=run_id, entry_type=kind, entry=body)

    async def unread(self, run_id: str) -> dict[int, Signal]:
        """Reads a run's signals by id, oldest first."""
        sql = """SELECT id, type, answers, entry_type, entry FROM signals
            WHERE run_id = :run_id ORDER BY id"""
        rows = await self._database.query(sql, run_id=run_id)
        return {
            id: Signal(kind, answers, read_entry(entry_type, entry) if entry_type else None)
            for id, kind, answers, entry_type, entry in rows
        }

    def delete(self, claim: Claim, ids: Sequence[int]) -> None:
        for id in ids:
            claim.execute("DELETE FROM signals WHERE id = :id", id=id)

    async def for_own_workers(self) -> list[tuple[str, Kind]]:
        """Lists the cancels and watches of the runs that this process is running."""
        sql = """SELECT DISTINCT run_id, type FROM signals CROSS JOIN runs USING (run_id)
            WHERE type != 'answer' AND owner = :owner AND status = 'running'"""
        return await self._database.query(sql, owner=self._owner)

    async def delete_stale(self) -> None:
        """Deletes the signals that came too late for their worker, and that no other can use."""
        sql = """SELECT signals.id FROM signals CROSS JOIN runs USING (run_id)
            WHERE request IS NULL OR (type = 'watch' AND status != 'running')"""
        if await self._database.query(sql):
            await self._database.execute(f"DELETE FROM signals WHERE id IN ({sql})")

    def relay(self, claim: Claim, seq: int, events: Sequence[dict[str, Any]]) -> None:
        """Stores the events up to `seq` that the journal lacks, and takes the watch signals."""
        values = {"run_id": claim.run_id, "seq": seq}
        if events:
            sql = "INSERT INTO relayed VALUES (:run_id, :seq, :events)"
            claim.execute(sql, **values, events=pack(events))
        # The same batch may release the run, with a later `seq`.
        claim.execute("UPDATE runs SET seq = :seq WHERE run_id = :run_id AND seq < :seq", **values)
        claim.execute("DELETE FROM signals WHERE run_id = :run_id AND type = 'watch'", **values)

    def end_relay(self, claim: Claim) -> None:
        claim.execute("DELETE FROM relayed WHERE run_id = :run_id", run_id=claim.run_id)

    async def relayed(self, run_id: str, after: int) -> list[dict[str, Any]]:
        sql = "SELECT events FROM relayed WHERE run_id = :run_id AND seq > :after ORDER BY seq"
        rows = await self._database.query(sql, run_id=run_id, after=after)
        return [event for (events,) in rows for event in unpack(events)]
