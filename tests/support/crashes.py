"""Kills either of two busy processes on one database, and checks what must hold afterwards.

One is a daemon and the other a program in the library form. Each request goes to either, or to
both at once, so that they keep acting on each other's runs.
"""

import collections
import contextlib
import itertools
import random
import threading
import time

import attrs

from tests.support.project import agent, eventually
from tests.support.provider import calls, says

THREADS = [f"thread-{number}" for number in range(6)]
CODE = """
    import pathlib, time
    from mastrad import Agent, Mastra, Memory, tool

    def note(name, line):
        with open(pathlib.Path(__file__).with_name(name), "a") as file:
            file.write(f"{line}\\n")
        time.sleep(0.004)

    def act(tag: str) -> str:
        "Has an effect."
        note("effects", tag)
        return tag

    @tool(require_approval=True)
    def gated(tag: str) -> str:
        "Has an effect."
        return act(tag)

    def step(ctx, name: str) -> str:
        tag = str(time.monotonic_ns())
        note("steps", f"{ctx.run_id} {name} {tag} {ctx.idempotency_key}")
        time.sleep(0.02)  # so that many kills cut a step
        return tag

    async def chore(ctx, asks_agent: bool):
        tags = [await ctx.step(step, ctx, name) for name in "01"]
        tags.append(await ctx.step(step, ctx, "2", idempotent=True))
        tags.append(await ctx.step(step, ctx, "3", retries=1))
        tags += await ctx.map(lambda name: ctx.step(step, ctx, name), ["4a", "4b", "4c"])
        tags += await ctx.map(lambda name: step(ctx, name), ["5a", "5b"], idempotent=True)
        await ctx.sleep(0.005)
        assert not asks_agent or await ctx.agent("main", "Go") == "All done"
        tags.append(await ctx.step(step, ctx, "6"))
        assert await ctx.suspend("Go on?") == "Yes"
        return [*tags, await ctx.step(step, ctx, "7")]

    shared = {"instructions": "Work.", "tools": [act, gated]}
    kid = Agent("fake/kid", description="The kid.", **shared)
    main = Agent("fake/main", agents={"kid": kid}, memory=Memory(last_messages=30), **shared)
    mastra = Mastra(agents={"main": main}, workflows={"chore": chore})
"""
STEPS = ["0", "1", "2", "3", "4a", "4b", "4c", "5a", "5b", "6", "7"]
IDEMPOTENT = {"2", "3", "5a", "5b"}
SCHEDULES = [f"tick{number}" for number in range(4)]
SCHEDULE = """
    import mastrad
    default = mastrad.Schedule(cron="* * * * * *", prompt=lambda due: f"{key} {{due}}")
"""


class Model:
    """Tags each call afresh, so that an effect that happens twice shows as a tag written twice."""

    def __init__(self, delegates):
        self.delegates = delegates

    def __call__(self, request):
        messages = request["messages"]
        start = max(index for index, message in enumerate(messages) if message["role"] == "user")
        steps = sum(message["role"] == "assistant" for message in messages[start:])
        time.sleep(0.002)
        if messages[start]["content"] == "Still there?" or steps == 2:
            return says("All", " done")
        wanted = [(tool, {"tag": f"{tool}-{time.monotonic_ns()}"}) for tool in ("act", "gated")]
        return calls(*wanted[: steps + 1], *[("agent-kid", {"prompt": "Go"})] * self.delegates)


@attrs.frozen
class Ledger:
    """What the clients asked for, and what was acknowledged."""

    unfinished: set = attrs.Factory(set)
    detached: set = attrs.Factory(set)
    cancelled: set = attrs.Factory(set)
    approved: set = attrs.Factory(set)
    repeats: collections.Counter = attrs.Factory(collections.Counter)
    results: dict = attrs.Factory(dict)
    faults: list = attrs.Factory(list)

    def turns(self):
        return sum(result["text"] == "All done" for result in list(self.results.values()))

    def check_status(self, result, *allowed):
        asked = result["status"] == "cancelled" and result["run_id"] in self.cancelled
        assert asked or result["status"] in allowed, result


@attrs.frozen
class User:
    """One client, with a connection to each process that it uses."""

    connections: list
    chance: random.Random
    ledger: Ledger

    def call(self, method, *, twice=True, **params):
        """Ask one process or, if `twice` allows it, now and then both at once."""
        count = len(self.connections) if twice and self.chance.random() < 0.2 else 1
        chosen, results = self.chance.sample(self.connections, count), []
        for connection in chosen:
            with contextlib.suppress(ConnectionError):
                connection.send(1, method, **params)
        for connection in chosen:
            with contextlib.suppress(ConnectionError):
                results.append(connection.result())
        if len(results) < count:
            raise ConnectionError
        return results[-1]

    def work(self, thread, killed):
        """Take turns on one thread, or with none run the workflow, until a process dies."""
        try:
            while not killed.is_set():
                result = self.finish(self.begin(thread))
                self.ledger.results[result["run_id"]] = result
                self.ledger.unfinished.remove(result["run_id"])
        except ConnectionError:
            pass
        except Exception as error:
            self.ledger.faults.append(error)
        finally:
            for connection in self.connections:
                connection.close()

    def begin(self, thread):
        detach, named = self.chance.random() < 0.5, self.chance.random() < 0.5
        params = {"detach": detach, "run_id": f"{self.chance.getrandbits(64):x}" if named else None}
        if thread:
            params |= {"agent": "main", "input": "Go", "thread": thread}
            result = self.call("agents.run", twice=named, **params)
        else:
            params |= {"workflow": "chore", "input": self.chance.random() < 0.25}
            result = self.call("workflows.run", twice=named, **params)
        self.ledger.unfinished.add(run_id := result["run_id"])
        if not detach:
            return result
        self.ledger.detached.add(run_id)
        if self.chance.random() < 0.15:
            self.ledger.cancelled.add(run_id)
            return self.call("runs.cancel", run_id=run_id)
        return self.call("runs.attach", run_id=run_id)

    def finish(self, result):
        while result["status"] in ("suspended", "interrupted"):
            result = self.go_on(result, result["run_id"])
        self.ledger.check_status(result, "completed")
        return result

    def go_on(self, result, run_id):
        if result["status"] == "interrupted":
            assert run_id not in self.ledger.detached, "a detached run was not taken up"
            return self.call("runs.resume", run_id=run_id)
        if result["approvals"]:
            approval = self.chance.choice(result["approvals"])
            if approve := self.chance.random() < 0.7:
                self.ledger.approved.add(approval["args"]["tag"])
            id = approval["approval_id"]
            return self.call("approvals.answer", approval_id=id, approve=approve)
        waiting = self.chance.choice(result["waiting"])
        where = {"run_id": run_id, "step": waiting["step"]}
        if not waiting.get("interrupted"):
            return self.call("workflows.resume", value="Yes", **where)
        if self.chance.random() < 0.5:
            return self.call("workflows.resume", value="given", **where)
        self.ledger.repeats[run_id] += 1
        return self.call("workflows.resume", twice=False, repeat=True, **where)


def ordeal(project, provider, seed, kills):
    chance, ledger = random.Random(seed), Ledger()
    project.write(
        {"mastra.py": CODE, "effects": "", "steps": ""},
        agent("clock"),  # which only the daemon has, and whose model says the prompt back
        {f"agents/clock/schedules/{key}.py": SCHEDULE.format(key=key) for key in SCHEDULES},
    )
    provider.always(Model(delegates=1))
    provider.always(Model(delegates=0), model="kid")

    def user(servers):
        return User([each.connect() for each in servers], random.Random(chance.random()), ledger)

    starts = [project.serve, project.worker]
    servers = [start() for start in starts]
    for kill in range(kills):
        killed, before = threading.Event(), ledger.turns()
        clients = [
            threading.Thread(target=user(servers).work, args=(thread, killed), daemon=True)
            for thread in (*THREADS, *[None] * 4)
        ]
        for client in clients:
            client.start()
        eventually(lambda: ledger.turns() > before or ledger.faults)  # noqa: B023
        amid_fires = -time.time() % 1 + chance.uniform(0, 0.03)
        time.sleep(chance.uniform(0, 0.15) if kill % 3 else amid_fires)
        servers[victim := chance.randrange(2)].kill()
        killed.set()
        for client in clients:
            client.join()
        check_survivor(servers[1 - victim], ledger, chance)
        servers[victim] = starts[victim]()

    workflows = check_workflows(servers[0], user(servers))
    effects = collections.Counter((project.root / "effects").read_text().split())
    assert max(effects.values()) == 1, "an effect happened twice"
    assert {tag for tag in effects if tag.startswith("gated")} <= ledger.approved
    counts = {"acknowledged": len(ledger.results), "effects": len(effects)}
    counts |= {"workflows": workflows, "repeats asked for": ledger.repeats.total()}
    return {"kills": kills, **counts, "fires": check_fires(servers[0])}


def check_survivor(server, ledger, chance):
    """Check, while the other process stays dead, that nothing was lost and nothing is stuck."""

    def runs(status):
        return [run for run in server.call("runs.list", status=status) if run["agent"] != "clock"]

    def status(run_id):
        return server.call("runs.get", run_id=run_id)["status"]

    if ledger.faults:
        raise ledger.faults[0]
    for run_id, result in list(ledger.results.items())[-200:]:
        assert server.call("runs.get", run_id=run_id) == result, "a result was lost"
    detached = ledger.unfinished & ledger.detached
    eventually(lambda: {"running", "interrupted"}.isdisjoint(map(status, detached)))
    eventually(lambda: not runs("running"))
    for run_id in ledger.unfinished:
        result = server.call("runs.attach", run_id=run_id)
        ledger.check_status(result, "completed", "suspended", "interrupted")
    ledger.unfinished.clear()
    for run in runs("interrupted"):
        if chance.random() < 0.5:
            result = server.call("runs.resume", run_id=run["run_id"])
            ledger.check_status(result, "completed", "suspended")
    for thread in THREADS:
        result = server.run("main", "Still there?", thread=thread)
        assert result.text == "All done", result


def all_runs(server, agent):
    runs, page = [], server.call("runs.list", agent=agent)
    while page:
        runs += page
        page = server.call("runs.list", agent=agent, before=page[-1]["run_id"])
    return runs[::-1]


def check_workflows(server, user):
    """Finish every run. Check that a step ran again only if it is idempotent, or a user asked."""
    runs = [run["run_id"] for run in all_runs(server, "workflow:chore")]
    results = {run_id: user.finish(user.call("runs.attach", run_id=run_id)) for run_id in runs}
    tries, keys = collections.defaultdict(list), collections.defaultdict(set)
    for line in (server.root / "steps").read_text().splitlines():
        run_id, name, tag, key = line.split(" ", 3)
        tries[run_id].append((name, tag))
        keys[run_id, name].add(key)
    assert tries.keys() <= results.keys(), "a run that took a step was lost"
    assert all(len(each) == 1 for each in keys.values()), "a step's idempotency key changed"
    assert len(set().union(*keys.values())) == len(keys), "two steps had one idempotency key"
    for run_id, result in results.items():
        names = [name for name, _ in tries[run_id]]
        stages = [name[0] for name in names]
        assert stages == sorted(stages), f"a finished step of {run_id} ran again: {names}"
        unsafe = [name for name in names if name not in IDEMPOTENT]
        repeats = len(unsafe) - len(set(unsafe))
        assert repeats <= user.ledger.repeats[run_id], f"{run_id} repeated a step unasked: {names}"
        if result["status"] == "completed":
            last = dict(tries[run_id])
            for name, output in zip(STEPS, result["object"], strict=True):
                given = output == "given" and name not in IDEMPOTENT
                assert given or output == last[name], "a step took another's result"
    return len(results)


def check_fires(daemon):
    now = time.time()
    eventually(lambda: all((each["last_at"] or 0) > now for each in daemon.call("schedules.list")))
    fires = collections.defaultdict(list)
    for run in all_runs(daemon, "clock"):
        if run["started_at"] < now:
            assert run["status"] == "completed", run
            fires[run["text"].split()[0]].append(run)
    for runs in fires.values():
        for earlier, later in itertools.pairwise(runs):
            assert earlier["text"] < later["text"], "a due time fired twice"
            assert earlier["finished_at"] <= later["started_at"], "two fires overlapped"
    assert sorted(fires) == SCHEDULES
    return sum(map(len, fires.values()))
