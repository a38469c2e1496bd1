"""An agent or a workflow as an actor: a mailbox, and a task for each job."""

from typing import Protocol

import trio

from mastrad.actors.bus import Bus, Request
from mastrad.actors.supervisor import ChildSpec
from mastrad.job.job import Executor


class JobRequest(Request, Protocol):
    """A delegated job, or the worker of a root job."""

    async def serve(self, executor: Executor) -> None: ...


def job_actor(address: str, bus: Bus[JobRequest], executor: Executor) -> ChildSpec:
    mailbox = bus.open(address)

    @trio.lowlevel.enable_ki_protection
    async def serve(request: JobRequest) -> None:
        await request.serve(executor)

    async def run(*, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        await mailbox.serve(serve)

    def report() -> dict[str, int]:
        return {"runs": mailbox.active, "abandoned_threads": executor.threads.abandoned}

    return ChildSpec(address, run, on_park=mailbox.close, report=report)
