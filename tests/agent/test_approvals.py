import pytest
import trio

from mastrad import Agent, MastradError, Memory, RunContext, tool
from tests.support.provider import call, calls


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool(require_approval=True)
    def pay(to: str, ctx: RunContext) -> str:
        ran.append(to)
        return f"paid {to} {ctx.context}"

    def look() -> str:
        ran.append("look")
        return "seen"

    return [pay, look]


async def answer(app, approval, approve=True, **params):
    return await app.call(
        "approvals.answer", approval_id=approval["approval_id"], approve=approve, **params
    )


async def test_a_gated_call_suspends_and_goes_on_after_a_restart(
    open_agent, provider, tools, ran, project
):
    provider.script(call("pay", to="ada"))
    async with open_agent(tools=tools) as app:
        stream = app.stream("main", "Pay", context={"token": "hush-hush"}, options={"top_p": 0.5})
        before = [event async for event in stream]
        assert (await app.call("daemon.status"))["runs"] == 0
    (approval,) = stream.result.approvals
    assert (stream.result.status, ran) == ("suspended", [])
    assert (approval.agent, approval.tool, approval.args) == ("main", "pay", {"to": "ada"})
    assert [event.type for event in before[-3:]] == ["tool-call", "tool-call-approval", "finish"]

    async with open_agent(tools=tools) as app:
        (listed,) = await app.call("approvals.list")
        assert listed["approval_id"] == approval.approval_id and "hush" not in str(listed)
        stream = app.stream_call("approvals.answer", approval_id=approval.approval_id, approve=True)
        after = [event async for event in stream]
        assert await answer(app, approval, False) == await app.call(
            "runs.get", run_id=listed["run_id"]
        )
        assert await app.call("approvals.list") == []
    assert (stream.result.text, ran) == ("paid ada {'token': 'hush-hush'}", ["ada"])
    assert (stream.result.steps, stream.result.usage.input_tokens) == (2, 20)
    assert provider.requests[-1]["top_p"] == 0.5
    assert [event.seq for event in before + after] == list(range(1, len(before + after) + 1))


async def test_the_context_is_erased_when_the_run_ends(open_agent, provider, tools, project):
    provider.script(call("pay", to="ada"), "Fine")
    async with open_agent(tools=tools) as app:
        result = await app.run("main", "Pay", context={"token": "hush-hush"})
        await answer(app, result.approvals[0], False, reason="Too much")
    assert "declined" in provider.results()[0] and "Too much" in provider.results()[0]
    assert b"hush-hush" not in (project.root / ".mastra/mastra.db").read_bytes()


@pytest.mark.parametrize("order", [(0, 1), (1, 0), "at once"])
async def test_mixed_calls_run_once_in_any_order_of_answers(
    open_agent, provider, tools, ran, order
):
    provider.script(calls(("pay", {"to": "yes"}), ("look", {}), ("pay", {"to": "no"})))
    async with open_agent(tools=tools) as app:
        result = await app.run("main", "Go")
        approvals = sorted(result.approvals, key=lambda each: each.args["to"])
        if order == "at once":
            async with trio.open_nursery() as nursery:
                for index in 0, 1, 0, 1, 1:
                    nursery.start_soon(answer, app, approvals[index], bool(index))
        else:
            halfway = await answer(app, approvals[order[0]], bool(order[0]))
            assert (halfway["status"], len(halfway["approvals"])) == ("suspended", 1)
            await answer(app, approvals[order[1]], bool(order[1]))
        assert (await app.call("runs.get", run_id=result.run_id))["status"] == "completed"
    assert (ran, len(provider.requests)) == (["look", "yes"], 2)
    assert [text[:8] for text in provider.results()] == ["paid yes", "seen", "The user"]


async def test_a_grandchilds_call_is_the_one_that_goes_on(open_agent, provider, tools, ran):
    def child(name, **fields):
        return {name: Agent(f"fake/{name}", description="It.", instructions="Hi", **fields)}

    agents = child("mid", agents=child("low", tools=tools))
    provider.script(call("agent-mid", prompt="Go"))
    provider.script(call("agent-low", prompt="Go"), model="mid")
    provider.script(call("look"), call("pay", to="ada"), model="low")
    async with open_agent(agents=agents) as app:
        (approval,) = (await app.run("main", "Go")).approvals
    assert approval.agent == "main/mid/low"
    async with open_agent(agents=agents) as app:
        result = await answer(app, approval)
        spans = (await app.call("runs.trace", run_id=result["run_id"]))["spans"]
    assert (result["text"], ran) == ("paid ada {}", ["look", "ada"])
    assert (len(provider.requests), result["usage"]["input_tokens"]) == (7, 70)
    assert sum(span["kind"] == "model" for span in spans) == 7


async def over(amount):
    return amount > 100


@pytest.mark.parametrize(
    "rule",
    [
        over,
        lambda args: args["amount"] > 100,
        lambda **a: a["amount"] > 100,
        lambda amount: 1 / (amount - 500) > 0,
    ],
)
async def test_a_function_of_the_arguments_decides(open_agent, provider, rule):
    @tool(require_approval=rule)
    def pay(amount: int, to: str = "ada") -> str:
        return "paid"

    provider.script(call("pay", amount=5), "ok", call("pay", amount=500))
    async with open_agent(tools=[pay]) as app:
        assert [(await app.run("main", "Go")).status for _ in "12"] == ["completed", "suspended"]


async def test_an_answer_may_come_while_other_calls_still_run(
    open_agent, provider, tools, ran, settle
):
    release = trio.Event()
    provider.script(calls(("pay", {"to": "ada"}), ("slow", {})))
    both = {"pay": tools[0], "slow": lambda: release.wait()}
    async with open_agent(tools=both) as app, trio.open_nursery() as nursery:
        async for event in app.stream("main", "Go"):
            if event.type == "tool-call-approval":
                nursery.start_soon(answer, app, event)
                await settle()
                release.set()
    assert (ran, len(provider.requests)) == (["ada"], 2)


@pytest.mark.parametrize("how", ["a new message", "runs.cancel"])
async def test_an_approval_that_is_left_behind_can_never_fire(
    open_agent, provider, tools, ran, how
):
    provider.script(calls(("pay", {"to": "ada"}), ("look", {})))
    async with open_agent(tools=tools, memory=Memory()) as app:
        first = await app.run("main", "Pay", thread="t")
        if how == "runs.cancel":
            assert (await app.call(how, run_id=first.run_id))["status"] == "cancelled"
        assert (await app.run("main", "No, wait", thread="t")).text == "No, wait"
        assert await app.call("approvals.list") == []
        assert (await answer(app, first.approvals[0]))["status"] == "cancelled"
        with pytest.raises(MastradError, match="there is no approval"):
            await answer(app, {"approval_id": f"other-{first.run_id}"})
    assert ran == ["look"]
    assert provider.results() == ["The call did not run, since it was never approved.", "seen"]


async def test_an_answer_that_a_new_message_overtakes_does_nothing(
    open_agent, provider, tools, ran
):
    provider.script(call("pay", to="ada"))
    async with open_agent(tools=tools, memory=Memory(last_messages=1)) as app:
        first = await app.run("main", "Pay", thread="t")
        await app.run("main", "No, stop", thread="t", run_id="next", detach=True)
        assert (await answer(app, first.approvals[0]))["status"] == "cancelled"
        assert (await app.call("runs.attach", run_id="next"))["status"] == "completed"
    assert ran == []


async def test_an_approved_call_runs_though_the_budget_is_spent(open_agent, provider, tools, ran):
    provider.script(call("agent-kid", prompt="Go"))
    provider.script(call("pay", to="ada"), model="kid")
    kid = Agent("fake/kid", description="It.", instructions="Hi", tools=tools)
    async with open_agent(agents={"kid": kid}, default_options={"max_total_tokens": 25}) as app:
        result = await answer(app, (await app.run("main", "Go")).approvals[0])
    assert (ran, result["finish_reason"]) == (["ada"], "budget")
