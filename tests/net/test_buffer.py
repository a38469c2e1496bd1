import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from mastrad.net.buffer import OutputBuffer


@pytest.fixture
async def buffer():
    return OutputBuffer(trio.CancelScope(), high_water=2, max_size=5)


@pytest.fixture
async def blocked(buffer, nursery):
    """Fills the buffer. Returns a function that says whether a producer still waits."""
    resumed = trio.Event()

    async def produce():
        await buffer.wait_writable()
        resumed.set()

    async def is_blocked():
        await wait_all_tasks_blocked()
        return not resumed.is_set()

    buffer.put("abc", 3)
    nursery.start_soon(produce)
    assert await is_blocked()
    return is_blocked


async def test_a_producer_waits_until_the_reader_comes_back_for_more(buffer, blocked):
    assert await buffer.take() == ["abc"] and await blocked()
    buffer.put("d", 1)
    assert await buffer.take() == ["d"] and not await blocked()


async def test_an_overflow_drops_the_output_and_frees_the_producers(buffer, blocked):
    buffer.put("def", 3)
    assert not buffer.scope.cancel_called
    buffer.put("g", 1)
    assert buffer.scope.cancel_called and not await blocked()
    assert (await buffer.take(), buffer.size) == ([], 0)


async def test_what_came_before_the_close_is_still_read(buffer, blocked):
    buffer.close()
    buffer.put("late", 4)
    assert not await blocked() and not buffer.scope.cancel_called
    assert [await buffer.take(), await buffer.take()] == [["abc"], []]


async def test_a_cancelled_take_loses_nothing(buffer, autojump_clock):
    buffer.put("a", 1)
    await buffer.take()
    with trio.move_on_after(1):
        await buffer.take()
    buffer.put("b", 1)
    assert (await buffer.take(), buffer.size) == (["b"], 1)
