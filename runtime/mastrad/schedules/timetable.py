"""What the scheduler and the `schedules.*` methods share."""

import weakref

import trio

from mastrad.store.schedules import ScheduleStore
from mastrad.tools.invoke import ThreadPool

PROJECT = ""  # no schedule's id: it stands for the set of them


class Scheduler:
    def __init__(self, store: ScheduleStore) -> None:
        self.store = store
        self.threads = ThreadPool()
        """For the schedules' own functions."""
        self.firing: set[str] = set()
        """The schedules that are starting a run just now."""
        self._changes = weakref.WeakValueDictionary[str, trio.Event]()

    def next_change(self, id: str) -> trio.Event:
        """Whoever will wait for it takes it first, and only then looks at how things stand."""
        return self._changes.setdefault(id, trio.Event())

    def announce(self, *ids: str) -> None:
        for id in ids:
            self._changes.pop(id, trio.Event()).set()
