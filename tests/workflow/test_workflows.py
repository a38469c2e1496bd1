import contextlib
import dataclasses
import datetime
import functools
import json
import random
import time

import pytest
import trio

from mastrad import Agent, Mastra, MastradError, Processor, StepFailed, tool
from mastrad.workflow import context, steps, values
from tests.support.project import agent, eventually
from tests.support.provider import call


@dataclasses.dataclass
class Order:
    item: str
    due: datetime.date


def double(n: int) -> int:
    return 2 * n


@pytest.fixture
def open_flow(project):
    """Opens the library on the workflow `flow` and the agent `main`."""

    @contextlib.asynccontextmanager
    async def opened(flow, **fields):
        agents = {"main": Agent("fake/main", instructions="Help.", **fields)}
        async with Mastra(agents=agents, workflows={"flow": flow}).open(project.root) as app:
            yield app

    return opened


@pytest.fixture
def run(open_flow):
    async def once(flow, input=None, **params):
        async with open_flow(flow) as app:
            return await app.call("workflows.run", workflow="flow", input=input, **params)

    return once


@pytest.fixture
def resume(open_flow):
    async def once(flow, result, value=None, **params):
        async with open_flow(flow) as app:
            return await app.call(
                "workflows.resume", run_id=result["run_id"], value=value, **params
            )

    return once


@pytest.fixture
def no_short_sleeps(monkeypatch):
    monkeypatch.setattr(context, "SHORT_SLEEP", 0.02)


async def test_input_steps_and_output_keep_their_types_across_a_resume(run, resume):
    made = []

    def postpone(order: Order) -> Order:
        made.append(order)
        return Order(order.item, order.due + datetime.timedelta(1))

    async def flow(ctx, input: Order) -> Order:
        order = await ctx.step(postpone, input)
        assert isinstance(order.due, datetime.date)
        return Order(await ctx.suspend(order, output=str), order.due)

    first = await run(flow, {"item": "tea", "due": "2030-01-01"})
    assert first["status"] == "suspended"
    assert first["waiting"][0]["payload"] == {"item": "tea", "due": "2030-01-02"}
    last = await resume(flow, first, "jam")
    assert (last["object"], last["steps"]) == ({"item": "jam", "due": "2030-01-02"}, 2)
    assert len(made) == 1


async def test_bad_requests_are_refused_and_lose_nothing(open_flow):
    async def flow(ctx, input: Order):
        return await ctx.suspend(output=int)

    async def refusal(method, **params):
        with pytest.raises(MastradError) as caught:
            await app.call(method, **params)
        return f"{caught.value.code}: {caught.value}"

    async with open_flow(flow) as app:
        assert "Did you mean 'flow'" in await refusal("workflows.run", workflow="flwo")
        assert "input.item" in await refusal("workflows.run", workflow="flow", input={"item": 1})
        order = {"item": "tea", "due": "2030-01-01"}
        first = await app.call("workflows.run", workflow="flow", input=order, run_id="r")
        assert "invalid_params" in await refusal("workflows.resume", run_id="r", value="one")
        for value in 1, 2:
            step = first["waiting"][0]["step"]
            last = await app.call("workflows.resume", run_id="r", value=value, step=step)
            assert last["object"] == 1
        assert "not_waiting" in await refusal("workflows.resume", run_id="r")
        (listed,) = await app.call("workflows.list")
    assert listed["input_schema"]["required"] == ["item", "due"]


async def test_a_failure_is_retried_and_then_is_the_same_on_a_resume(run, resume, monkeypatch):
    monkeypatch.setattr(context, "backoff", lambda tries: 0)
    tries = []

    def flaky(token):
        tries.append(1)
        raise ValueError(f"no luck with {token}")

    async def flow(ctx, input):
        try:
            await ctx.step(flaky, ctx.context["token"], retries=2)
        except StepFailed as failure:
            await ctx.suspend()
            return failure.cause

    last = await resume(flow, await run(flow, context={"token": "sesame-sesame"}))
    assert (last["text"], len(tries)) == ("ValueError: no luck with [token]", 3)


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (lambda ctx: ctx.step(lambda: 1 / 0), "step_failed", "ZeroDivisionError"),
        (lambda ctx: ctx.step(object), "step_failed", "no JSON form"),
        (lambda ctx: ctx.step(double, 0.25), "step_failed", "does not fit its type"),
        (lambda ctx: ctx.step(double(1)), "workflow_misuse", "ctx.step(f, x)"),
        (lambda ctx: ctx.agent("mian", "Hi"), "agent_not_found", "'main'"),
        (lambda ctx: ctx.sleep(float("inf")), "workflow_misuse", "a time that will come"),
        (lambda ctx: ctx.step(trio.sleep, 9, timeout=0.01), "step_failed", "timed out"),
        (lambda ctx: ctx.step(str), "invalid_output", "integer"),
        (lambda ctx: {}["x"], "user_code_failed", "test_workflows.py:"),
    ],
)
async def test_mistakes_fail_the_run_and_say_why(run, body, code, words):
    async def flow(ctx, input) -> int:
        return await body(ctx)

    error = (await run(flow))["error"]
    assert error["code"] == code
    assert words in error["message"]


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (lambda ctx: ctx.step(abs, 1), "step 1 of this run was `double`, and is now `abs`"),
        (lambda ctx: ctx.step(double, 2), "is now called with other arguments"),
        (lambda ctx: ctx.sleep(0), "is now `sleep`"),
        (lambda ctx: ctx.map(double, [1]), "is now a map"),
        (lambda ctx: trio.sleep(0), "is no longer reached"),
    ],
)
async def test_changed_code_never_takes_another_steps_result(run, resume, changed, words):
    async def before(ctx, input):
        await ctx.step(double, 1)
        await ctx.suspend()

    async def after(ctx, input):
        with contextlib.suppress(BaseException):
            return await changed(ctx)

    error = (await resume(after, await run(before)))["error"]
    assert error["code"] == "workflow_changed"
    assert words in error["message"]


async def test_two_lambdas_are_told_apart(run, resume):
    def flow_of(function):
        async def flow(ctx, input):
            return [await ctx.step(function), await ctx.suspend()]

        return flow

    for other, status in (lambda: double(1), "completed"), (lambda: double(2), "failed"):
        first = await run(flow_of(lambda: double(1)))
        assert (await resume(flow_of(other), first))["status"] == status


async def test_a_step_is_known_by_what_it_closes_over(run, resume):
    users = [{"id": 1}, {"id": 2}]

    async def flow(ctx, input):
        for user in users:
            await ctx.step(lambda: user["id"])  # noqa: B023
        await ctx.suspend()

    first = await run(flow)
    users.reverse()
    assert (await resume(flow, first))["error"]["code"] == "workflow_changed"


async def test_a_step_that_has_moved_to_a_new_place_does_not_run_again(run, resume):
    amounts = [1.5]

    async def flow(ctx, input):
        for amount in amounts:
            await ctx.step(lambda: amount and ctx.suspend())  # noqa: B023

    first = await run(flow)
    amounts.insert(0, 2.5)
    assert "has moved to step 2" in (await resume(flow, first))["error"]["message"]


async def test_a_step_never_takes_the_result_of_one_for_another_user(run, resume):
    users = ["ann", "bob"]

    async def flow(ctx, input):
        began = datetime.datetime.now()
        for user in users:
            await ctx.step(lambda: f"{user} {began}")  # noqa: B023
        await ctx.suspend()

    assert (await resume(flow, await run(flow)))["status"] == "completed"
    first, users[0] = await run(flow), "cat"
    assert (await resume(flow, first))["error"]["code"] == "workflow_changed"


async def test_keys_differ_at_every_depth_and_last_through_retries(run, monkeypatch):
    monkeypatch.setattr(context, "backoff", lambda tries: 0)
    keys, tries = [], []

    async def flow(ctx, input):
        def flaky(key):
            tries.append((key, ctx.idempotency_key))
            assert len(tries) == 3

        async def twice(_=None):
            for _ in range(2):
                await ctx.step(keys.append, ctx.idempotency_key)

        await twice()
        await ctx.step(twice)
        await ctx.map(twice, [1, 2])
        await ctx.step(lambda: ctx.step(flaky, ctx.idempotency_key), retries=2)

    assert (await run(flow))["status"] == "completed"
    assert len(set(tries)) == 1 and len({*keys, *tries[0]}) == 10


async def test_a_lambda_resumes_on_a_python_that_compiles_it_otherwise(run, resume, monkeypatch):
    def flow_of(function):
        async def flow(ctx, input):
            return [await ctx.step(function), await ctx.suspend()]

        return flow

    def one():
        return lambda: double(1)

    compiled = one()
    compiled.__code__ = compiled.__code__.replace(co_consts=(*compiled.__code__.co_consts, None))
    first = await run(flow_of(one()))
    monkeypatch.setattr(values, "_PYTHON", "399")
    assert (await resume(flow_of(compiled), first))["object"] == [2, None]


async def test_a_retry_never_repeats_a_finished_step(run, resume, monkeypatch):
    monkeypatch.setattr(context, "backoff", lambda tries: 0)
    charges = []

    def charge():
        charges.append(1)
        assert len(charges) > 1

    async def flow(ctx, input):
        async def order():
            await ctx.step(charge)
            await ctx.suspend()
            raise ValueError("out of stock")

        await ctx.step(order, retries=5)

    last = await resume(flow, await run(flow))
    assert ("out of stock" in last["error"]["message"], len(charges)) == (True, 2)


async def test_a_cancel_scope_around_a_step_fails_the_run(run):
    async def flow(ctx, input):
        async def cancels():
            scope.cancel()
            await trio.sleep_forever()

        with trio.CancelScope() as scope:
            await ctx.step(cancels)
        await ctx.step(double, 1)

    result = await run(flow)
    assert (result["error"]["code"], result["steps"]) == ("workflow_misuse", 1)


async def test_a_value_answers_only_a_question_that_has_been_asked(open_flow):
    @dataclasses.dataclass
    class Even:
        n: int

        def __post_init__(self):
            assert self.n % 2 == 0

    go = trio.Event()

    async def flow(ctx, input):
        await ctx.step(go.wait)
        return await ctx.suspend(output=Even)

    async with open_flow(flow) as app:
        await app.call("workflows.run", workflow="flow", run_id="r", detach=True)
        with pytest.raises(MastradError, match="waits for no value"):
            await app.call("workflows.resume", run_id="r", value={"n": 4})
        go.set()
        await app.call("runs.attach", run_id="r")
        with pytest.raises(MastradError, match="still waits"):
            await app.call("workflows.resume", run_id="r", value={"n": 1})
        assert (await app.call("workflows.resume", run_id="r", value={"n": 2}))["object"]["n"] == 2


async def test_an_agents_result_hook_hides_steps_and_does_not_change_them(open_flow, provider):
    class Wrap(Processor):
        def process_tool_result(self, tool, result):
            return f"<{result}>"

    async def flow(ctx, input):
        return len(await ctx.step(str.upper, "secret")) + await ctx.suspend()

    provider.script(call("workflow-flow"), "done")
    async with open_flow(flow, workflows=["flow"], output_processors=[Wrap()]) as app:
        await app.run("main", "Go", run_id="r")
        await app.call("workflows.resume", run_id="r", value=1)
        events = [event async for event in app.stream_call("runs.attach", run_id="r")]
    assert provider.results() == ["<7>"]
    assert "SECRET" not in json.dumps(events)


@pytest.mark.parametrize("seed", range(3))
async def test_a_map_is_ordered_and_bounded_and_its_branches_resume_apart(open_flow, seed, settle):
    chance, at_once, most, effects = random.Random(seed), set(), [0], []
    overlap = trio.Event()

    async def work(n):
        at_once.add(n)
        most[0] = max(most[0], len(at_once))
        if len(at_once) > 1:
            overlap.set()
        await overlap.wait()
        for _ in range(chance.randint(1, 3)):  # so that they end in any order
            await settle()
        at_once.remove(n)
        effects.append(n)
        return n

    async def flow(ctx, input):
        async def each(n):
            done = await ctx.step(work, n)
            return done + await ctx.suspend(n) if n % 3 == 0 else done

        return await ctx.map(each, range(12), concurrency=4)

    async with open_flow(flow) as app:
        result = await app.call("workflows.run", workflow="flow", run_id="r")
        while result["waiting"]:
            one = chance.choice(result["waiting"])
            value = one["payload"] * 100
            result = await app.call("workflows.resume", run_id="r", step=one["step"], value=value)
    assert result["object"] == [n * 101 if n % 3 == 0 else n for n in range(12)]
    assert sorted(effects) == list(range(12))
    assert 1 < most[0] <= 4


async def test_a_map_begins_nothing_after_a_failure_even_on_a_resume(run, resume, settle):
    begun = []

    async def work(n):
        begun.append(n)
        if n:
            await settle()  # by when the first has failed
        return 1 / n

    async def flow(ctx, input):
        with contextlib.suppress(StepFailed):
            await ctx.map(work, range(50), concurrency=4)
        await ctx.suspend()

    first = await run(flow)
    before = list(begun)
    assert (await resume(flow, first))["status"] == "completed"
    assert begun == before
    assert len(begun) < 50


async def test_steps_in_a_nursery_are_refused(run):
    async def flow(ctx, input):
        async with trio.open_nursery() as nursery:
            for n in 1, 2:
                nursery.start_soon(ctx.step, double, n)

    assert "ctx.map or ctx.parallel" in (await run(flow))["error"]["message"]


async def test_the_count_of_steps_is_limited(run, monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 5)

    async def flow(ctx, input: int):
        return await ctx.parallel(*[functools.partial(double, 1)] * input)

    assert (await run(flow, 5))["object"] == [2] * 5
    assert (await run(flow, 6))["error"]["code"] == "too_many_steps"


async def test_an_agents_approval_surfaces_and_its_usage_counts(open_flow, provider):
    @tool(require_approval=True)
    def pay() -> str:
        """Pays."""
        return "paid"

    async def flow(ctx, input):
        return (await ctx.agent("main", "Order tea", output=Order)).due.year

    provider.script(call("pay"), '{"item": "tea", "due": "2030-01-01"}')
    async with open_flow(flow, tools=[pay]) as app:
        (asked,) = (await app.call("workflows.run", workflow="flow", run_id="r"))["approvals"]
        last = await app.call("approvals.answer", approval_id=asked["approval_id"], approve=True)
        spans = (await app.call("runs.trace", run_id="r"))["spans"]
    assert asked["agent"] == "workflow:flow/main"
    assert (last["object"], last["usage"]["input_tokens"]) == (2030, 20)
    assert {"workflow:flow", "agent-main", "main", "pay"} <= {span["name"] for span in spans}


async def test_an_agent_runs_a_workflow_as_a_tool(open_flow, provider):
    async def flow(ctx, input: int) -> int:
        """Doubles and adds."""
        return await ctx.step(double, input) + await ctx.suspend("How much more?")

    provider.script(call("workflow-flow", input=4), "done")
    async with open_flow(flow, workflows=["flow"]) as app:
        first = await app.run("main", "Go")
        last = await app.call("workflows.resume", run_id=first.run_id, value=1)
    assert first.waiting[0].payload == "How much more?"
    assert (last["text"], provider.results()) == ("done", ["9"])
    assert provider.requests[0]["tools"][0]["function"]["description"] == "Doubles and adds."


async def test_a_caller_waits_through_a_sleep_that_holds_no_run(open_flow, no_short_sleeps):
    async def flow(ctx, input):
        began = await ctx.step(time.time)
        await ctx.sleep(0.5)
        return await ctx.step(time.time) - began

    async with open_flow(flow) as app:
        stream = app.stream_call("workflows.run", workflow="flow")
        seen = []
        async for event in stream:
            seen.append(event)
            if event.get("status") == "suspended":
                assert not app.runtime.runs.workers
    assert stream.result.object >= 0.5
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
    assert [event.status for event in seen if event.type == "finish"] == ["suspended", "completed"]


async def test_cancelling_a_sleeper_answers_its_caller(open_flow):
    async def flow(ctx, input):
        await ctx.sleep(datetime.timedelta(days=1))

    async with open_flow(flow) as app:
        stream = app.stream_call("workflows.run", workflow="flow")
        async for event in stream:
            if event.get("status") == "suspended":
                await app.call("runs.cancel", run_id=event.run_id)
    assert (stream.result.status, stream.result.waiting) == ("cancelled", ())


COUNTING = """
    import pathlib, time

    def note(word):
        with open(pathlib.Path(__file__).parents[1] / "effects", "a") as file:
            file.write(word + " ")
        while word == "two" and not (pathlib.Path(__file__).parents[1] / "go").exists():
            time.sleep(0.01)

    async def count(ctx, input):
        await ctx.step(note, "one")
        await ctx.step(note, "two", idempotent=True)
        await ctx.sleep(5.3)
        await ctx.step(note, "three")
"""


def test_a_run_goes_on_after_kills_in_a_step_and_in_a_sleep(project):
    def status():
        return daemon.call("runs.get", run_id="r")["status"]

    effects = project.write({"workflows/count.py": COUNTING, "effects": ""}).root / "effects"
    daemon = project.serve()
    daemon.call("workflows.run", workflow="count", run_id="r", detach=True)
    eventually(lambda: "two" in effects.read_text())
    daemon.kill()
    project.write({"go": ""})
    daemon = project.serve()
    eventually(lambda: status() != "running")
    daemon.kill()
    daemon = project.serve()
    eventually(lambda: status() == "completed")
    assert effects.read_text() == "one two two three "


def test_the_command_line_lists_runs_and_resumes(project):
    flow = """
        from .shout import shout

        async def greet_all(ctx, input: list[str]):
            '''Greets.'''
            return {"said": shout(await ctx.suspend(input))}
    """
    helper = "def shout(text):\n    return text.upper()\n"
    project.write({"workflows/greet-all.py": flow, "workflows/shout.py": helper})
    assert project.cli("workflows").stdout == "greet-all  Greets.\n"
    assert "not JSON" in project.cli("workflows", "run", "greet-all", "[a]").stderr
    first = project.cli("workflows", "run", "greet-all", '["a"]')
    assert first.returncode == 3
    words = first.stderr.splitlines()[-1].replace("'", "").split()[1:-1]
    assert json.loads(project.cli(*words, '"hi"').stdout) == {"said": "HI"}


@pytest.mark.parametrize(
    ("code", "extra", "complaint"),
    [
        ("def flow(ctx, input): ...", "", "not an async function"),
        ("async def flow(ctx): ...", "", "not an async function of two parameters"),
        ("async def flow(ctx, input: type(open)): ...", "", "has no JSON Schema"),
        ("async def flow(ctx, input): ...", "workflows=['flwo']", "Did you mean 'flow'?"),
    ],
)
def test_check_reports_a_workflows_mistakes(project, code, extra, complaint):
    done = project.write(agent(extra=extra), {"workflows/flow.py": code}).cli("check")
    assert done.returncode == 1
    assert complaint in done.stdout + done.stderr
