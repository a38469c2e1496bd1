"""What a run holds while it is in flight, and after it has ended."""

import gc
import tracemalloc

from mastrad.job.run import Run
from tests.support.provider import Gate, delta, says


async def test_a_run_is_freed_as_it_ends_without_the_garbage_collector(open_agent):
    async with open_agent() as app:
        gc.disable()
        try:
            for _ in range(10):
                await app.run("main", "Hi", resource="freed")
            kept = [o for o in gc.get_objects() if type(o) is Run and o.resource == "freed"]
        finally:
            gc.enable()
    assert len(kept) <= 1  # the last one may still be in the hands of its mailbox


async def test_a_request_is_not_held_while_its_reply_streams(open_agent, provider):
    size = 2**20
    provider.script([delta(content="a"), Gate(), *says("b")])
    async with open_agent(instructions="x" * size) as app:
        tracemalloc.start()
        try:
            async with app.stream("main", "Hi") as stream:
                while (await anext(stream)).type != "text-delta":
                    pass
                held = tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()
    ours = held.filter_traces([tracemalloc.Filter(True, "*/mastrad/models/*")])
    assert sum(trace.size for trace in ours.traces) < size
