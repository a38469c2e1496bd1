"""How each schedule stands. What it says is in its file."""

from typing import Any

import attrs

from mastrad.store.database import Database

_ALL = "SELECT id, paused, rule, since, last_at, last_run_id, error FROM schedules"


@attrs.frozen
class ScheduleState:
    paused: bool = attrs.field(default=False, converter=bool)
    rule: str | None = None
    """The expression and zone that `since` goes with."""
    since: float = 0
    """Every due time up to this one has been dealt with."""
    last_at: float | None = None
    last_run_id: str | None = None
    error: str | None = None
    """Why the last due time started no run."""


class ScheduleStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, id: str) -> ScheduleState:
        rows = await self._database.read(f"{_ALL} WHERE id = ?", id)
        return ScheduleState(*rows[0][1:]) if rows else ScheduleState()

    async def all(self) -> dict[str, ScheduleState]:
        return {id: ScheduleState(*rest) for id, *rest in await self._database.read(_ALL)}

    async def change(self, id: str, **columns: Any) -> None:
        """Leaves the other columns alone, so that a fire never undoes a pause."""
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self._database.write("INSERT OR IGNORE INTO schedules (id) VALUES (?)", id)
        sql = f"UPDATE schedules SET {assignments} WHERE id = ?"
        self._database.write(sql, *columns.values(), id)
        await self._database.commit()
