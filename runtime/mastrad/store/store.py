"""The store: one database, and an object for each group of its tables."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from mastrad.actors.supervisor import ChildSpec, Supervisor
from mastrad.store.connection import Owners
from mastrad.store.database import Database
from mastrad.store.editor import AgentStore, WorkspaceStore
from mastrad.store.memory import MemoryStore
from mastrad.store.runs import RunStore
from mastrad.store.schedules import ScheduleStore
from mastrad.store.scores import ScoreStore
from mastrad.store.signals import SignalStore
from mastrad.store.threads import ThreadStore


class Store:
    def __init__(self, database: Database, owners: Owners) -> None:
        self.database, self.owners = database, owners
        self.runs = RunStore(database, owners)
        self.signals = SignalStore(database, owners.own)
        self.memory = MemoryStore(database)
        self.threads = ThreadStore(database, owners)
        self.scores = ScoreStore(database, owners)
        self.schedules = ScheduleStore(database)
        self.agents = AgentStore(database)
        self.workspaces = WorkspaceStore(database)


@contextlib.asynccontextmanager
async def open_store(state: Path, supervisor: Supervisor) -> AsyncIterator[Store]:
    owners = Owners(state / "owners")
    database = Database(state / "mastra.db", owners)

    def report() -> dict[str, str]:
        error = database.check()
        return {"state": "failed", "error": error.message} if error else {}

    await supervisor.start(ChildSpec("store", database.serve, database.close, report))
    try:
        yield Store(database, owners)
    finally:
        database.stopping = True
