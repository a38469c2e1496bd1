"""The state of each schedule. Its definition is in its file."""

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


@attrs.frozen
class ScheduleStore:
    _database: Database

    async def get(self, id: str) -> ScheduleState:
        rows = await self._database.query(f"{_ALL} WHERE id = :id", id=id)
        return ScheduleState(*rows[0][1:]) if rows else ScheduleState()

    async def all(self) -> dict[str, ScheduleState]:
        return {id: ScheduleState(*rest) for id, *rest in await self._database.query(_ALL)}

    async def change(self, id: str, **columns: Any) -> None:
        """Sets those columns alone, so that a fire never undoes a pause."""
        assignments = ", ".join(f"{column} = :{column}" for column in columns)
        sql = f"""INSERT INTO schedules (id, {", ".join(columns)})
            VALUES (:id, :{", :".join(columns)}) ON CONFLICT (id) DO UPDATE SET {assignments}"""
        await self._database.execute(sql, id=id, **columns)
