"""The bounded buffer between runs and a client that may read slowly."""

import attrs
import trio

HIGH_WATER = 2**20
MAX_SIZE = 256 * 2**20
STALL_TIMEOUT = 60.0  # a client that reads nothing for this long is disconnected


@attrs.define
class OutputBuffer[T]:
    """Holds output for one reader. `put` never waits, so producers call `wait_writable`.

    Above `high_water` that call blocks. Above `max_size` the buffer aborts, and cancels `scope`.
    """

    scope: trio.CancelScope
    high_water: int = HIGH_WATER
    max_size: float = MAX_SIZE
    size: int = attrs.field(default=0, init=False)
    closed: bool = attrs.field(default=False, init=False)
    _items: list[T] = attrs.Factory(list)
    _taken: int = 0
    _reader: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    _producers: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)

    def put(self, item: T, size: int) -> None:
        if self.size > self.max_size:
            self.abort()
        elif not self.closed:
            if not self._items:
                self._reader.unpark_all()
            self._items.append(item)
            self.size += size

    async def wait_writable(self) -> None:
        while self.size > self.high_water and not self.closed:
            await self._producers.park()

    async def take(self) -> list[T]:
        """Waits for items, and returns them all; none once the buffer is closed and empty.

        They count towards `size` until the next call, by when the reader has passed them on.
        """
        self.size -= self._taken
        self._taken = 0
        if self._producers and self.size <= self.high_water:
            self._producers.unpark_all()
        while not self._items and not self.closed:
            await self._reader.park()
        items, self._items, self._taken = self._items, [], self.size
        return items

    def close(self) -> None:
        """Ends the output. What is in the buffer can still be taken, and later items are lost."""
        self.closed = True
        self._reader.unpark_all()
        self._producers.unpark_all()

    def abort(self) -> None:
        """Gives up on the reader: drops the output, and cancels `scope`."""
        self.close()
        self._items.clear()
        self.size = self._taken = 0
        self.scope.cancel()
