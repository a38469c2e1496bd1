"""Puts a daemon through the ordeals, and afterwards audits its store and its log."""

import collections
import contextlib
import itertools
import json
import random
import traceback

import attrs
import trio

from mastrad import AsyncClient
from scripts.soak.ordeals import ORDEALS
from scripts.soak.trial import Stage, Trial
from tests.support.project import Daemon, Project

CLIENTS = 200
PATIENCE = 180
MOST_COMPLAINTS = 20
KILLED = "the sandbox's process was killed by signal 9"  # by the ordeal `killed_sandbox`
PROVOKED = "version.py", KILLED


@attrs.frozen
class Soak:
    project: Project
    daemon: Daemon
    seed: int
    told: dict[str, str] = attrs.Factory(dict)
    complaints: list[str] = attrs.Factory(list)
    _trials: itertools.count = attrs.Factory(itertools.count)

    def mix(self, runs):
        """Ordeals by their weights, until that many more runs have ended."""
        goal, chance = len(self.told) + runs, random.Random(f"{self.seed} {runs}")
        while len(self.told) < goal:
            yield chance.choices(list(ORDEALS), list(ORDEALS.values()))[0]

    async def endure(self, ordeals):
        ordeals = iter(ordeals)

        async def work(stage):
            for ordeal in ordeals:
                if len(self.complaints) >= MOST_COMPLAINTS:
                    return
                trial = Trial(stage, f"{ordeal.__name__}-{self.seed}-{next(self._trials)}")
                try:
                    with trio.fail_after(PATIENCE):
                        await ordeal(trial)
                except Exception as error:
                    cause = "".join(traceback.format_exception(error, limit=-2, chain=False))
                    self.complaints.append(f"{trial.name}: {cause[-2000:]}")

        async with AsyncClient(self.project.root) as client, trio.open_nursery() as nursery:
            stage = Stage(self.project, self.daemon, client, self.told)
            for _ in range(CLIENTS):
                nursery.start_soon(work, stage)

    def hold(self, count):
        """The model answers none of these runs until all of them are waiting for it."""
        with contextlib.closing(self.daemon.connect()) as link:
            link.socket.settimeout(PATIENCE)
            for id in range(count):
                link.send(id, "agents.run", agent="main", input=f"hold {count}")
            for _ in range(count):
                _, _, error, result = link.response()
                assert not error and result["text"] == "released", error or result
                self.told[result["run_id"]] = result["status"]

    def audit(self):
        """Counts the stored runs by status. Each has ended, and as its client was told."""
        stored, before = {}, None
        while page := self.daemon.call("runs.list", limit=1000, before=before):
            stored |= {run["run_id"]: run["status"] for run in page}
            before = page[-1]["run_id"]
        for run_id in stored | self.told:
            status, told = stored.get(run_id), self.told.get(run_id)
            if status in ("running", "interrupted") or told not in (None, status):
                self.complaints.append(f"run {run_id} is {status}; its client heard {told}")
        for actor in self.daemon.call("daemon.status")["children"]:
            crashed = actor["state"] != "running" or actor["restarts"]
            if crashed and KILLED not in (actor["error"] or ""):
                self.complaints.append(f"an actor crashed: {actor}")
        with self.daemon.log_file.open() as log:
            self.complaints.extend(f"logged: {line}" for line in log if _is_alarming(line))
        return collections.Counter(stored.values())


def _is_alarming(line):
    if not line.startswith("{"):
        return True
    calm = json.loads(line)["level"] in ("info", "warning")
    return not calm and not any(words in line for words in PROVOKED)
