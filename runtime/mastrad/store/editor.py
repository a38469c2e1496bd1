"""The agents and workspaces that are saved through the editor. An agent keeps its versions."""

import time
from typing import Any

import attrs

from mastrad.core.convert import pack, unpack
from mastrad.store.database import Database
from mastrad.store.paging import Page, select_page

_VERSIONS = """SELECT id, version, body,
    (SELECT saved_at FROM agents v WHERE v.id = agents.id AND v.version = 1), saved_at
    FROM agents"""
_ALL = "SELECT id, body, created_at, updated_at FROM workspaces"


@attrs.frozen
class SavedAgent:
    id: str
    version: int
    body: dict[str, Any] = attrs.field(converter=unpack)
    created_at: float
    updated_at: float


class AgentStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[tuple[str, int, float], SavedAgent] = {}

    async def all(self) -> dict[str, SavedAgent]:
        """Reads the newest version of each agent, by id. Only what has changed is decoded."""
        sql = """SELECT id, version, saved_at FROM agents WHERE (id, version) IN
            (SELECT id, max(version) FROM agents GROUP BY id) ORDER BY id"""
        newest = {}
        for key in await self._database.query(sql):
            if known := self._known.get(key):
                newest[key] = known
            elif found := await self.versions(key[0], Page(1)):
                newest[key] = found[0]
        self._known = newest
        return {saved.id: saved for saved in newest.values()}

    async def versions(self, id: str, page: Page) -> list[SavedAgent]:
        sql, values = select_page(f"{_VERSIONS} WHERE id = :id", ["version"], page)
        return [SavedAgent(*row) for row in await self._database.query(sql, **values, id=id)]

    async def save(self, id: str, body: dict[str, Any]) -> None:
        sql = """INSERT INTO agents
            SELECT :id, coalesce(max(version), 0) + 1, :at, :body FROM agents WHERE id = :id"""
        await self._database.execute(sql, id=id, at=time.time(), body=pack(body))

    async def delete(self, id: str) -> None:
        await self._database.execute("DELETE FROM agents WHERE id = :id", id=id)


@attrs.frozen
class SavedWorkspace:
    id: str
    body: dict[str, Any] = attrs.field(converter=unpack)
    created_at: float
    updated_at: float


@attrs.frozen
class WorkspaceStore:
    _database: Database

    async def get(self, id: str) -> SavedWorkspace | None:
        rows = await self._database.query(f"{_ALL} WHERE id = :id", id=id)
        return SavedWorkspace(*rows[0]) if rows else None

    async def all(self) -> list[SavedWorkspace]:
        return [SavedWorkspace(*row) for row in await self._database.query(f"{_ALL} ORDER BY id")]

    async def save(self, id: str, body: dict[str, Any]) -> None:
        sql = """INSERT INTO workspaces VALUES (:id, :body, :at, :at)
            ON CONFLICT (id) DO UPDATE SET body = :body, updated_at = :at"""
        await self._database.execute(sql, id=id, body=pack(body), at=time.time())

    async def delete(self, id: str) -> None:
        await self._database.execute("DELETE FROM workspaces WHERE id = :id", id=id)
