"""Times a run through each interface, at a usual size and at ten times that.

Run from the repository's root: .venv/bin/python -m scripts.bench_interfaces [CASE...]
"""

import functools
import statistics
import sys
import time

import trio

from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.library import open_app
from mastrad.project.discovery import discover
from scripts.bench import workbench
from tests.support.project import agent
from tests.support.provider import call, says
from tests.support.web import serve_http

TOOL = 'def {}(a: int, b: int) -> int:\n    """Adds."""\n    return a + b\n'
MEMORY = "memory=Memory(context_window=10_000_000)"


# Each case sets a project up for a size, and returns the run's params.
def prompt_kilobytes(project, provider, size):
    project.write(agent())
    return {"input": "word " * 200 * size}


def tools(project, provider, size):
    project.write(agent(tools={f"tool{n}": TOOL.format(f"tool{n}") for n in range(size)}))


def agents(project, provider, size):
    project.write(agent(), *(agent(f"other{n}") for n in range(size - 1)))


def messages_of_history(project, provider, size):
    daemon = project.write(agent(extra=MEMORY)).serve()
    for _ in range(size // 2):
        daemon.run("main", "word " * 40, thread="long")
    daemon.stop()
    return {"thread": "long"}


def files_to_grep(project, provider, size):
    files = {f"data/{n // 100}/{n}.txt": "hay\n" * 100 for n in range(size)}
    filesystem = {"provider": "local", "config": {"base_path": "data"}}
    project.write(
        agent(extra=f"workspace=Workspace(filesystem={filesystem}, scope='shared')"), files
    )
    search = call("grep", pattern="needle")
    provider.always(lambda asked: "None." if asked["messages"][-1]["role"] == "tool" else search)


def deltas_of_output(project, provider, size):
    project.write(agent())
    provider.always(says(*(f"word{n} " for n in range(size))))


def idle_connections(project, provider, size):
    project.write(agent())


CASES = {
    prompt_kilobytes: 100,
    tools: 20,
    agents: 20,
    messages_of_history: 200,
    files_to_grep: 500,
    deltas_of_output: 1000,
    idle_connections: 90,
}


def median_ms(ask, repeats):
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        assert ask()
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times[1:])


async def by_library(project, params):
    async with open_app(discover(Home(project.root), Problems())) as app:
        run = functools.partial(app.run, "main", **params)
        return await trio.to_thread.run_sync(median_ms, lambda: trio.from_thread.run(run).text, 7)


def measure(case, size):
    with workbench() as (project, provider):
        provider.always("Done.")
        params = {"input": "Hi"} | (case(project, provider, size) or {})
        thread = ["--thread", params["thread"]] if "thread" in params else []

        def command():
            return project.cli("run", "main", *thread, input=params["input"]).stdout

        library, alone = trio.run(by_library, project, params), median_ms(command, 3)
        web = serve_http(project)
        idle = [web.daemon.connect() for _ in range(size if case is idle_connections else 0)]
        time.sleep(1 if idle else 0)  # until all are accepted
        socket = median_ms(lambda: web.daemon.run("main", **params).text, 7)
        http = median_ms(lambda: web.call("agents.run", agent="main", **params)[1]["text"], 7)
        figures = library, socket, http, median_ms(command, 3), alone
        for connection in idle:
            connection.close()
        return figures


if __name__ == "__main__":
    print("| ms | Library | Socket | HTTP | `mastrad run` | The same, with no daemon |")
    print("|---" * 6 + "|")
    for case, usual in CASES.items():
        if case.__name__ in sys.argv[1:] or not sys.argv[1:]:
            for size in usual, usual * 10:
                cells = (f"{ms:,.{ms < 10:d}f}" for ms in measure(case, size))
                print(f"| {size:,} {case.__name__.replace('_', ' ')} |", " | ".join(cells), "|")
