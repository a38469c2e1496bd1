import asyncio
import contextlib
import dataclasses
import datetime
import logging
import sys
import threading
import time

import pytest
import trio

from mastrad import RunContext, tool
from mastrad.agent.calls import MAX_CALLS
from mastrad.tools.invoke import MAX_RESULT
from mastrad.tools.threads import SLOTS_FOR_RUN
from tests.support.provider import call, calls


async def outcome(ask, provider, function):
    """The `tool-result` event of one call, which the run must survive."""
    provider.script(call("t"), "Fine")
    result, events = await ask(tools={"t": function})
    assert (result.status, result.text) == ("completed", "Fine")
    return next(event for event in events if event.type == "tool-result")


async def test_calls_run_side_by_side_and_answer_in_call_order(ask, provider):
    second_done = trio.Event()

    async def first():
        await second_done.wait()
        return 1

    async def second():
        second_done.set()
        return {"n": 2}

    provider.script(calls(("first", {}), ("second", "")))
    _, events = await ask(tools=[first, second])
    assert [e.result for e in events if e.type == "tool-result"] == [{"n": 2}, 1]
    assert provider.results() == ["1", '{"n":2}']


async def test_sync_tools_get_more_threads_than_trios_forty(ask, provider):
    barrier = threading.Barrier(60, timeout=20)
    provider.script(calls(*[("meet", {})] * 60))
    await ask(tools={"meet": lambda: barrier.wait()})
    assert sorted(map(int, provider.results())) == list(range(60))


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("add", '{"a": 1', "truncated"),
        ("add", "[1]", "object"),
        ("add", {"a": "1"}, 'a: "1" is not of type "integer"'),
        ("add", "[" * 5000, "invalid"),
        ("ad d", {}, "Did you mean 'add'?"),
    ],
)
async def test_a_bad_call_never_runs_and_the_model_learns_why(ask, provider, name, arguments, said):
    ran = []

    def add(a: int):
        ran.append(a)

    provider.script(calls((name, arguments)))
    result, _ = await ask(tools=[add])
    assert (ran, result.status) == ([], "completed")
    assert said in provider.results()[0]


async def test_calls_past_the_limit_are_refused(ask, provider):
    async def nothing():
        return "ran"

    provider.script(calls(*[("nothing", {})] * (MAX_CALLS + 1)))
    await ask(tools=[nothing])
    assert provider.results().count("ran") == MAX_CALLS


def raises(error):
    def function():
        raise error

    return function


async def exits():
    sys.exit(3)


async def two_faults():
    async def fail(error):
        raise error

    async with trio.open_nursery() as nursery:
        nursery.start_soon(fail, OSError("same"))
        nursery.start_soon(fail, OSError("same"))


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (raises(ValueError("bad city")), "ValueError: bad city"),
        (raises(SystemExit(2)), "SystemExit: 2"),
        (raises(KeyboardInterrupt()), "KeyboardInterrupt"),
        (exits, "SystemExit: 3"),
        (two_faults, "OSError: same; OSError: same"),
        (tool(backend="asyncio")(lambda: exits()), "SystemExit: 3"),
    ],
)
async def test_whatever_a_tool_raises_is_an_error_result(ask, provider, function, said):
    event = await outcome(ask, provider, function)
    assert (event.is_error, event.result) == (True, said)


async def test_a_thread_that_times_out_is_abandoned_and_told(ask, provider, clock):
    noticed = threading.Event()

    @tool(timeout=30)
    def slow(ctx: RunContext):
        clock.skip(30)
        while not ctx.cancelled:
            time.sleep(0.005)
        noticed.set()

    event = await outcome(ask, provider, slow)
    assert event.is_error and "timed out" in event.result and "effect is unknown" in event.result
    assert noticed.wait(20)


@pytest.mark.parametrize("seconds", [0, 0.001])
async def test_asyncio_needs_its_backend(ask, provider, seconds):
    async def nap():
        await asyncio.sleep(seconds)
        return "rested"

    assert 'backend="asyncio"' in (await outcome(ask, provider, nap)).result
    assert (await outcome(ask, provider, tool(backend="asyncio")(nap))).result == "rested"


async def test_an_asyncio_tool_is_cancelled_before_its_result_is_given(ask, provider, clock):
    cleaned = []

    @tool(backend="asyncio", timeout=30)
    async def stuck():
        try:
            clock.skip(30)
            await asyncio.sleep(100)
        finally:
            cleaned.append(True)

    assert "timed out" in (await outcome(ask, provider, stuck)).result
    assert cleaned == [True]


@dataclasses.dataclass
class Day:
    date: datetime.date


def cycle():
    (loop := []).append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, None),
        (b"caf\xe9", "caf\ufffd"),
        ("lone \ud800", "lone ?"),
        ({1: {2**70}}, {"1": [str(2**70)]}),
        (Day(datetime.date(2027, 1, 2)), {"date": "2027-01-02"}),
        (range(2), "range(0, 2)"),
        ("x" * (MAX_RESULT + 5), "x" * MAX_RESULT + "\n[5 more characters were cut]"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_result_is_made_safe(ask, provider, value, expected):
    assert (await outcome(ask, provider, lambda: value)).result == expected


async def test_a_result_that_holds_itself_is_an_error(ask, provider):
    assert "the tool ran, but" in (await outcome(ask, provider, cycle)).result


@pytest.mark.parametrize("kind", ["sync", "trio", "asyncio"])
async def test_the_context_is_filled_in_and_emits_from_anywhere(ask, provider, kind):
    log = []

    @contextlib.asynccontextmanager
    async def lifespan():
        log.append("open")
        yield "pool"
        log.append("closed")

    def look(ctx: RunContext):
        ctx.emit("working")
        return [ctx.run_id, ctx.resource, ctx.context, ctx.deps, ctx.cancelled]

    async def later(ctx: RunContext):
        return look(ctx)

    function = look if kind == "sync" else tool(backend=kind)(later)
    provider.script(call("t"))
    params = {"run_id": "r", "resource": "ada", "context": {"k": 1}}
    _, events = await ask(tools={"t": function}, lifespan=lifespan, params=params)
    output, result = events[3:5]
    assert (output.type, output.text) == ("tool-output", "working")
    assert result.result == ["r", "ada", {"k": 1}, "pool", False]
    assert log == ["open", "closed"]


async def test_the_watchdog_names_what_blocks_the_loop(ask, provider, caplog):
    async def hog():
        deadline = time.monotonic() + 20
        while "blocks the event loop" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.02)

    with caplog.at_level(logging.WARNING):
        await outcome(ask, provider, hog)
    assert "in hog" in caplog.text


async def test_abandoned_threads_do_not_starve_the_agent(ask, provider, clock):
    release, all_hang = threading.Event(), threading.Barrier(SLOTS_FOR_RUN, lambda: clock.skip(30))
    provider.script(calls(*[("hang", {})] * SLOTS_FOR_RUN), call("quick"))
    tools = {
        "hang": tool(timeout=30)(lambda: (all_hang.wait(), release.wait())),
        "quick": lambda: "ran",
    }
    result, _ = await ask(tools=tools)
    release.set()
    assert result.text == "ran"


async def test_a_token_in_the_context_stays_out_of_errors(ask, provider):
    def leak(ctx: RunContext):
        raise OSError(f"401 for /me?t={ctx.context['user']['token']}")

    provider.script(call("leak"))
    result, _ = await ask(tools=[leak], params={"context": {"user": {"token": "0123456789"}}})
    assert result.text == "OSError: 401 for /me?t=[token]"


async def test_a_lifespan_is_left_whatever_happens_inside(open_agent, caplog):
    @contextlib.asynccontextmanager
    async def lifespan():
        async with trio.open_nursery():
            yield
        raise OSError("close failed")

    with pytest.raises(KeyError):
        async with open_agent(lifespan=lifespan):
            raise KeyError
    assert "the lifespan failed: OSError: close failed" in caplog.text
