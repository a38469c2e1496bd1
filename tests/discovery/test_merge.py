from pathlib import Path

import pytest

from mastrad import Agent
from mastrad.core.problems import Location, Problems
from mastrad.project.discovery.agents import Siblings, Source, merge

PY, MD = Source("py", Path("instructions.py")), Source("md", Path("instructions.md"))
TOOLS = {"a": Source("file a", Path("a.py")), "b": Source("file b", Path("b.py"))}


def dynamic(ctx): ...


@pytest.mark.parametrize(
    ("field", "given", "files", "winner", "hidden"),
    [
        ("instructions", dynamic, Siblings(PY), dynamic, ["config.py>instructions.py"]),
        ("instructions", dynamic, Siblings(None, MD), dynamic, ["config.py>instructions.md"]),
        ("instructions", "static", Siblings(PY), "py", ["instructions.py>config.py"]),
        ("instructions", "static", Siblings(None, MD), "md", ["instructions.md>config.py"]),
        ("instructions", None, Siblings(PY, MD), "py", ["instructions.py>instructions.md"]),
        ("instructions", "static", Siblings(), "static", []),
        ("instructions", None, Siblings(), None, []),
        (
            "tools",
            {"a": 1, "c": 3},
            Siblings(tools=TOOLS),
            {"a": 1, "b": "file b", "c": 3},
            ["config.py>a.py"],
        ),
        ("memory", "own", Siblings(memory=PY), "own", ["config.py>instructions.py"]),
        ("memory", None, Siblings(memory=PY), "py", []),
        ("workspace", "own", Siblings(workspace=PY), "own", ["config.py>instructions.py"]),
        ("workspace", None, Siblings(workspace=PY), "py", []),
        ("tools", [dynamic], Siblings(), {"dynamic": dynamic}, []),
        ("tools", dynamic, Siblings(tools=TOOLS), dynamic, ["config.py>a.py", "config.py>b.py"]),
        (
            "agents",
            {"a": "x"},
            Siblings(subagents=TOOLS),
            {"a": "x", "b": "file b"},
            ["config.py>a.py"],
        ),
    ],
)
def test_the_precedence_table(field, given, files, winner, hidden):
    config = Agent(**{field: given}, location=Location(Path("config.py")))
    agent = merge(config, files, problems := Problems())
    warnings = problems.found
    assert getattr(agent, field) == winner
    assert [f"{each.message.split()[0]}>{each.location}" for each in warnings] == hidden
