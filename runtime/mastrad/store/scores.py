"""Scores, and those still to be given. Both are deleted with their runs, by foreign keys."""

import sqlite3
import time
from typing import Any

import attrs

from mastrad.core.convert import unpack
from mastrad.store.connection import Owners
from mastrad.store.database import Database, Unit, pack_erasable
from mastrad.store.journal import Claim
from mastrad.store.paging import Page, select_page, where

_COLUMNS = ("id", "run_id", "agent", "scorer", "score", "reason", "error", "at")
_PENDING = "run_id = :run_id AND job = :job AND scorer = :scorer AND owner = :owner"


@attrs.frozen
class Score:
    """It has a `score` or an `error`."""

    run_id: str
    agent: str
    scorer: str
    score: float | None = None
    reason: str | None = None
    error: str | None = None


@attrs.frozen
class PendingScore:
    run_id: str
    job: str
    scorer: str
    address: str
    """That of the agent whose scorer it is."""
    body: Any = attrs.field(repr=False)
    """What the scorer needs beside the job's entries."""
    tries: int = 1


@attrs.frozen
class ScoreStore:
    _database: Database
    _owners: Owners

    def add_pending(self, claim: Claim, pending: PendingScore) -> None:
        sql = """INSERT INTO pending_scores VALUES
            (:run_id, :job, :scorer, :address, :body, :tries, :owner) ON CONFLICT DO NOTHING"""
        values = attrs.asdict(pending, recurse=False) | {"body": pack_erasable(pending.body)}
        claim.execute(sql, **values, owner=self._owners.own)

    async def adopt(self, addresses: set[str], limit: int) -> list[PendingScore]:
        """Takes over up to `limit` of the pending scores that dead processes left those agents."""
        sql = """UPDATE pending_scores SET owner = :own, tries = tries + 1
            WHERE (run_id, job, scorer) IN (SELECT run_id, job, scorer FROM pending_scores
                WHERE owner = :owner AND address = :address LIMIT :limit) AND owner = :owner
            RETURNING run_id, job, scorer, address, body, tries"""
        found = await self._database.query("SELECT DISTINCT owner, address FROM pending_scores")
        for owner, address in found:
            if address in addresses and not self._owners.is_alive(owner):
                values = {"own": self._owners.own, "owner": owner, "address": address}
                break
        else:
            return []
        values["limit"] = limit
        rows = await self._database.transact(lambda db: db.execute(sql, values).fetchall())
        return [PendingScore(*[*key, unpack(body), tries]) for *key, body, tries in rows]

    def add(self, score: Score, job: str | None) -> None:
        """Stores a score, unless its run is gone. With `job`, it replaces a pending one."""
        values = {**attrs.asdict(score), "job": job, "owner": self._owners.own, "at": time.time()}

        def add(connection: sqlite3.Connection) -> None:
            take = f"DELETE FROM pending_scores WHERE {_PENDING}"
            if job is None or connection.execute(take, values).rowcount:
                sql = """INSERT INTO scores (run_id, agent, scorer, score, reason, error, at)
                    SELECT run_id, :agent, :scorer, :score, :reason, :error, :at FROM runs
                    WHERE run_id = :run_id"""
                connection.execute(sql, values)

        self._database.submit(Unit(add))

    async def page(self, page: Page, **equal: str | None) -> list[dict[str, Any]]:
        await self._database.flush()
        sql = f"SELECT {', '.join(_COLUMNS)} FROM scores WHERE {where(equal)}"
        sql, values = select_page(sql, ["id"], page)
        rows = await self._database.query(sql, **values, **equal)
        return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
