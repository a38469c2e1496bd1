"""Named, bounded mailboxes, which outlive the restarts of the actors that read them."""

from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from mastrad.core.errors import MastradError

CAPACITY = 10_000


class Request(Protocol):
    def refuse(self, error: MastradError) -> None:
        """Tells the sender that nobody will read this."""


class Mailbox[R: Request]:
    def __init__(self, address: str) -> None:
        self._address = address
        self._send, self._requests = trio.open_memory_channel[R](CAPACITY)
        self._closed: MastradError | None = None
        self._tasks: trio.Nursery | None = None

    @property
    def active(self) -> int:
        return len(self._tasks.child_tasks) if self._tasks else 0

    def deliver(self, request: R) -> None:
        """Queues the request, or refuses it if the mailbox is full or closed."""
        if self._closed:
            request.refuse(self._closed)
            return
        try:
            self._send.send_nowait(request)
        except trio.WouldBlock:
            message = f"{self._address} has {CAPACITY} jobs waiting. Try again later."
            request.refuse(MastradError("overloaded", message))

    async def serve(self, handle: Callable[[R], Awaitable[None]]) -> None:
        """Gives each request a task of its own, so that none waits for another."""
        async with trio.open_nursery() as self._tasks:
            async for request in self._requests:
                self._tasks.start_soon(handle, request, name=self._address)

    def close(self, reason: MastradError) -> None:
        self._closed = reason
        for _ in range(self._requests.statistics().current_buffer_used):
            self._requests.receive_nowait().refuse(reason)


class Bus[R: Request]:
    def __init__(self) -> None:
        self._mailboxes: dict[str, Mailbox[R]] = {}

    def open(self, address: str) -> Mailbox[R]:
        mailbox = self._mailboxes[address] = Mailbox[R](address)
        return mailbox

    def remove(self, address: str) -> None:
        del self._mailboxes[address]

    def send(self, address: str, request: R) -> None:
        if mailbox := self._mailboxes.get(address):
            mailbox.deliver(request)
        else:
            request.refuse(MastradError("actor_stopped", f"{address} has been removed."))
