"""Deletes old runs that belong to no thread, and the temporary files that runs left behind."""

import contextlib
import logging
import time

import trio

from mastrad.core.errors import MastradError
from mastrad.runtime import Runtime

log = logging.getLogger(__name__)

HOUR, DAY = 3600, 86400


async def delete_old_runs(runtime: Runtime, *, task_status: trio.TaskStatus[None]) -> None:
    task_status.started()
    journal = runtime.host.journal
    while True:
        with contextlib.suppress(MastradError):  # a store in trouble says so in the status
            days = runtime.project.settings.daemon.retention_days
            if days and (count := await journal.delete_finished(time.time() - days * DAY)):
                log.info("deleted %d runs that finished over %g days ago", count, days)
            await runtime.host.workspaces.discard_abandoned(journal.unfinished)
        await trio.sleep(HOUR)
