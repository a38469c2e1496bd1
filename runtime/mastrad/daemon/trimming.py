"""Gives freed memory back to the system. By itself, glibc keeps most of its peak use."""

import ctypes

import trio

from mastrad.runtime import Runtime

INTERVAL = 10.0


async def trim_when_idle(runtime: Runtime, *, task_status: trio.TaskStatus[None]) -> None:
    task_status.started()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # other allocators have none
    while True:
        await trio.sleep(INTERVAL)
        if trim and not len(runtime.runs):
            trim(0)
