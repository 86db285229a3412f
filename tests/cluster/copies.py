"""Starts copies of `rankwatch watch`, and ranks below them."""

import contextlib
import json
import os
import signal
import subprocess
import uuid

from lab import AS_USER
from runs import Run, parent_of, stat_of, until

# A launcher that is only a script: it starts lockstep.py once for each rank in its arguments, and fails if one does.
LAUNCHER = """#!/bin/bash
for rank in "$@"; do RANK=$rank WORLD_SIZE=4 python3 -u {jobs}/lockstep.py & done
status=0
for _ in "$@"; do wait -n || status=$?; done
exit $status
"""
SLEEPS = "def load_shard():\n    time.sleep(1000)\nload_shard()"
RAISES = "def look_up_label():\n    return {}['label']\nlook_up_label()"


class Copy(Run):
    """One `rankwatch watch`, on a lab's node or on the site itself. Copies of one job share `directory`."""

    def __init__(
        self, site, options, *command, host=None, directory=None, env=None, before=(), mounts=(), as_root=(), **more
    ):
        self.site = site
        self.directory = directory or site.work / f"run-{uuid.uuid4().hex[:6]}"
        self.files = [site.work / f"copy-{uuid.uuid4().hex[:6]}.{name}" for name in ("out", "err")]
        line = [*before, site.program, "watch", "--out", self.directory, *options.split(), "--", *command]
        line = list(map(str, line))
        line = site.on(host, [*as_root, *AS_USER, *line], mounts, sees_program=True) if host else site.wrapped(line)
        with self.files[0].open("wb") as output, self.files[1].open("wb") as errors:
            more = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors, "cwd": site.work, **more}
            environment = {**site.environment, **(env or {})}
            self.process = subprocess.Popen(line, env=environment, start_new_session=True, **more)
        site.spawned.append(self.process)

    def helper(self, name):
        """The pid of this copy's process of that name."""

        def is_below(pid):
            with contextlib.suppress(TypeError):
                return pid == self.process.pid or (pid > 1 and is_below(parent_of(pid)))
            return False

        def found():
            return [pid for pid in self.site.processes() if (stat_of(pid) or [""])[0] == name and is_below(pid)]

        return until(found)[0]

    def found_ranks(self):
        return {one["event"]["rank"] for one in self.events("rank_started") if one["event"].get("is_found")}

    def report_of_copy(self, number):
        return json.loads((self.directory / f"copy-{number}/report.json").read_text())


def launcher(site):
    return site.script("launch.sh", LAUNCHER.format(jobs=site.jobs))


def start_copy(lab, number, options="", directory=None, env=None):
    """Copy 0 has ranks 0 and 1 of lockstep.py on n1, and copy 1 has the other two on n2."""
    variables = {"MASTER_ADDR": "n1", "MASTER_PORT": "29500", **(env or {})}
    return Copy(
        lab,
        f"--nodes 2 --node-rank {number} --head n1 {options}",
        lab.work / "launch.sh" if (lab.work / "launch.sh").exists() else launcher(lab),
        2 * number,
        2 * number + 1,
        host=f"n{number + 1}",
        directory=directory,
        env=variables,
    )


def start_copies(lab, options=""):
    """Returns when all four ranks have been found, and are in step."""
    head = start_copy(lab, 0, options)
    other = start_copy(lab, 1, options, head.directory)
    until(lambda: head.found_ranks() == {0, 1, 2, 3})
    return head.await_text("in step", 2), other


def tell(site, rank, code):
    """Makes a rank of lockstep.py run the code."""
    site.script(f"do-{rank}.new", code).rename(site.work / f"do-{rank}")


def finish(site):
    (site.work / "finish").touch()


def kill_all_on(lab, host):
    for pid in lab.pids_on(host):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
