"""What a daemon holds at rest, and whether that has grown."""

import collections
import time

import attrs

from mastrad.net.http import KEEP_ALIVE, TICK
from scripts.compare.meters import children, status_kib

SLACK = {
    "tasks": 0,
    "descriptors": 0,
    "child processes": 0,
    "threads": 0,
    "Python's memory blocks": 10_000,
    "resident MiB": 32,  # the allocator keeps some of its highest tide
}


@attrs.frozen
class Reading:
    gauges: dict[str, int]
    objects: collections.Counter

    @classmethod
    def at_rest(cls, daemon):
        time.sleep(KEEP_ALIVE + 2 * TICK)  # until idle connections, sandboxes and threads have gone
        return cls.of(daemon)

    @classmethod
    def of(cls, daemon):
        pid = daemon.process.pid
        outside = {
            "descriptors": daemon.open_files(),
            "child processes": len(children(pid)),
            "threads": status_kib(pid, "Threads"),
            "resident MiB": status_kib(pid, "VmRSS") // 1024,
        }
        inside = daemon.call("workflows.run", workflow="gauges")["object"]
        gauges = {"tasks": inside["tasks"], "Python's memory blocks": inside["blocks"], **outside}
        return cls(gauges, collections.Counter(inside["objects"]))

    def __str__(self):
        return ", ".join(f"{name} {self.gauges[name]:,}" for name in SLACK)

    def growth(self, baseline, but=None):
        """A complaint for each gauge that has not come back."""
        grown = [
            f"{name} grew from {baseline.gauges[name]:,} to {self.gauges[name]:,}"
            for name, slack in SLACK.items()
            if name != but and self.gauges[name] > baseline.gauges[name] + slack
        ]
        most = dict((self.objects - baseline.objects).most_common(10))
        return [*grown, f"the kinds of object that grew most: {most}"] if grown else []
