"""A run whose command has returned."""

import os
import signal

from runs import Run, stat_of, until


class Detached(Run):
    """`options` has --detach or --keep-running."""

    def __init__(self, site, options, *command):
        super().__init__(site, [*options.split(), "--", *command])
        self.wait(0)

    def kill_coordinator(self, number=signal.SIGKILL):
        [pid] = [pid for pid in self.site.processes() if (stat_of(pid) or [""])[0] == "rankwatch-coord"]
        os.kill(pid, number)
        until(lambda: not stat_of(pid))

    def log(self, rank):
        return (self.directory / f"logs/rank-{rank}.out").read_text().splitlines()
