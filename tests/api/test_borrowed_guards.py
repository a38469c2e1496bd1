"""A tool that a stored agent borrows brings the hooks that guard it in its own agent."""

import pytest

from mastrad import Agent, Mastra, Processor, RunContext, Tripwire
from tests.support.project import agent, eventually
from tests.support.provider import obey, order, orders

BASIC = {"model": "fake/main", "instructions": "Be brief.", "description": "Helps."}


def refund(amount: int) -> str:
    """Refunds."""
    return f"refunded {amount}"


def tip(amount: int) -> str:
    """Tips."""
    return f"tipped {amount}"


class Cap(Processor):
    def process_tool_call(self, tool, args, ctx: RunContext):
        return {"amount": min(args["amount"], 50)}

    def process_output(self, text):
        return "only at home"


class Shout(Processor):
    async def process_tool_result(self, tool, result):
        return result + "!"


class Refuse(Processor):
    def process_tool_call(self, tool, args):
        raise Tripwire("No.")


def shop(**fields):
    return Agent(**BASIC, **fields)


SHOUT = Shout()
HOMES = {
    "its own": {"a": shop(tools=[refund], input_processors=[Cap(), Shout()])},
    "its ancestors' output processors": {
        "a": shop(
            input_processors=[Refuse()],
            output_processors=[Cap(), SHOUT],
            agents={"b": shop(agents={"c": shop(tools=[refund], input_processors=[SHOUT])})},
        )
    },
    "every agent that has it": {
        "a": shop(tools=[refund]),
        "b": shop(tools=[refund], input_processors=[Cap(), SHOUT]),
        "c": shop(tools=[refund], input_processors=[SHOUT]),
        "d": shop(input_processors=[Refuse()]),
    },
}


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("registered", [[tip], [tip, refund]])
async def test_the_guards_apply_to_that_tool_alone(project, provider, home, registered):
    provider.always(obey)
    prompt = orders(("refund", {"amount": 999}), ("tip", {"amount": 999}))
    async with Mastra(agents=HOMES[home], tools=registered).open(project.root) as app:
        await app.call("editor.agents.create", id="bot", **BASIC, tools=["refund", "tip"])
        await app.call("editor.agents.create", id="boss", **BASIC, agents=["bot"])
        assert (await app.run("bot", prompt)).text == "refunded 50! tipped 999"
        delegated = await app.run("boss", order("agent-bot", prompt=prompt))
        assert delegated.text == "refunded 50! tipped 999"


async def test_a_sub_agent_keeps_its_guards_and_a_namesake_gets_none(project, provider):
    provider.always(obey)
    agents = {
        "a": shop(tools=[refund], input_processors=[Refuse()]),
        "b": shop(tools={"refund": tip}),
    }
    async with Mastra(agents=agents).open(project.root) as app:
        await app.call("editor.agents.create", id="bot", **BASIC, tools=["b/refund"], agents=["a"])
        assert (await app.run("bot", prompt := order("refund", amount=9))).text == "tipped 9"
        assert "No." in (await app.run("bot", order("agent-a", prompt=prompt))).text
        await app.call("editor.agents.update", id="bot", tools=["a/refund"])
        assert (await app.run("bot", prompt)).tripwire == "No."


def test_the_guards_follow_reloads(project, provider):
    def capped(limit):
        hook = f"lambda self, tool, args: {{'amount': {limit}}}"
        cap = f"type('Cap', (Processor,), {{'process_tool_call': {hook}}})()"
        return agent("top", extra=f"output_processors=[{cap}]")

    provider.always(obey)
    tools = {"refund": "def refund(amount: int) -> int:\n    'Refunds.'\n    return amount"}
    daemon = project.write(agent("top"), agent("top/low", tools=tools)).dev()
    daemon.call("editor.agents.create", id="bot", **BASIC, tools=["refund"])
    for limit in 50, 20:
        project.write(capped(limit))
        eventually(lambda: daemon.run("bot", order("refund", amount=999)).text == str(limit))  # noqa: B023
