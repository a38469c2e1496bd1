import random

import pytest
import trio
import trio.testing

from mastrad.actors.fair import FairLimiter


async def hold(limiter, key, until):
    async with limiter.hold(key):
        await until.wait()


async def test_each_key_gets_half_of_what_is_left():
    limiter, end = FairLimiter(64), trio.Event()
    async with trio.open_nursery() as nursery:
        for key in "abc":
            for _ in range(100):
                nursery.start_soon(hold, limiter, key, end)
            await trio.testing.wait_all_tasks_blocked()
        assert [limiter.held(key) for key in "abc"] == [32, 16, 8]
        end.set()
    assert limiter.borrowed == 0


async def test_a_token_goes_to_the_key_that_holds_the_fewest():
    limiter, end = FairLimiter(4), trio.Event()
    for key in "aabc":
        limiter.take(key)
    async with trio.open_nursery() as nursery:
        for key in "ad":
            nursery.start_soon(hold, limiter, key, end)
            await trio.testing.wait_all_tasks_blocked()
        limiter.release("a")
        assert (limiter.held("a"), limiter.held("d")) == (1, 1)
        limiter.total = 8
        assert limiter.held("a") == 2
        end.set()


@pytest.mark.parametrize("seed", range(20))
async def test_no_token_is_lost_or_made_up_under_cancellation(autojump_clock, seed):
    rng = random.Random(seed)
    limiter = FairLimiter(rng.randint(1, 9))

    async def borrow(key, patience):
        await trio.sleep(rng.randint(0, 5))
        with trio.move_on_after(patience):
            async with limiter.hold(key):
                assert limiter.borrowed <= limiter.total
                assert limiter.held(key) <= (limiter.total + 1) // 2
                await trio.sleep(rng.randint(0, 3))
            return
        assert patience < 1000

    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(borrow, rng.choice("abcd"), rng.choice([1, 2, 5, 1000]))
    assert (limiter.borrowed, limiter._held, limiter._waiting) == (0, {}, {})
