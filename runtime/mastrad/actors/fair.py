"""A capacity limiter that no one borrower can exhaust."""

from collections.abc import Hashable

import attrs
import trio


@attrs.define(eq=False)
class FairLimiter:
    """Lends a token only to a key that holds fewer than are free.

    So one key gets half of them at most, the next one half of the rest, and a newcomer finds some
    left. A token that comes back goes to the waiting key that holds the fewest.
    """

    _total: int
    borrowed: int = attrs.field(default=0, init=False)
    _held: dict[Hashable, int] = attrs.Factory(dict)
    _waiting: dict[Hashable, trio.lowlevel.ParkingLot] = attrs.Factory(dict)

    @property
    def total(self) -> int:
        return self._total

    @total.setter
    def total(self, total: int) -> None:
        self._total = total
        self._wake()

    def held(self, key: Hashable) -> int:
        return self._held.get(key, 0)

    def has_room(self, key: Hashable) -> bool:
        return self.held(key) < self._total - self.borrowed

    def take(self, key: Hashable) -> None:
        """Borrows a token whether or not there is room."""
        self._held[key] = self.held(key) + 1
        self.borrowed += 1

    async def acquire(self, key: Hashable) -> None:
        """Borrows a token. It is a checkpoint only if it has to wait."""
        if self.has_room(key):
            self.take(key)
            return
        lot = self._waiting.setdefault(key, trio.lowlevel.ParkingLot())
        try:
            await lot.park()  # whoever wakes it has taken its token
        finally:
            if not lot and self._waiting.get(key) is lot:
                del self._waiting[key]

    def release(self, key: Hashable) -> None:
        self.borrowed -= 1
        if left := self._held.pop(key) - 1:
            self._held[key] = left
        self._wake()

    def hold(self, key: Hashable) -> _Hold:
        """Returns an async context manager that borrows a token."""
        return _Hold(self, key)

    def _wake(self) -> None:
        while self._waiting and self.has_room(key := self._next_key()):
            lot = self._waiting.pop(key)
            if lot.unpark():
                self.take(key)
            if lot:
                self._waiting[key] = lot  # last among its equals

    def _next_key(self) -> Hashable:
        for key in self._waiting:
            if key not in self._held:
                return key
        return min(self._waiting, key=self.held)


@attrs.frozen
class _Hold:
    _limiter: FairLimiter
    _key: Hashable

    async def __aenter__(self) -> None:
        await self._limiter.acquire(self._key)

    async def __aexit__(self, *_: object) -> None:
        self._limiter.release(self._key)
