import os

import pytest

from mastrad import Memory, Skill
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery import discover
from mastrad.testing import ScriptedModel, open_project
from mastrad.testing import call as scripted_call
from tests.support.project import ROOT, agent, eventually
from tests.support.provider import Refusal, call, calls
from tests.support.text import wide

SKILLS = "agents/main/skills"
REVIEW = Skill("review", "Reviews code.", "Check the tests first.", references={"a.md": "1\n2\n3"})


def markdown(description="Does it.", body="Steps.", **fields):
    lines = "".join(f"{key}: {value}\n" for key, value in fields.items())
    return f"---\n{lines}description: {description}\n---\n{body}\n"


def in_python(name, description):
    return f"from mastrad import Skill\ndefault = Skill({name!r}, {description!r}, 'Steps.')"


def load(project, files, extra=""):
    """Each skill's description, and the problems."""
    project.write(agent(extra=extra), {f"{SKILLS}/{name}": text for name, text in files.items()})
    skills = discover(Home(project.root), problems := Problems()).definitions.roots["main"].skills
    if skills and not callable(skills):
        skills = {name: skill.description for name, skill in skills.by_name.items()}
    return skills, [str(problem).replace(f"project/{SKILLS}/", "") for problem in problems.found]


def test_three_forms_load(project):
    files = {
        "a/skill.MD": markdown("A.", name="a", license="MIT", unheard_of="[1, 2]"),
        "flat.md": "\ufeff---\r\nName: b\r\nDescription: Use for review: style\r\n---\r\nSteps.",
        "c.py": in_python("c", "C."),
        "2048.md": markdown(">\n  Folded\n  twice.", name=2048),
        "README.md": "About these.",
        "_draft.md": "",
    }
    wanted = {"a": "A.", "b": "Use for review: style", "c": "C.", "2048": "Folded twice."}
    assert load(project, files) == (wanted, [])


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("\n  Use when: asked", "Use when: asked"),
        ("\n  Fixes #12\n  and more. Also: this", "Fixes #12 and more. Also: this"),
        ("D.\nargument-hint: [number\nmetadata:\n  note: a: b\ntools:\n  - *", "D."),
    ],
)
def test_what_yaml_would_refuse_or_cut_short_loads(project, written, description):
    assert load(project, {"a.md": markdown(written)}) == ({"a": description}, [])


@pytest.mark.parametrize(
    ("files", "names", "warning"),
    [
        ({"a.md": markdown("Use when\nthey say: go")}, ["a"], "'they say' is ignored"),
        ({"PDF/SKILL.md": markdown()}, ["PDF"], "may refuse 'PDF'"),
        ({"a/SKILL.md": markdown(name="b")}, ["b"], "in a folder named 'a'"),
        ({"a.md": markdown("x" * 1025)}, ["a"], "over 1,024 characters"),
        ({"a.md": markdown(body="")}, ["a"], "has no instructions"),
        ({"a.md": markdown(), "a/SKILL.md": markdown()}, ["a"], "a/SKILL.md hides the skill 'a'"),
        ({"a/SKILL.md.txt": markdown()}, [], "has no SKILL.md"),
        ({"a.txt": markdown()}, [], "neither Markdown nor Python"),
    ],
)
def test_what_is_odd_gets_a_warning(project, files, names, warning):
    skills, [problem] = load(project, files)
    assert list(skills or ()) == names
    assert ": warning: " in problem and warning in problem


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"a/SKILL.md": '---\nname: a\ndescription: "x\n---'}, "a/SKILL.md:3: error: cannot read"),
        ({"a.md": "No front matter."}, "a.md:1: error: skill 'a' has no description"),
        ({"a.md": markdown("[TODO]")}, "a.md:1: error: the description reads as a list"),
        ({"a.py": "a = 'text'"}, "a.py: error: the skill is a str"),
        ({"a.py": in_python("a", 5)}, "a.py:2: error: description: expected a string"),
        ({"a/SKILL.md": markdown(), "a/big": bytes(2**23 + 1)}, "a/big: error: the file is over"),
    ],
)
def test_a_skill_that_cannot_be_read_is_an_error_with_its_place(project, files, error):
    skills, [problem] = load(project, {"good.md": markdown(), **files})
    assert problem.startswith(error)
    assert list(skills) == ["good"]


@pytest.mark.parametrize(
    ("extra", "error"),
    [
        ("skills=['a']", "not a list of skills"),
        ("skills=lambda: []", "called with the run's context"),
        ("skills=[Skill('a', 'b', 'c', references={'../x': ''})]", "cannot name a reference"),
        ("skills=[Skill('a', 'b', 'c', folder='absent')]", "absent is not a folder"),
        ("skills=[Skill('a', 'b', 'c')], tools={'skill': lambda: 1}", "'skill' collides"),
    ],
)
def test_a_mistake_in_the_config_is_an_error(project, extra, error):
    assert any(": error: " in each and error in each for each in load(project, {}, extra)[1])


def test_the_configs_skills_join_the_folders_and_win_by_name(project):
    extra = "skills=[Skill('a', 'Own.', 'x'), Skill('c', 'Own.', 'x')]"
    skills, [warning] = load(project, {"a.md": markdown(), "b.md": markdown()}, extra)
    assert skills == {"a": "Own.", "b": "Does it.", "c": "Own."}
    assert warning.startswith("a.md: warning: project/agents/main/config.py hides the skill 'a'")


def test_a_function_in_the_config_hides_the_folder(project):
    skills, [warning] = load(project, {"a.md": markdown()}, "skills=lambda ctx: []")
    assert callable(skills)
    assert warning.startswith("a.md: warning: project/agents/main/config.py hides the skill")


async def test_the_prompt_has_names_and_descriptions_and_tools_give_the_rest(ask, provider):
    provider.script(
        calls(
            ("skill", {"name": "review"}),
            ("skill_read", {"skill_name": "review", "path": "./references/a.md"}),
            ("skill_read", {"skill_name": "review", "path": "references/a.md", "end_line": 1}),
            ("skill", {"name": "reveiw"}),
        )
    )
    await ask(skills=[REVIEW])
    first = provider.requests[0]
    assert first["messages"][0]["content"].endswith("\n- review: Reviews code.")
    assert "Check the tests" not in str(first)
    loaded, whole, part, misspelt = provider.results()
    assert "Check the tests first." in loaded and loaded.endswith("references/a.md")
    assert (whole, part) == ("1\n2\n3", "1\n[3 lines in all. Read on with start_line=2.]")
    assert "Did you mean 'review'?" in misspelt


async def test_names_match_in_full_width_forms(ask, provider):
    provider.script(call("skill_read", skill_name=wide("review"), path=wide("references/a.md")))
    await ask(skills=[REVIEW])
    assert REVIEW.references["a.md"].splitlines()[0] in provider.results()[0]


async def test_a_function_chooses_the_skills_for_each_run(open_agent, provider):
    async with open_agent(skills=lambda ctx: [REVIEW] * ctx.context["n"]) as app:
        results = [await app.run("main", "Hi", context={"n": n}) for n in (1, 0, 2)]
    having, lacking = provider.requests
    assert [tool["function"]["name"] for tool in having["tools"]] == ["skill", "skill_read"]
    assert lacking["messages"][0]["content"] == "You are main." and "tools" not in lacking
    assert "different names" in results[2].error.message


def test_skill_read_cannot_leave_the_folder(project, provider):
    folder = project.root / SKILLS / "a"
    files = {"SKILL.md": markdown(), ".env": "SECRET", "later.md": "", "logo.png": b"\x89\0"}
    project.write(agent(), {f"{SKILLS}/a/{name}": text for name, text in files.items()})
    project.write({"secret": "SECRET"})
    (folder / "link").symlink_to(secret := project.root / "secret")
    daemon = project.serve()
    (folder / "later.md").unlink()
    (folder / "later.md").symlink_to(secret)
    paths = [os.path.relpath(secret, folder), str(secret), "link", ".env", "later.md", "logo.png"]
    provider.script(calls(*(("skill_read", {"skill_name": "a", "path": p}) for p in paths)))
    daemon.run("main", "Hi")
    *refused, swapped, binary = provider.results()
    assert all("has no file" in result for result in refused)
    assert "has gone" in swapped and binary == "[A binary file.]"
    assert daemon.call("agents.get", agent="main")["skills"] == ["a"]


def summarising(request):
    return "They talked." if "Summarise" in request["messages"][0]["content"] else "ok"


async def chat(app, turns):
    for _ in range(turns):
        assert (await app.run("main", "word " * 100, thread="t")).text == "ok"


@pytest.mark.parametrize(("body", "kept"), [("Check the tests.", True), ("Check. " * 400, False)])
async def test_a_loaded_skill_survives_summaries_if_there_is_room(open_agent, provider, body, kept):
    provider.always(summarising)
    provider.script(*[call("skill", name="a") for _ in range(2)])
    for _ in range(2):  # the second runtime has only the database
        skills, memory = [Skill("a", "A.", body)], Memory(context_window=2000)
        async with open_agent(skills=skills, memory=memory) as app:
            await chat(app, 15)
    assert sum(summarising(request) != "ok" for request in provider.requests) > 1
    messages = provider.requests[-1]["messages"]
    assert not provider.results() and "Skill: a" in messages[1]["content"]
    assert (str(messages).count(body), "Load it again" in str(messages)) == (kept, not kept)


async def test_a_kept_skill_gives_way_if_the_provider_has_no_room_for_it(open_agent, provider):
    too_long = Refusal(400, {"error": {"message": "long", "code": "context_length_exceeded"}})
    provider.always(summarising)
    provider.script(call("skill", name="review"))
    async with open_agent(skills=[REVIEW], memory=Memory(context_window=2000)) as app:
        await chat(app, 15)
        provider.always(lambda r: too_long if "Check the tests" in str(r) else summarising(r))
        await chat(app, 2)


def test_dev_mode_follows_a_skills_files(project, provider):
    def generation():
        return daemon.actor("agent:main")["generation"]

    daemon = project.write(agent()).dev()
    for name, text in [("SKILL.md", markdown()), ("notes/a.txt", "old"), ("notes/a.txt", "new")]:
        before = generation()
        project.write({f"{SKILLS}/a/{name}": text})
        eventually(lambda: generation() > before)  # noqa: B023
    provider.script(call("skill_read", skill_name="a", path="notes/a.txt"))
    assert daemon.run("main", "Hi").text == "new"
    project.write({f"{SKILLS}/a/SKILL.md": markdown(name="b")})
    eventually(lambda: daemon.call("agents.get", agent="main")["skills"] == ["b"])


def test_a_build_carries_skills(project, provider, tmp_path):
    files = {"a/SKILL.md": markdown(), "a/tests/test_it.py": "import absent", "a/.env": "A=1"}
    files["b.py"] = "import shared\n" + in_python("b", "B.")
    project.write(agent(), {"shared.py": ""}, {f"{SKILLS}/{k}": v for k, v in files.items()})
    done = project.cli("build", "--out", out := tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    provider.script(call("skill_read", skill_name="a", path="tests/test_it.py"))
    assert project.cli("run", "-C", out, "main", "Hi", cwd=out).stdout == "import absent\n"
    assert not (out / SKILLS / "a/.env").exists()


async def test_the_weather_agent_knows_what_to_wear():
    model = ScriptedModel(
        scripted_call("skill", name="what-to-wear"),
        scripted_call("skill_read", skill_name="what-to-wear", path="references/layers.md"),
        lambda request: request.messages[-1].result,
    )
    async with open_project(ROOT, model=model) as app:
        assert "gloves" in (await app.run("weather", "What shall I wear?")).text
