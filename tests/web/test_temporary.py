"""A completion that names no user leaves neither a sandbox nor a file behind."""

import os

import pytest

from tests.support.project import agent, eventually
from tests.support.provider import call
from tests.support.web import serve_http
from tests.web.conftest import TOOLS

SANDBOX = "sandbox={'provider': 'local', 'config': {'isolation': 'none'}}"
WRITE = call("write_file", path="note", content="Kept")


def serve(project, workspace=SANDBOX):
    return serve_http(project.write(agent(extra=f"workspace=Workspace({workspace})", tools=TOOLS)))


def complete(web):
    request = {"model": "main", "messages": [{"role": "user", "content": "Hi"}]}
    return web.ask("POST", "/v1/chat/completions", request)[1]


def left(web):
    """How many sandboxes, and how many files."""
    [workspace] = web.daemon.call("workspaces.list")
    folders = os.walk(web.daemon.root.parent)  # unlike glob, it allows for one that goes meanwhile
    return workspace["live"], sum("note" in names for _, _, names in folders)


@pytest.mark.parametrize(
    "workspace",
    [
        "filesystem={'provider': 'local', 'config': {'base_path': 'data'}}",
        "filesystem={'provider': 'fsspec', 'config': {'url': 'ROOT/data'}}",
    ],
    ids=["base_path", "fsspec"],
)
def test_the_files_go_wherever_a_users_would_stay(project, provider, workspace):
    web = serve(project, workspace.replace("ROOT", str(project.root)))
    provider.script(WRITE, call("read_file", path="note"))
    assert "Kept" in complete(web)["choices"][0]["message"]["content"]
    eventually(lambda: left(web) == (0, 0))


def test_a_scorer_still_finds_the_files(project, provider):
    scorer = """
        import trio

        release, seen = trio.Event(), []

        async def kept(ctx):
            seen.append(None)
            if len(seen) == 1:
                await release.wait()
            elif len(seen) == 3:
                release.set()
            return await ctx.workspace.read("note") == b"Kept"
        """
    web = serve(project.write({"agents/main/scorers/kept.py": scorer}))
    provider.script(*[WRITE, "Done"] * 3)
    complete(web)  # its scorer waits
    complete(web)  # once this later run's files have gone, the first one's would have too
    eventually(lambda: web.daemon.call("scores.list") and left(web)[1] == 1)
    complete(web)
    eventually(lambda: len(web.daemon.call("scores.list")) == 3 and left(web) == (0, 0))
    assert [each["score"] for each in web.daemon.call("scores.list")] == [1, 1, 1]


def test_a_shared_workspace_stays(project, provider):
    web = serve(project, f"{SANDBOX}, scope='shared'")
    provider.script(WRITE)
    web.daemon.call("runs.cancel", run_id=complete(web)["id"].removeprefix("chatcmpl-"))
    assert left(web) == (0, 1)


def test_the_files_last_until_an_approval_is_answered_or_withdrawn(project, provider):
    web = serve(project)
    provider.script(*[WRITE, call("pay", amount=1)] * 2)
    answered, withdrawn = (complete(web)["error"]["details"] for _ in range(2))
    web.daemon.call("runs.cancel", run_id=withdrawn["run_id"])
    assert left(web) == (0, 1)

    web.daemon.kill()
    (abandoned := project.root / ".mastra/temporary/ended-in-a-crash").mkdir()
    web = serve_http(project)
    eventually(lambda: not abandoned.exists())
    provider.script(call("execute_command", command="cat note; chmod 0 ."))
    approval_id = answered["approvals"][0]["approval_id"]
    result = web.daemon.call("approvals.answer", approval_id=approval_id, approve=True)
    assert "Kept" in result["text"]
    eventually(lambda: not any(abandoned.parent.iterdir()))
    assert left(web) == (0, 0) and "Traceback" not in web.daemon.log
