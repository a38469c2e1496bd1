"""The workspaces that are saved through the editor."""

import time
from typing import Any

import attrs

from mastrad.core.convert import pack, unpack
from mastrad.store.database import Database

_ALL = "SELECT id, body, created_at, updated_at FROM workspaces"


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
