"""Whatever a run does or leaves behind, no actor that others share crashes."""

import contextlib

import pytest

from mastrad.actors.supervisor import MAX_RESTARTS
from tests.support.project import agent, eventually, open_database
from tests.support.provider import delta, obey, order, says

ODD = """
    import dataclasses, sys, trio

    class Unprintable(BaseException):
        def __str__(self):
            sys.exit(1)

    @dataclasses.dataclass
    class Exits:
        n: int

        def __post_init__(self):
            sys.exit(2)

    def nested():
        value = []
        for _ in range(100_000):
            value = [value]
        return value

    def odd(how: str):
        match how:
            case "unprintable": raise Unprintable
            case "interrupt": raise KeyboardInterrupt
            case "generator": raise GeneratorExit
            case "group": raise BaseExceptionGroup("", [SystemExit(), Unprintable()])
            case "surrogate": raise ValueError("\\ud800\\0")
            case "exits when shown": return [Unprintable()]
            case "nested": return nested()
            case "huge number": return {"n": 10**5000}
"""
WAYS = "unprintable", "interrupt", "generator", "group", "surrogate", "exits when shown", "nested"
FILES = {
    "odd.py": ODD,
    **agent(
        tools={
            "odd": "from odd import odd",
            "checked": "from odd import Exits\ndef checked(value: Exits): pass",
            "gated": "import mastrad\n@mastrad.tool(require_approval=True)\ndef gated(): pass",
        },
        extra="memory=Memory(recall=True)",
    ),
    "agents/main/scorers/s.py": "from odd import odd\ndef s(input): return odd(input)",
    "agents/main/processors/input/p.py": """
        from odd import odd
        def p(text): return odd(text[7:]) if text.startswith("screen ") else None
    """,
    "workflows/flow.py": """
        from odd import odd
        async def flow(ctx, input: list[str]):
            return await ctx.step(odd, input[0]) if input[1:] else odd(input[0])
    """,
}


def assert_unharmed(daemon):
    eventually(lambda: not daemon.actor("scorers")["unscored"])
    assert daemon.run("main", "Hi", resource="quiet").text == "Hi"
    rows = daemon.call("daemon.status")["children"]
    assert [row for row in rows if row["restarts"] or row["state"] != "running"] == []


def test_nothing_that_a_users_function_raises_or_returns_crashes_an_actor(project, provider):
    provider.always(obey)
    daemon = project.write(FILES).serve()
    for how in *WAYS, "huge number":
        for input in how, order("odd", how=how), f"screen {how}":
            assert daemon.run("main", input, thread="t", resource="noisy").status != "running"
        for input in [how], [how, "in a step"]:
            assert daemon.call("workflows.run", workflow="flow", input=input)["status"] == "failed"
    assert "SystemExit" in daemon.run("main", order("checked", value={"n": 1})).text
    assert_unharmed(daemon)


@pytest.mark.parametrize(
    "arguments",
    ["[" * 100_000, '{"how": "\\ud800"}', '{"how": 1e999}', '{"\\u0000": ' + "9" * 9000 + "}"],
    ids=["deep", "surrogate", "infinite", "long"],
)
def test_nothing_that_a_model_says_crashes_an_actor(project, provider, arguments):
    made = {"index": 0, "id": "\0", "function": {"name": "odd", "arguments": arguments}}
    daemon = project.write(FILES).serve()
    for _ in range(MAX_RESTARTS + 1):
        provider.script([delta(content="\ud800\0"), delta(tool_calls=[made]), *says()])
        result = daemon.run("main", "Go", thread="t", resource="noisy", options={"max_steps": 1})
        assert result.status in ("completed", "failed")
        provider.turns.clear()
    assert_unharmed(daemon)


def test_a_stored_run_that_cannot_be_read_keeps_no_other_from_being_taken_up(project, provider):
    provider.always(obey)
    daemon = project.write(FILES).serve()
    for run_id in "bad", "good":
        assert daemon.run("main", order("gated"), run_id=run_id).status == "suspended"
    daemon.stop()
    with contextlib.closing(open_database(project.root)) as database:
        database.execute("UPDATE journal SET body = x'c1' WHERE run_id = 'bad'")
        database.execute(
            "INSERT INTO signals (run_id, type) VALUES ('bad', 'cancel'), ('good', 'cancel')"
        )
    daemon = project.serve()
    daemon.wait_for("good", "cancelled")
    assert daemon.log.count("taking up run bad met a fault") == 1
    assert_unharmed(daemon)
