"""The definitions that are in service: a project's own, joined with the stored agents."""

import logging
from collections.abc import Awaitable, Callable

import trio

from mastrad.agent.spec import AgentSpec
from mastrad.core.errors import MastradError, suggest
from mastrad.definitions import Definitions, RootSpec
from mastrad.job.run import WORKFLOW
from mastrad.project.project import Joined, Project
from mastrad.store.editor import AgentStore, SavedAgent

log = logging.getLogger(__name__)

Listener = Callable[[Project], Awaitable[None]]


class Directory:
    def __init__(
        self, written: Project, store: AgentStore, before: Listener, after: Listener
    ) -> None:
        """`before` and `after` are called around each swap, with the new project."""
        self.written = written
        """What the project's files and code define."""
        self.joined = Joined(written)
        self.problems: list[str] = []
        """The errors that keep what is on disk out of service."""
        self._store, self._before, self._after = store, before, after
        self._saved: dict[str, SavedAgent] = {}
        self._swapping = trio.Lock()

    @property
    def project(self) -> Project:
        return self.joined.project

    @property
    def definitions(self) -> Definitions:
        return self.joined.project.definitions

    def is_stored(self, id: str) -> bool:
        return id in self.joined.checked

    async def find(self, id: str) -> RootSpec:
        """Finds a top-level agent or a workflow. A stored one is as any process last saved it."""
        if id not in self.written.definitions.roots:
            await self.refresh()
        if found := self.definitions.runnables.get(id):
            return found
        if fault := self.joined.faults.get(id):
            raise MastradError("invalid_config", f"stored agent {id!r} is out of service: {fault}")
        kind, known = "agent", list(self.definitions.roots)
        if id.startswith(WORKFLOW):
            kind, known = "workflow", [each.name for each in self.definitions.workflows.values()]
        id = id.removeprefix(WORKFLOW)
        lines = [f"there is no {kind} {id!r}. {suggest(id, known)}", *self.problems]
        raise MastradError(f"{kind}_not_found", "\n".join(lines))

    async def agent(self, id: str) -> AgentSpec:
        if not isinstance(found := await self.find(id), AgentSpec):
            raise MastradError("agent_not_found", f"{id!r} is a workflow. See `workflows.run`.")
        return found

    async def agent_at(self, path: str) -> AgentSpec:
        """Finds an agent or a sub-agent by its path, such as `lead/researcher`."""
        top, *keys = path.split("/")
        agent = await self.agent(top)
        for key in keys:
            if not (child := agent.children.get(key)):
                message = f"{agent.id!r} has no sub-agent {key!r}. {suggest(key, agent.children)}"
                raise MastradError("agent_not_found", message)
            agent = await self.agent(child) if isinstance(child, str) else child
        return agent

    async def refresh(self) -> dict[str, SavedAgent]:
        """Puts the stored agents into service if they have changed, and returns them by id."""
        if await self._store.all() != self._saved:
            await self.swap()
        return self._saved

    async def swap(self, written: Project | None = None) -> list[str]:
        """Has new runs use `written` and today's stored agents. Returns the ids that changed."""
        async with self._swapping:
            written, old, saved = written or self.written, self.joined, await self._store.all()
            new = Joined(written)
            if saved:  # a project with no stored agent never loads the code that checks one
                from mastrad.project.stored import join

                new = join(written, {id: each.body for id, each in saved.items()}, old)
            with trio.CancelScope(shield=True):  # a client that leaves must not leave half a swap
                await self._before(new.project)
                self.written, self.joined, self._saved = written, new, saved
                await self._after(new.project)
        for id, fault in new.faults.items():
            if str(fault) != str(old.faults.get(id)):
                log.warning("stored agent %r is out of service: %s", id, fault)
        before, after = old.project.definitions.runnables, new.project.definitions.runnables
        return [id for id in {**before, **after} if before.get(id) is not after.get(id)]
