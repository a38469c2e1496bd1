import contextlib
import os
import signal
import sys
import time

import hypothesis
import pytest
import trio.testing

from mastrad import Agent, Mastra, MastradError
from mastrad.core import scrubber
from mastrad.models import retry
from mastrad.models.local.fetch import GRANITE, fetch
from mastrad.models.providers import WELL_KNOWN
from tests.support.apis import Apis
from tests.support.project import Project
from tests.support.provider import Provider

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def clean_process(monkeypatch, tmp_path):
    """No real key is ever seen, and nothing that a project loads outlives its test."""
    environment, path, modules = dict(os.environ), list(sys.path), set(sys.modules)
    for name in "OPENAI_BASE_URL", *(provider.api_key_env for provider in WELL_KNOWN.values()):
        os.environ.pop(name or "", None)
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scrubber, "_settings", {})
    scrubber._find_process_secrets.cache_clear()
    yield
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = path
    for name in set(sys.modules) - modules:
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def project(tmp_path, provider):
    made = Project(tmp_path / "project", provider)
    yield made
    for daemon in made.daemons:
        daemon.kill()


@pytest.fixture
def apis(project, monkeypatch):
    """Gives the project the providers `chat`, `oai`, `ant` and `gem`."""
    monkeypatch.setattr(retry, "LONGEST_DELAY", 0.001)
    with Apis() as server:
        project.write({"mastra.toml": project.settings + server.settings()})
        yield server


@pytest.fixture
def open_agent(project):
    """Opens the library on one agent, `main`, whose model is the scripted provider's."""

    @contextlib.asynccontextmanager
    async def opened(model="fake/main", *, lifespan=None, **fields):
        agent = Agent(model, **{"instructions": "You are main.", **fields})
        async with Mastra(agents={"main": agent}, lifespan=lifespan).open(project.root) as app:
            yield app

    return opened


@pytest.fixture
def ask(open_agent):
    """One run of one agent. Returns its result, with its events."""

    async def asked(input="Hi", *, params=None, options=None, **fields):
        async with open_agent(**fields) as app:
            stream = app.stream("main", input, options=options, **(params or {}))
            events = [event async for event in stream]
            return stream.result, events

    return asked


@pytest.fixture
def settle():
    """Return a function that waits until no task and no worker thread has anything left to do."""

    async def settled():
        await trio.testing.wait_all_tasks_blocked()
        while trio.testing.active_thread_count():
            await trio.testing.wait_all_threads_completed()
            await trio.testing.wait_all_tasks_blocked()

    return settled


class SkippingClock(trio.abc.Clock):
    """Real time, which any thread may move on, so that a timeout comes at a chosen moment."""

    skipped = 0

    def start_clock(self):
        self.loop = trio.lowlevel.current_trio_token()

    def current_time(self):
        return time.monotonic() + self.skipped

    def deadline_to_sleep_time(self, deadline):
        return deadline - self.current_time()

    def skip(self, seconds):
        self.skipped += seconds
        self.loop.run_sync_soon(lambda: None)  # wakes the loop


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture(scope="session")
def embedded_model():
    try:
        return fetch(GRANITE)
    except MastradError as error:
        pytest.skip(f"the embedded model cannot be had: {error}")
