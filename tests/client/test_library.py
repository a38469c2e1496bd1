import trio

from mastrad import RunContext
from mastrad.library import HIGH_WATER
from tests.support.provider import call


async def test_a_stream_that_is_read_late_loses_nothing(open_agent, provider):
    lines, emitted = [str(n) for n in range(3 * HIGH_WATER)], trio.Event()

    async def count(ctx: RunContext) -> str:
        """Counts."""
        for line in lines:
            ctx.emit(line)
        emitted.set()
        return "counted"

    provider.script(call("count"), "Done")
    async with open_agent(tools=[count]) as app:
        stream = app.stream("main", "Hi")
        await emitted.wait()
        events = [event async for event in stream]
    assert [event.text for event in events if event.type == "tool-output"] == lines
    assert stream.result.text == "Done"
