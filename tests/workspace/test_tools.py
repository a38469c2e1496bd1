"""The tools, as the model meets them."""

import pytest

from mastrad import MastradError, Workspace
from mastrad.workspace.local import isolation
from tests.support.provider import call, calls


@pytest.fixture
def use(ask, provider):
    """Runs the model's turns in one workspace, and returns each tool's result."""

    async def used(*turns, **fields):
        provider.script(*turns, "Done.")
        _, used.events = await ask(workspace=Workspace(**fields), params={"resource": "ann"})
        used.offered = {tool["function"]["name"] for tool in provider.requests[-1]["tools"]}
        return [event.result for event in used.events if event.type == "tool-result"]

    return used


async def test_files_are_written_found_edited_and_deleted(use):
    _, *results = await use(
        call("write_file", path="a/b.txt", content="one\r\ntwo\r\nthree\r\n"),
        call("edit_file", path="a/b.txt", old_string="one\ntwo", new_string="1\n2"),
        call("read_file", path="a/b.txt", offset=2, limit=1),
        call("grep", pattern="THREE", case_sensitive=False, context_lines=1),
        call("mkdir", path="c/d"),
        call("list_files"),
        call("file_stat", path="a/b.txt"),
        call("delete", path="a", recursive=True),
        call("list_files", pattern="*.txt"),
    )
    assert results[1] == "2\t2\r\n[3 lines in all. Read on with offset=3.]"
    assert results[2] == "a/b.txt-2-2\r\na/b.txt:3:three\r"
    assert results[4].split() == ["a/", "c/", "a/b.txt", "c/d/"]
    assert results[5].startswith("file, 13 bytes, modified")
    assert results[7] == "(no files)"


async def test_a_listing_is_filtered(use):
    make = "mkdir out src; touch out/a.py src/b.py src/c.log src/keep.log"
    _, *results = await use(
        call("execute_command", command=f"{make}; printf 'out/\\n*.log\\n!keep.*' >.gitignore"),
        call("list_files"),
        call("list_files", respect_gitignore=False, extension=".py"),
        call("list_files", respect_gitignore=False, dirs_only=True, exclude="src"),
    )
    assert results == ["src/\nsrc/b.py\nsrc/keep.log", "out/a.py\nsrc/b.py", "out/"]


async def test_mistakes_get_errors_that_say_what_to_do(use):
    cases = {
        "occurs 40 times": call("edit_file", path="f", old_string="a", new_string="b"),
        "Copy it exactly": call("edit_file", path="f", old_string="z", new_string="b"),
        "overwrite=true": call("write_file", path="f", content="", overwrite=False),
        "No such file": call("read_file", path="missing"),
        "cannot be deleted": call("delete", path=".", recursive=True),
        "not a regular expression": call("grep", pattern="("),
        "took too long": call("grep", pattern="^(a|a)*$"),
        "outside the workspace": call("execute_command", command="true", cwd=".."),
        "no process 0": call("kill_process", pid=0),
    }
    _, *results = await use(call("write_file", path="f", content="a" * 40 + "!"), *cases.values())
    for said, result in zip(cases, results, strict=True):
        assert said in result


async def test_several_changes_to_one_file_in_one_step_all_land(use):
    edits = [("edit_file", {"path": "f", "old_string": c, "new_string": c.upper()}) for c in "abcd"]
    results = await use(
        call("write_file", path="f", content="abcd"), calls(*edits), call("read_file", path="f")
    )
    assert results[-1] == "1\tABCD"


async def test_a_file_must_be_read_as_it_is_before_it_is_changed(use):
    write = call("write_file", path="f", content="mine")
    results = await use(
        call("execute_command", command="echo 1 >f"),
        write,
        call("read_file", path="f"),
        call("execute_command", command="echo 2 >f"),
        write,
        call("read_file", path="f"),
        write,
        tools={"write_file": {"require_read_before_write": True}, "grep": {"enabled": False}},
    )
    assert "has not been read" in results[1] and "has changed" in results[4]
    assert results[6].startswith("Wrote")
    assert "grep" not in use.offered and len(use.offered) == 10


async def test_output_is_streamed_and_a_long_result_says_how_to_get_the_rest(use):
    (result,) = await use(call("execute_command", command="seq 1000; exit 2"))
    streamed = "".join(event.text for event in use.events if event.type == "tool-output")
    assert streamed.split() == [str(n) for n in range(1, 1001)]
    assert result.startswith("[Only the last 200 lines. For all of it")
    assert result.endswith("1000\nExit code: 2")


async def test_a_background_process_is_read_and_killed(use, provider):
    def about(tool):
        return lambda request: call(tool, pid=provider.results()[0].split()[-1].rstrip("."))

    results = await use(
        call("execute_command", command="echo up; echo >flag; sleep 600", background=True),
        call("execute_command", command="until [ -e flag ]; do sleep 0.01; done"),
        about("get_process_output"),
        about("kill_process"),
    )
    assert results[2:] == ["up\nStill running.", "up\nKilled."]


async def test_a_read_only_filesystem_offers_only_reading(use, project):
    project.write({"data/f": "shared"})
    source = {"provider": "local", "config": {"base_path": "data"}, "read_only": True}
    assert await use(call("read_file", path="f"), filesystem=source, scope="shared") == [
        "1\tshared"
    ]
    assert use.offered == {"read_file", "list_files", "file_stat", "grep"}
    command = call("execute_command", command="cat f; rm f")
    (result,) = await use(command, filesystem=source, scope="shared", sandbox={"provider": "local"})
    assert result.startswith("shared") and (project.root / "data/f").exists()
    with pytest.raises(MastradError, match="every end user sees all"):
        await use(filesystem=source)


@pytest.mark.parametrize("base", ["/usr/local/share/never-made", ".mastra/workspaces", ".."])
async def test_a_base_path_that_would_mix_users_or_show_keys_is_refused(use, base):
    source = {"provider": "local", "config": {"base_path": base}}
    (result,) = await use(call("list_files"), filesystem=source)
    assert "Choose another `base_path`" in result


async def test_ordinary_patterns_and_absolute_paths_work(use):
    _, found, listed = await use(
        call("write_file", path="d/x", content="(555)-1234"),
        call("grep", pattern=r"(\d{3})\)-\d{4}"),
        call("execute_command", command="pwd"),
    )
    assert found.startswith("d/x:1")
    assert await use(call("list_files", path=listed.split()[0], pattern="d/*")) == ["d/x"]


async def test_where_nothing_isolates_a_command_needs_approval(open_agent, provider, monkeypatch):
    monkeypatch.setattr(isolation, "_is_supported", lambda: False)
    provider.script(call("execute_command", command="echo ran"), "Done.")
    async with open_agent(workspace=Workspace()) as app:
        with pytest.raises(MastradError, match='isolation = "none"'):
            await app.call("workspaces.exec", agent="main", command="true")
        result = await app.run("main", "Go")
        assert result.status == "suspended"
        (asked,) = await app.call("approvals.list")
        await app.call("approvals.answer", approval_id=asked["approval_id"], approve=True)
    assert provider.results() == ["ran"]
