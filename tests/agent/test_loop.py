import dataclasses

import attrs
import pytest
import trio

from mastrad import MastradError, RunContext
from mastrad.core.messages import Usage
from tests.support.provider import Gate, Refusal, call, delta, says


async def ping() -> str:
    """Pings."""
    return "pong"


async def test_a_run_from_start_to_finish(ask, provider):
    provider.script(call("ping"), "Done")
    result, events = await ask(tools=[ping])
    assert [event.type for event in events] == [
        "start",
        *("step-start", "tool-call", "tool-result", "step-finish"),
        *("step-start", "text-delta", "step-finish"),
        "finish",
    ]
    assert [event.seq for event in events] == list(range(1, 10))
    assert {(event.run_id, event.agent) for event in events} == {(result.run_id, "main")}
    assert (result.status, result.finish_reason, result.text) == ("completed", "stop", "Done")
    assert (result.model, result.steps, result.usage) == ("fake/main", 2, Usage(20, 10))
    assert result["usage"]["input_tokens"] == 20
    assert provider.requests[0]["messages"][0] == {"role": "system", "content": "You are main."}


async def test_a_delta_does_not_wait_for_the_next(open_agent, provider):
    provider.script([delta(content="One"), gate := Gate(), *says(" two")])
    async with open_agent() as app:
        async for event in (stream := app.stream("main", "Hi")):
            if event.get("text") == "One":
                gate.opened.set()
    assert stream.result.text == "One two"


@pytest.mark.parametrize(
    ("options", "reason", "steps"),
    [
        ({}, "max_steps", 25),
        ({"max_steps": 2}, "max_steps", 2),
        ({"max_total_tokens": 40}, "budget", 3),
    ],
)
async def test_a_model_that_calls_tools_for_ever_is_stopped(ask, provider, options, reason, steps):
    provider.always(lambda _: call("ping"))
    result, _ = await ask(tools=[ping], options=options)
    assert (result.status, result.finish_reason, result.steps) == ("completed", reason, steps)


async def test_the_deadline_keeps_the_text_so_far(open_agent, provider, clock):
    provider.script([delta(content="So far"), gate := Gate()])
    async with open_agent() as app:
        async for event in (stream := app.stream("main", "Hi", options={"timeout": 30})):
            if event.type == "text-delta":
                clock.skip(30)
    result = stream.result
    assert (result.status, result.finish_reason, result.text) == ("completed", "timeout", "So far")
    assert gate.hung_up.wait(20)


@pytest.mark.parametrize(("theirs", "ours"), [("length", "length"), ("content_filter", "refusal")])
async def test_a_reply_that_was_cut_short_says_so(ask, provider, theirs, ours):
    provider.script(says("Par", finish=theirs))
    assert (await ask())[0].finish_reason == ours


async def test_a_failure_is_a_result_with_an_error_event(ask, provider):
    provider.script(Refusal(400, {"error": {"message": "maximum context length is 8"}}))
    result, events = await ask()
    assert (result.status, result.error.code) == ("failed", "context_too_long")
    assert [event.type for event in events[-2:]] == ["error", "finish"]


async def test_a_forced_tool_is_forced_once(ask, provider):
    provider.script(call("ping"))
    await ask(tools={"ping": ping, "other": ping}, options={"tool_choice": "ping"})
    forced = {"type": "function", "function": {"name": "ping"}}
    assert [request.get("tool_choice") for request in provider.requests] == [forced, None]


async def test_a_tool_that_is_not_active_cannot_run(ask, provider):
    provider.script(call("other"))
    await ask(tools={"ping": ping, "other": ping}, options={"active_tools": ["ping"]})
    assert [tool["function"]["name"] for tool in provider.requests[0]["tools"]] == ["ping"]
    assert "no tool 'other'" in provider.results()[0]
    result, _ = await ask(tools=[ping], options={"active_tools": ["pong"]})
    assert "Did you mean 'ping'?" in result.error.message


async def test_model_instructions_and_tools_may_depend_on_the_run(ask, provider):
    async def instructions(ctx):
        return f"Serve {ctx.resource}."

    provider.script(call("ping"), model="gold")
    result, _ = await ask(
        model=lambda ctx: f"fake/{ctx.context['tier']}",
        instructions=instructions,
        tools=lambda ctx: {"ping": ping},
        params={"resource": "ada", "context": {"tier": "gold"}},
    )
    assert (result.model, result.text) == ("fake/gold", "pong")
    assert provider.requests[0]["messages"][0]["content"] == "Serve ada."


async def test_a_function_of_the_context_that_fails_names_its_line(ask):
    result, _ = await ask(instructions=lambda ctx: ctx.context["absent"])
    assert result.status == "failed"
    assert "test_loop.py:" in result.error.message and "KeyError: 'absent'" in result.error.message


@attrs.frozen
class City:
    name: str
    people: int = attrs.field(validator=attrs.validators.gt(0))


@dataclasses.dataclass
class Town:
    name: str
    people: int


@pytest.mark.parametrize("cls", [City, Town])
async def test_structured_output_is_corrected_and_typed(open_agent, provider, cls):
    provider.script("Lyon!", '{"name": "Lyon"}', '```json\n{"name": "Lyon", "people": 5}\n```')
    async with open_agent() as app:
        result = await app.run("main", "Hi", output=cls)
    assert result.object == cls("Lyon", 5)
    last = provider.requests[-1]
    assert '"people" is a required property' in last["messages"][-1]["content"]
    assert last["response_format"]["json_schema"]["schema"]["required"] == ["name", "people"]


async def test_a_classs_own_validators_are_heard_by_the_model(open_agent, provider):
    provider.script('{"name": "Lyon", "people": 0}', '{"name": "Lyon", "people": 5}')
    async with open_agent() as app:
        assert (await app.run("main", "Hi", output=City)).object == City("Lyon", 5)
    assert "must be > 0" in provider.requests[-1]["messages"][-1]["content"]


async def test_output_that_never_fits_fails_the_run(ask, provider):
    provider.always('["a"]')
    schema = {"type": "array", "items": {"type": "integer"}}
    result, _ = await ask(default_options={"output_schema": schema})
    assert (result.status, result.error.code, result.steps) == ("failed", "invalid_output", 3)
    assert '"integer"' in provider.requests[0]["messages"][0]["content"]


async def test_a_repeated_id_joins_or_returns_the_first_run(open_agent, provider):
    provider.script([gate := Gate(), *says("Once")])
    results = []

    async def run(app):
        results.append(await app.run("main", "Hi", run_id="same"))

    async with open_agent() as app, open_agent() as other, trio.open_nursery() as nursery:
        for caller in app, app, other, other:
            nursery.start_soon(run, caller)
        await trio.to_thread.run_sync(gate.reached.wait)
        gate.opened.set()
    async with open_agent() as app:
        await run(app)
    assert ([result.text for result in results], len(provider.requests)) == (["Once"] * 5, 1)


async def test_a_run_lives_until_its_last_caller_leaves(open_agent, provider, settle):
    provider.script([gate := Gate()])
    async with open_agent() as app:
        first, second = (app.stream("main", "Hi", run_id="r") for _ in range(2))
        assert [(await anext(stream)).type for stream in (first, second)] == ["start", "start"]
        await trio.to_thread.run_sync(gate.reached.wait)
        await first.aclose()
        await settle()
        assert (await app.call("runs.get", run_id="r"))["status"] == "running"
        await second.aclose()
        assert await trio.to_thread.run_sync(gate.hung_up.wait, 20)
        assert (await app.run("main", "Hi", run_id="r")).status == "cancelled"


async def test_a_request_that_cannot_start_is_an_error(open_agent):
    async with open_agent() as app:
        with pytest.raises(MastradError, match="Did you mean 'main'") as caught:
            await app.run("mian", "Hi")
        assert caught.value.code == "agent_not_found"
        with pytest.raises(MastradError, match=r"memory\.py"):
            await app.run("main", "Hi", thread="t")
        assert await app.call("runs.list") == []
        await app.run("main", "Mine", run_id="1", resource="ada")
        with pytest.raises(MastradError, match="another resource's"):
            await app.run("main", "Hi", run_id="1", resource="bob")


@pytest.mark.parametrize("input", ["", []])
async def test_an_empty_input_is_refused(open_agent, input):
    async with open_agent() as app:
        with pytest.raises(MastradError, match="input must not be empty"):
            await app.run("main", input)


async def test_a_function_may_be_annotated_with_what_only_a_type_checker_imports(ask):
    def instructions(ctx: Absent) -> Absent:  # noqa: F821
        return "Be brief."

    def shout(text: Absent, ctx: RunContext) -> Absent:  # noqa: F821
        return text.upper()

    def short(output: Absent):  # noqa: F821
        return 1

    result, _ = await ask(instructions=instructions, output_processors=[shout], scorers=[short])
    assert result.text == "HI"
