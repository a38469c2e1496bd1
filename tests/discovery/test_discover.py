import pytest

from mastrad import Agent, Mastra
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery import discover
from tests.support.project import agent

CONFIG = "agents/main/config.py"
IMPORT = "from mastrad import *\n"


def tool(name, body="1"):
    return f'def {name}() -> int:\n    """Does it."""\n    return {body}\n'


@pytest.fixture
def load(project, monkeypatch):
    def loaded(*files):
        monkeypatch.chdir(project.write(*files).root)
        problems = Problems()
        return discover(Home(project.root), problems).definitions.roots, list(
            map(str, problems.found)
        )

    return loaded


def test_identity_comes_from_the_folder_unless_it_is_given(load):
    roots, problems = load(
        agent("a"), agent("b", extra="id='bee', name='The Bee'"), agent("a/x"), agent("a/x/y")
    )
    assert problems == []
    assert [(id, each.name) for id, each in roots.items()] == [("a", "a"), ("bee", "The Bee")]
    assert roots["a"].children["x"].children["y"].address == "agent:a/x/y"


def test_each_file_beside_the_config_takes_its_place(load):
    files = {
        "instructions.py": "instructions = 'Computed.'",
        "tools/look.py": tool("look"),
        "skills/review.md": "---\ndescription: Reviews.\n---\nSteps.",
        "memory.py": IMPORT + "memory = Memory(last_messages=7)",
        "workspace.py": IMPORT + "workspace = Workspace(scope='shared')",
        "processors/input/before.py": "def before(text): ...",
        "processors/output/after.py": "def after(text): ...",
    }
    beside = {f"agents/main/{name}": text for name, text in files.items()}
    roots, problems = load({CONFIG: agent()[CONFIG]}, beside, agent("main/kid"))
    main = roots["main"]
    assert [each for each in problems if ": error: " in each] == []
    assert (main.instructions, main.memory.last_messages) == ("Computed.", 7)
    assert main.workspace and main.definition.workspace.scope == "shared"
    assert [*main.tools, *main.skills.by_name, *main.children] == ["look", "review", "kid"]
    assert [hook.processor for hook in main.hooks.own] == ["before", "after"]


def test_files_import_their_neighbours_and_the_root(load):
    roots, problems = load(
        agent(
            "a",
            tools={"search": "from ._shared import X\n" + tool("search", "X"), "_shared": "X = 1"},
        ),
        agent("b.v2", tools={"search": "from common import X\n" + tool("search", "X")}),
        agent(
            "c",
            tools={
                "get-it": "from .._up import X\n" + tool("get_it", "X"),
                "d": tool("default", "4"),
            },
        ),
        {"common.py": "X = 2", "agents/c/_up.py": "X = 3"},
    )
    found = [(key, each.function()) for root in roots.values() for key, each in root.tools.items()]
    assert (found, problems) == ([("search", 1), ("search", 2), ("d", 4), ("get-it", 3)], [])


def test_what_is_not_an_agents_is_passed_over(load, project):
    names = ["test_x.py", "x_test.py", "conftest.py", "_x.py", ".x.py", "x.py~", "#x.py#", "x.txt"]
    project.write(agent(), {"elsewhere.py": tool("link"), "agents/notes/todo.txt": ""})
    project.write({f"agents/main/tools/{name}": "1/0" for name in names}, agent("_draft"))
    (project.root / "agents/main/tools/link.py").symlink_to(project.root / "elsewhere.py")
    (project.root / "agents/twin").symlink_to(project.root / "agents/main")
    roots, problems = load()
    assert (list(roots), roots["main"].tools) == (["main"], {})
    assert [line.split(",")[0] for line in problems] == [
        "agents/twin: warning: skipped",
        "agents/main/tools/link.py: warning: skipped",
    ]


def test_files_as_windows_saves_them(load, project):
    def windows(text):
        return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()

    roots, problems = load(
        {
            "mastra.toml": windows(project.settings),
            "Agents/main/Config.py": windows(agent()[CONFIG]),
            "Agents/main/INSTRUCTIONS.MD": windows("Café.\nTwo.\n"),
            "Agents/main/Tools/Look.PY": windows(tool("look")),
        }
    )
    assert (roots["main"].instructions, list(roots["main"].tools)) == ("Café.\nTwo.\n", ["Look"])
    assert problems == []


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {CONFIG: IMPORT + "config = agent_config()"},
            f"{CONFIG}:2: error: the agent has no model",
        ),
        ({"agents/b/instructions.md": "Hi"}, "agents/b/config.py: error: the agent has no model"),
        ({"agents/main/instructions.md": " \n"}, "has no instructions"),
        (
            {"agents/main/instructions.md": "é".encode("utf-16")},
            "md:1: error: the file is not UTF-8",
        ),
        ({CONFIG: "config = {}"}, "`config` is a dict"),
        ({CONFIG: "\n\nconfig = ("}, f"{CONFIG}:3: error: SyntaxError"),
        ({CONFIG: "import sys\nsys.exit()"}, f"{CONFIG}:2: error: the file exits"),
        ({CONFIG: "import nowhere_at_all"}, "-m pip install nowhere_at_all"),
        ({CONFIG: "import common", "common.py": "\n1/0"}, "common.py:2: error: ZeroDivisionError"),
        (agent(model="'opnai/x'"), "Did you mean 'openai'?"),
        (agent(model="'gpt-5'"), '"provider/model"'),
        (agent(model="lambda: 'x'"), "called with the run's context"),
        (agent(extra="instuctions='x'"), "Did you mean 'instructions'?"),
        (agent(extra="default_options={'max_step': 1}"), "Did you mean 'max_steps'?"),
        (agent(extra="max_retries=-1"), "max_retries"),
        (agent(extra="id='a/b'"), "cannot be an id"),
        (agent(extra="tools=3"), "neither a mapping nor a list"),
        (agent(extra="agents={'x': 'nobody'}"), "no top-level agent has the id 'nobody'"),
        (agent("other", extra="id='main'"), f"the id 'main' is taken by the one in {CONFIG}:2"),
        (agent(tools={"x": tool("y")}), "neither `x` nor `default` (its functions: y)"),
        (agent(tools={"x": "import _y", "_y": ""}), "from ._y import"),
        (
            agent(tools={"agent-kid": tool("agent_kid")}) | agent("main/kid"),
            "collides with the sub-agent",
        ),
        (agent("main/bad name"), "providers refuse 'agent-bad name'"),
        (
            {k: v.replace("The kid.", " ") for k, v in agent("main/kid").items()},
            "has no description",
        ),
        ({"mastra.py": "mastra = 1"}, "`mastra` is a int"),
        (
            {"mastra.toml": "\n[modles]"},
            "mastra.toml:2: error: modles: unknown key\n  fix: Did you mean 'models'?",
        ),
        (
            {"mastra.toml": "[providers.a]\nbase_url='http://a'\n[providers.b]\nbase_url=3"},
            "mastra.toml:4:",
        ),
        ({"mastra.toml": "[providers.a]\nbase_url='localhost:1'"}, "must look like"),
        ({"mastra.toml": "\nx = = 1"}, "mastra.toml:2: error: not TOML"),
        ({".env": "A=1\nwhat is this"}, ".env:2: error"),
    ],
)
def test_one_mistake_is_one_error_with_its_place_and_fix(load, files, said):
    _, problems = load(agent(), files)
    (problem,) = problems
    assert said in problem and ": error: " in problem


def test_mastra_py_adds_agents_from_code(load):
    code = IMPORT + "mastra = Mastra(agents={'coded': Agent('fake/x', instructions='Hi')})"
    roots, problems = load(agent(), {"mastra.py": code})
    assert (list(roots), problems) == (["coded", "main"], [])


async def test_the_library_discovers_nothing(project):
    project.write(agent(), {"mastra.py": "1/0"})
    async with Mastra(agents={"own": Agent("fake/x", instructions="Hi")}).open(project.root) as app:
        assert [each["id"] for each in await app.call("agents.list")] == ["own"]
