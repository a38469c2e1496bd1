import hashlib
import json
import os
import shutil
import sys

import pytest

from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.build import gather
from mastrad.project.discovery import discover
from tests.support.project import agent, eventually
from tests.support.provider import call

PRICE = """
    from pathlib import Path
    from ._format import show
    def price() -> str:
        "Gives the price."
        from shop.prices import lookup
        return show(lookup()) + Path(__file__).with_name("unit.txt").read_text()
"""
SHIPPED = {
    **agent(tools={"price": PRICE, "_format": "from words import show"}),
    **agent("main/kid"),
    "agents/main/tools/unit.txt": "/kg",
    "agents/main/subagents/kid/workspace/.gitignore": "",
    "agents/main/subagents/kid/workspace/tests/test_seed.py": "import absent, unused\ndef",
    "words.py": "show = str",
    "shop/__init__.py": "",
    "shop/prices.py": """
        import importlib, pathlib
        from . import tax
        def lookup():
            price = pathlib.Path(__file__).parent.joinpath("data/price.txt").read_text()
            return int(price) + tax.TAX + importlib.import_module("fees").FEE
    """,
    "shop/tax.py": "TAX = 2",
    "shop/data/price.txt": "30",
    "fees.py": "FEE = 10",
    "requirements.txt": "-r more/base.txt",
    "more/base.txt": "attrs",
}
LEFT = dict.fromkeys(
    [
        ".env",
        ".mastra/notes",
        "README.md",
        "unused.py",
        "shop/unused.py",
        "shop/.env",
        "tests/test_shop.py",
        "agents/_draft/instructions.md",
        "agents/main/.env",
        "agents/main/instructions.md~",
        "agents/main/tests/cases.json",
        "agents/main/tools/test_price.py",
        "agents/main/subagents/kid/workspace/.env",
        "agents/main/subagents/kid/workspace/tests/.env.local",
    ],
    "",
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def build(project, out):
    def built(*files, to=out, expect=0, **options):
        done = project.write(*files).cli("build", "--out", to, **options)
        assert done.returncode == expect and "Traceback" not in done.stderr, done
        return done.stdout + done.stderr

    return built


def read(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_a_build_holds_what_is_needed_and_runs_without_the_project(build, project, provider, out):
    build(SHIPPED, LEFT)
    files = read(out)
    manifest = json.loads(files.pop("manifest.json"))
    assert files.keys() == {"mastra.toml", *SHIPPED}
    assert manifest["files"] == {name: hashlib.sha256(b).hexdigest() for name, b in files.items()}
    assert manifest["agents"] == [
        {"path": "main", "id": "main", "tools": ["price"], "subagents": ["kid"]},
        {"path": "main/kid", "id": "kid", "tools": [], "subagents": []},
    ]
    shutil.rmtree(project.root)
    project.root = out.rename(out.with_name("elsewhere"))
    provider.script(call("price"))
    assert project.serve().run("main", "How much?").text == "42/kg"


def test_a_build_serves_workflows_schedules_processors_scorers_and_skills(build, project, out):
    def needing(module, head):
        return f"{head}\n import {module}\n return {module}.VALUE\n"

    yearly = "---\ncron: @yearly\nagent: main\n---\nGo."
    schedule = "import mastrad\ndue = mastrad.Schedule(cron='@yearly', agent='main', prompt=ask)"
    build(
        agent(),
        {f"{name}.py": f"VALUE = {name!r}" for name in ("done", "asked", "screened")},
        {
            "workflows/chore.py": needing("done", "async def chore(ctx, input: None = None):"),
            "schedules/due.py": needing("asked", "def ask(due):") + schedule,
            "schedules/tests/unit.md": yearly,
            "agents/main/schedules/tests/unit.md": yearly,
            "agents/main/processors/input/screen.py": needing("screened", "def screen(text):"),
            "agents/main/scorers/mark.py": needing("marks", "def mark(output):"),
            "agents/main/skills/knit/SKILL.md": "---\ndescription: Knits.\n---\nPurl.",
            "marks.py": "VALUE = 0.5",
        },
    )
    shutil.rmtree(project.root)
    project.root = out
    ask = project.serve().call
    assert ask("workflows.run", workflow="chore")["object"] == "done"
    assert [s["id"] for s in ask("schedules.list")] == ["due", "main/tests/unit", "tests/unit"]
    assert ask("schedules.run", schedule="due")["text"] == "screened"
    assert eventually(lambda: ask("scores.list"))[0]["score"] == 0.5
    assert ask("agents.get", agent="main")["skills"] == ["knit"]


def test_the_same_input_gives_the_same_bytes_anywhere(build, project, out):
    build(SHIPPED)
    project.root = project.root.rename(project.root.with_name("moved"))
    os.utime(project.root / "words.py", (1, 1))
    build(to="dist", env=os.environ | {"PYTHONHASHSEED": "7"})
    build(to="dist")
    assert read(project.root / "dist") == read(out)


def test_it_fails_as_check_does_and_writes_nothing(build, project, out):
    said = build(agent(tools={"x": "import absent_package"}), expect=1)
    assert said == project.cli("check").stdout and not out.exists()
    assert "agents/main/tools/x.py:1" in said
    assert f"{sys.executable} -m pip install absent_package" in said


def test_imports_that_would_fail_later_are_reported(build):
    lazy = """
        def lazy(name: str):
            "Imports."
            import absent_package.part, json, attrs, mastrad
            from ._gone import it
            __import__(name)
            try:
                import optional_one
            except ImportError:
                pass
            if __import__("typing").TYPE_CHECKING:
                import optional_two
    """
    said = build(agent(tools={"lazy": lazy}))
    assert "tools/lazy.py:4: warning: no module named 'absent_package'" in said
    assert f"{sys.executable} -m pip install absent_package" in said
    assert "lazy.py:5: warning: the project has no module '._gone'" in said
    assert "lazy.py:6: warning: the build cannot follow" in said
    assert "0 errors, 3 warnings" in said


def test_a_module_from_outside_the_project_is_reported(build, tmp_path):
    (tmp_path / "common.py").write_text("def x(): 'Does it.'")
    tool = f"import sys\nsys.path.append({str(tmp_path)!r})\nfrom common import x"
    assert "x.py:3: warning: 'common' is outside the project" in build(agent(tools={"x": tool}))


def test_a_lazy_module_that_cannot_be_read_is_an_error(build):
    tool = "def x():\n 'Imports.'\n import broken"
    assert "broken.py:2: error" in build(agent(tools={"x": tool}), {"broken.py": "\ndef"}, expect=1)


def test_a_module_found_only_by_running_the_code_is_included(build, out):
    tool = "import importlib\nx = importlib.import_module('plug' + 'in').x"
    build(agent(tools={"x": tool}), {"plugin.py": "def x(): 'Does it.'"})
    assert (out / "plugin.py").exists()


def test_the_modules_that_other_definitions_need_are_included(project):
    later = "def later():\n import {}".format
    modules = dict.fromkeys(["for_memory.py", "for_workspace.py", "for_box.py", "for_app.py"], "")
    project.write(
        agent(), modules, {"box/mine.py": later("for_box"), "mastra.py": later("for_app")}
    )
    project.write({f"agents/main/{n}.py": later(f"for_{n}") for n in ("memory", "workspace")})
    project.write({"mastra.toml": '[editor]\nsandboxes = ["box.mine:box"]'})
    discover(Home(project.root), Problems())
    files = gather(Home(project.root), Problems()).files
    assert {project.root / name for name in (*modules, "box/mine.py", "mastra.py")} <= files


def test_seeds_keep_empty_folders_and_modes_but_no_link(build, project, out):
    seeds = project.write(agent(), {"agents/main/workspace/go": "", ".env": "A=b"}).root
    seeds /= "agents/main/workspace"
    (seeds / "go").chmod(0o755)
    (seeds / "empty").mkdir()
    (seeds / "link").symlink_to(project.root / ".env")
    assert "workspace/link: warning" in build()
    assert sorted(path.name for path in (out / "agents/main/workspace").iterdir()) == [
        "empty",
        "go",
    ]
    assert os.access(out / "agents/main/workspace/go", os.X_OK)


def test_a_key_in_a_file_stops_the_build(build, out):
    key = "sk-0123456789abcdef"
    files = {".env": f"MY_KEY={key}\nDB_PASSWORD=instructions", "agents/main/keys.txt": key}
    said = build(agent(), files, {"agents/main/a.txt": "instructions"}, expect=1)
    assert "keys.txt: error: the file holds the value of MY_KEY" in said and "1 error" in said
    assert key not in said and not out.exists()


def test_a_rebuild_replaces_its_own_files_and_keeps_all_others(build, project, out):
    build(agent(), agent("old"))
    run = json.loads(project.cli("run", "-C", out, "main", "Hi", "--json").stdout)
    (out / ".env").write_text("A=b")
    (out / "agents/main/notes.txt").write_text("mine")
    kept = {name: data for name, data in read(out).items() if name[0] == "." or "notes" in name}
    shutil.rmtree(project.root / "agents/old")
    build({"agents/main/instructions.md": "New."})
    assert kept.items() <= read(out).items() and not (out / "agents/old").exists()
    assert (out / "agents/main/instructions.md").read_text() == "New."
    for path in set(out.glob("[!.]*")):  # as `rm -r out/*` does
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    build()
    assert run["run_id"] in project.cli("runs", "-C", out).stdout


@pytest.mark.parametrize(
    ("to", "said"),
    [
        (".", "holds the project"),
        ("..", "holds the project"),
        ("agents/main/dist", "part of what is built"),
        ("site", "is not a build"),
        ("workflows", "is part of what is built"),
        ("mastra.toml", "is a file"),
    ],
)
def test_a_folder_that_it_did_not_make_is_refused_untouched(build, project, to, said):
    before = read(project.write(agent(), {"site/manifest.json": '{"files": {}}'}).root)
    assert said in build(to=to, expect=1)
    assert read(project.root) == before


def test_a_file_that_was_changed_in_the_build_is_not_lost(build, out):
    build(agent())
    (out / "agents/main/instructions.md").write_text("A fix made in place.")
    before = read(out)
    assert "instructions.md is not as a build left it" in build(agent("new"), expect=1)
    assert read(out) == before


def test_a_rebuild_never_reaches_outside_its_folder(build, out, tmp_path):
    build(agent())
    moved = (out / "agents").rename(tmp_path / "moved")
    (out / "agents").symlink_to(moved)
    assert "is a link" in build({"agents/main/instructions.md": "New."}, expect=1)
    assert (moved / "main/instructions.md").read_text() == "You are main."


def test_a_new_project_builds_with_requirements_that_name_no_package(project, tmp_path, out):
    project.cli("init", tmp_path / "fresh")
    assert project.cli("build", "-C", tmp_path / "fresh", "--out", out).returncode == 0
    assert {line[0] for line in (out / "requirements.txt").read_text().splitlines()} == {"#"}
