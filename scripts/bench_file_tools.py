"""How long file tools take, and hold the event loop. Run: python -m scripts.bench_file_tools"""

import tempfile
import time
from pathlib import Path

import trio

from mastrad import Agent, Mastra, Workspace
from tests.support.project import Project
from tests.support.provider import Provider, call

TINY = b"a\n" * 2**22
RULES = "".join(f"*.ext{n}\nbuild{n}/\nout{n}/**/*.tmp\n" for n in range(50))
HOSTILE = "".join(f"*/*{'?' * 200}[ -\uffff]{n}\n" for n in range(500))
DEEP = "/".join(["d" * 250] * 12)
TREE = {f"d{n // 100}/f{n}.{'txt' if n % 100 else 'py'}": "" for n in range(30_000)}
CASES = {
    "`list_files`, 30,000 files and 150 ignore rules": (
        {**TREE, ".gitignore": RULES},
        call("list_files", pattern="*.py"),
    ),
    "`list_files`, 50,000 files in one folder": (
        {str(n): "" for n in range(50_000)},
        call("list_files", pattern="*.py"),
    ),
    "`list_files`, 500 slow rules and long paths": (
        {f"{DEEP}/f": "", ".gitignore": HOSTILE},
        call("list_files", max_depth=64),
    ),
    "`read_file`, 8 MiB of tiny lines": ({"f": TINY}, call("read_file", path="f", offset=2**21)),
    "`edit_file`, the same": (
        {"f": TINY},
        call("edit_file", path="f", old_string="a", new_string="b", replace_all=True),
    ),
    "`grep`, the same": ({"f": TINY}, call("grep", pattern="b+")),
}


class LongestStep(trio.abc.Instrument):
    """By the thread's CPU time, which other programs on the machine do not add to."""

    longest = began = 0.0

    def before_task_step(self, task):
        self.began = time.thread_time()

    def after_task_step(self, task):
        if self.began:
            self.longest = max(self.longest, time.thread_time() - self.began)


async def measure(project, provider, turn):
    files = {"provider": "local", "config": {"base_path": "data"}}
    main = Agent(
        "fake/main", instructions="Hi", workspace=Workspace(filesystem=files, scope="shared")
    )
    async with Mastra(agents={"main": main}).open(project.root) as app:
        provider.script(call("file_stat", path="."), "Warm.", turn, "Done.")
        await app.run("main", "Go")
        trio.lowlevel.add_instrument(steps := LongestStep())
        began = time.process_time()
        await app.run("main", "Go")
        return time.process_time() - began, steps.longest


def main():
    print("| Call | CPU | Longest stretch on the loop |\n|---|---|---|")
    for name, (files, turn) in CASES.items():
        with tempfile.TemporaryDirectory() as folder, Provider() as provider:
            project = Project(Path(folder), provider)
            project.write({f"data/{path}": content for path, content in files.items()})
            cpu, longest = trio.run(measure, project, provider, turn)
        print(f"| {name} | {cpu:.2f} s | {longest * 1000:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
