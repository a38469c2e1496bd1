import threading

from mastrad import Agent, Mastra, RunContext
from mastrad.core.messages import Usage
from mastrad.job.delegation import MAX_DEPTH
from tests.support.provider import Refusal, call, calls, echo


def child(name, **fields):
    return Agent(f"fake/{name}", description=f"The {name}.", instructions=f"Be {name}.", **fields)


async def test_a_child_gets_its_prompt_the_context_and_nothing_else(ask, provider):
    def whoami(ctx: RunContext) -> str:
        return f"{ctx.resource} {ctx.context}"

    provider.script(call("agent-kid", prompt="Who?"))
    provider.script(call("whoami"), model="kid")
    params = {"resource": "ada", "context": {"k": 1}}
    result, events = await ask(
        "Secret", agents={"kid": child("kid", tools=[whoami])}, params=params
    )

    offered = provider.requests[0]["tools"][0]["function"]
    assert (offered["name"], offered["description"]) == ("agent-kid", "The kid.")
    assert offered["parameters"]["required"] == ["prompt"]
    assert [m["content"] for m in provider.asked("kid")[0]["messages"]] == ["Be kid.", "Who?"]
    assert provider.results() == [result.text] == ["ada {'k': 1}"]
    assert (result.usage, result.steps) == (Usage(40, 20), 2)
    inner = [event.type for event in events if event.agent == "main/kid"]
    assert (inner[0], inner[-1], "tool-call" in inner) == ("start", "finish", True)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


async def test_children_work_side_by_side(ask, provider):
    barrier = threading.Barrier(3, timeout=20)

    def together(request):
        barrier.wait()
        return echo(request)

    provider.always(together, model="kid")
    provider.script(calls(*[("agent-kid", {"prompt": letter}) for letter in "abc"]))
    await ask(agents={"kid": child("kid")})
    assert provider.results() == ["a", "b", "c"]


async def test_a_child_that_fails_or_stops_early_is_a_tool_error(ask, provider):
    provider.script(calls(("agent-a", {"prompt": "x"}), ("agent-b", {"prompt": "x"})))
    provider.script(Refusal(400), model="a")
    provider.script(call("none"), model="b")
    result, _ = await ask(
        agents={"a": child("a"), "b": child("b", default_options={"max_steps": 1})}
    )
    assert result.status == "completed"
    assert provider.results() == [
        "The agent failed: fake/a: HTTP 400: no.",
        "The agent stopped early: max_steps",
    ]


async def test_the_roots_budget_binds_the_whole_tree(ask, provider):
    provider.script(call("agent-kid", prompt="Go"))
    provider.always(lambda _: call("none"), model="kid")
    result, _ = await ask(agents={"kid": child("kid")}, options={"max_total_tokens": 60})
    assert (result.finish_reason, result.usage.total_tokens) == ("budget", 60)


async def test_a_cycle_is_a_tool_error(project, provider):
    agents = {"a": child("a", agents={"next": "b"}), "b": child("b", agents={"next": "a"})}
    for name in agents:
        provider.script(call("agent-next", prompt="Go"), model=name)
    async with Mastra(agents=agents).open(project.root) as app:
        assert "That would be a cycle" in (await app.run("a", "Go")).text


async def test_depth_past_the_limit_is_a_tool_error(ask, provider):
    chain = child("link")
    for _ in range(MAX_DEPTH + 2):
        chain = child("link", agents={"next": chain})
    provider.script(*[call("agent-next", prompt="Go") for _ in range(MAX_DEPTH + 1)], model="link")
    result, events = await ask(model="fake/link", agents={"next": chain})
    assert f"{MAX_DEPTH} levels deep" in result.text
    assert max(event.agent.count("/") for event in events) == MAX_DEPTH
