import re

import pytest

from mastrad import MastradError
from tests.support.project import agent
from tests.support.provider import call

BARE = """
import os, trio
from mastrad import *

class Bare:
    def __init__(self, config):
        self.root = config.folder
        os.makedirs(self.root, exist_ok=True)

    async def execute(self, command, **_):
        done = await trio.run_process(
            command, shell=True, cwd=self.root, check=False,
            capture_stdout=True, capture_stderr=True,
        )
        out, err = done.stdout.decode(), done.stderr.decode()
        return CommandResult(exit_code=done.returncode, stdout=out, stderr=err)

    async def aclose(self): ...

bare = SandboxProvider(id="bare", name="Bare", create_sandbox=Bare)
mastra = Mastra(editor=MastraEditor(sandboxes={"bare": bare}))
"""


def skill(word, owner="main"):
    return {
        f"agents/{owner}/skills/greet/SKILL.md": "---\ndescription: Greets.\n---\nRun the script.",
        f"agents/{owner}/skills/greet/scripts/hi.sh": '#!/bin/sh\ncat "${0%/*}/../assets/a word"',
        f"agents/{owner}/skills/greet/assets/a word": word,
    }


def folder_of_skill(daemon, provider, owner="main"):
    provider.script(call("skill", name="greet"), model=owner)
    return re.search(r"read-only, in (\S+)", daemon.run(owner, "Hi", operator_workspace=True).text)[
        1
    ]


def test_a_script_runs_and_no_command_can_change_it(project, provider, serve, isolation):
    project.write(skill("hello"))
    daemon = serve(isolation=isolation)
    folder = folder_of_skill(daemon, provider)
    script = f"{folder}/scripts/hi.sh"
    for attempt in "echo >>{}", "rm -f {}", "chmod +w {}", "touch {}.new":
        assert daemon.sh(attempt.format(script))["exit_code"]
    assert daemon.sh("ls -A")["stdout"] == ""

    # After a restart and an edit, the model's old path serves with no new `skill` call.
    daemon.stop()
    project.write(skill("again"))
    provider.script(call("execute_command", command=script))
    assert serve(isolation=isolation).run("main", "Hi", operator_workspace=True).text == "again"


def test_a_sandbox_with_only_execute_gets_the_files_and_their_changes(project, provider):
    workspace = "workspace=Workspace(sandbox={'provider': 'bare'})"
    daemon = project.write({"mastra.py": BARE}, agent(extra=workspace), skill("hello")).serve()
    script = f"{folder_of_skill(daemon, provider)}/scripts/hi.sh"

    def sh(command):
        return daemon.call("workspaces.exec", agent="main", command=command)["stdout"]

    assert sh(script) == "hello"
    assert sh(f"ls -l {script}").startswith("-r-xr-xr-x")
    with pytest.raises(MastradError, match="read-only"):
        daemon.call("workspaces.write_file", agent="main", path=script, content="")
    project.write(skill("again"))
    daemon.call("daemon.reload")
    assert sh(script) == "again"


def test_agents_that_share_a_sandbox_keep_their_own_skills(project, provider, isolation):
    sandbox = f"{{ provider = 'local', config = {{ isolation = '{isolation}' }} }}"
    project.write({"mastra.toml": f"{project.settings}[workspaces.w]\nsandbox = {sandbox}"})
    for name in "one", "two":
        project.write(agent(name, extra="workspace=WorkspaceRef('w')"), skill(name, name))
    daemon = project.serve()
    folders = [folder_of_skill(daemon, provider, name) for name in ("one", "two")]
    command = "; ".join(f"{folder}/scripts/hi.sh" for folder in folders)
    assert daemon.call("workspaces.exec", workspace="w", command=command)["stdout"] == "onetwo"
