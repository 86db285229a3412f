"""Faults in rankwatch's own processes, links and disks, at seeded moments. RANKWATCH_CHAOS_ROUNDS says how many."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lab import UID, system
from links import allow_shaping, state_of
from runs import stat_of, until

ROUNDS = int(os.environ.get("RANKWATCH_CHAOS_ROUNDS", 12))
NODE_TIMEOUT = 10
PARTS = {
    "cli": "rankwatch",
    "coordinator": "rankwatch-coord",
    "keeper": "rankwatch-keep",
    "agent": "rankwatch-agent",
    "probe": "rankwatch-probe",
    "sshd": "sshd",
}
HARMLESS = [
    *(("stop", part) for part in PARTS),
    ("kill", "probe"),
    ("kill", "sshd"),
    *((verb, side) for verb in ("cut", "fill") for side in ("head", "node")),
]
FATAL = [*(("kill", part) for part in ("cli", "coordinator", "keeper", "agent")), ("sever", "head"), ("sever", "node")]


class Chaos:
    def __init__(self, lab, cleanup):
        self.lab = lab
        self.disks = {"head": lab.work / "disk", **{node: lab.scratch(node) for node in lab.nodes}}
        self.mends = []
        for path in self.disks.values():
            path.mkdir(exist_ok=True)
            system("mount", "-t", "tmpfs", "-o", f"size=40m,uid={UID},mode=700", "none", path)
            cleanup.callback(system, "umount", "--lazy", path)
        cleanup.callback(self.mend)

    def signal(self, host, pid, number):
        if pid in self.lab.pids_on(host):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def ambush_probe(self, node, number):
        """Most probes live for milliseconds, so stacks are asked for while the agent's children are watched."""
        lists = [Path(f"/proc/{pid}/task/{pid}/children") for pid in self.lab.pids_on(node, PARTS["agent"])]
        asking = None
        deadline = time.monotonic() + 3
        while lists and time.monotonic() < deadline:
            if asking is None or asking.poll() is not None:
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                asking = self.lab.spawn(["stacks", self.disks["head"] / "run"], **quiet)
            with contextlib.suppress(OSError):
                for pid in map(int, lists[0].read_text().split()):
                    if (stat_of(pid) or [""])[0] == PARTS["probe"]:
                        os.kill(pid, number)  # a stopped one is for its agent to deal with
                        return True
        return False

    def strike(self, verb, what, node):
        """Whether there was anything to strike."""
        number = signal.SIGKILL if verb == "kill" else signal.SIGSTOP
        host = "head" if what in ("head", "cli", "coordinator") else node
        if verb in ("cut", "sever"):
            self.lab.cut(host)
            self.mends.append(lambda: self.lab.mend(host))
        elif verb == "fill":
            filler = self.disks[host] / "filler"
            with contextlib.suppress(OSError):
                filler.write_bytes(bytes(40 << 20))
            self.mends.append(lambda: filler.unlink(missing_ok=True))
        elif what == "probe":
            return self.ambush_probe(node, number)
        else:
            victims = [pid for pid in self.lab.pids_on(host) if (stat_of(pid) or [""])[0] == PARTS[what]]
            for pid in victims:
                self.signal(host, pid, number)
                self.mends.append(lambda pid=pid: self.signal(host, pid, signal.SIGCONT))
            return bool(victims)
        return True

    def mend(self):
        while self.mends:
            self.mends.pop()()

    def leftovers(self, run_id):
        """All but the agent's cache and the run directory proper."""
        files = [path for node in self.lab.nodes for path in self.disks[node].rglob("*")]
        files = [path for path in files if path.name.startswith(".") or f"rankwatch-{UID}" not in path.parts]
        return files + [path for folder in ("/dev/shm", "/tmp") for path in Path(folder).glob(f"*{run_id}*")]


def ranks_of(lab):
    return [pid for node in lab.nodes for pid in lab.pids_on(node, "python")]


def steps_in(directory, rank):
    log = directory / f"logs/rank-{rank}.out"
    return [int(line) for line in (log.read_text() if log.exists() else "").split("\n")[:-1] if line != "in step"]


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_no_fault_leaves_anything_behind_and_a_harmless_one_ends_no_job(lab, seed):
    dice = random.Random(seed)
    # In turn, so that a few rounds meet every kind.
    faults = [HARMLESS[seed % len(HARMLESS)], *dice.sample(HARMLESS, dice.randrange(3))]
    fatal = FATAL[seed // 2 % len(FATAL)] if seed % 2 else None
    faults += [fatal] if fatal else []
    dice.shuffle(faults)
    is_early = dice.random() < 0.3
    print(faults, "during the launch" if is_early else "")

    with contextlib.ExitStack() as cleanup:
        chaos = Chaos(lab, cleanup)
        allow_shaping(lab)
        before = state_of(lab)
        for rank in range(4):
            lab.script(f"do-{rank}", "print(step)")
        directory = chaos.disks["head"] / "run"
        options = (
            f"-H n1:2,n2:2 --shape 500mbit --node-timeout {NODE_TIMEOUT}s --hang-timeout 3s --on-hang kill --grace 1s"
        )
        if any(verb in ("cut", "sever") for verb, _ in faults):
            options += " --hang-timeout 1m"  # the ranks themselves stand still then
        run = lab.start(f"{options} --out {directory}", "python3", lab.jobs / "lockstep.py")
        run.directory = directory
        until(lambda: (directory / "events.jsonl").exists()) if is_early else run.await_text("in step", 4)

        # These times are the faults' own, and no waiting for the product.
        hits = []
        for verb, what in faults:
            time.sleep(dice.uniform(0, 0.5))
            hits.append(chaos.strike(verb, what, dice.choice(lab.nodes)))
        time.sleep(NODE_TIMEOUT + 2 if fatal and fatal[0] == "sever" else dice.uniform(0, 5))
        chaos.mend()
        until(lambda: not any((stat_of(pid) or "  ")[1] in "Tt" for pid in ranks_of(lab)))
        (lab.work / "finish").touch()
        run.wait()
        until(lambda: not lab.processes())

        print("struck:", hits, "status:", run.status)
        assert is_early or hits[0] or faults[0][1] == "probe"
        assert is_early or not fatal or run.status != 0
        assert state_of(lab) == before
        assert not chaos.leftovers(json.loads((directory / "manifest.json").read_text())["run_id"])
        report = run.ask("report")
        assert not [warning for warning in report["warnings"] if "skipped" in warning]
        assert report["verdict"]["class"] in ("none", "node-lost", "network") or is_early, run.errors
        steps = [steps_in(directory, rank) for rank in range(4)]
        assert all(own == list(range(1, len(own) + 1)) for own in steps)
        if not fatal and not is_early:
            assert run.status == 0, run.errors
        if run.status == 0:
            assert report["verdict"]["class"] == "none"
            assert len({len(own) for own in steps}) == 1
            assert len(run.events("rank_ended")) == 4
        unshown = sum(map(len, steps)) - (len(run.lines) - run.output.count("in step"))
        assert unshown >= 0 or (fatal == ("kill", "coordinator") and ("fill", "head") in faults)
        if fatal not in (("kill", "cli"), ("kill", "coordinator")):
            assert unshown == 0
            assert not list(directory.rglob("*.part"))
