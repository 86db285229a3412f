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

from lab import AS_USER, HEAD_ADDRESS, UID, system
from links import allow_shaping, state_of
from runs import TIMEOUT, memory_of, stat_of, until

ROUNDS = int(os.environ.get("RANKWATCH_CHAOS_ROUNDS", 12))
SEVERED_TIMEOUT = 10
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
    *((verb, side) for verb in ("cut", "fill", "drop", "reject") for side in ("head", "node")),
    *((limit, part) for limit in ("nproc", "nofile", "as", "fsize") for part in ("coordinator", "agent")),
    ("stop", "everything"),
]
# Output that the disk has not taken is lost with its coordinator.
BLOCK_THE_RECORD = [("fill", "head"), ("fsize", "coordinator"), ("nofile", "coordinator")]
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

    def limit(self, pid, name):
        """Leaves the process no further thread or file, no room for a thread's stack, or no room in any file."""
        prlimit = [*AS_USER, "prlimit", "--pid", str(pid)]
        ask = subprocess.run([*prlimit, f"--{name}", "-o", "SOFT", "--noheadings"], capture_output=True, text=True)
        value = int(memory_of(pid, "VmSize") * 1e6) + (4 << 20) if name == "as" else 3
        subprocess.run([*prlimit, f"--{name}={value}:"], capture_output=True)
        self.mends.append(lambda: subprocess.run([*prlimit, f"--{name}={ask.stdout.strip()}:"], capture_output=True))

    def strike(self, verb, what, node):
        """Whether there was anything to strike."""
        number = signal.SIGKILL if verb == "kill" else signal.SIGSTOP
        host = "head" if what in ("head", "cli", "coordinator") else node
        if verb in ("cut", "sever"):
            self.lab.cut(host)
            self.mends.append(lambda: self.lab.mend(host))
        elif verb in ("drop", "reject"):
            self.lab.drop(host, "ip saddr 10.77.0.0/24" if host == "head" else f"ip saddr {HEAD_ADDRESS}", verb)
            self.mends.append(lambda: self.lab.open_firewall(host))
        elif what == "everything":
            for host in ("head", *self.lab.nodes):
                for pid in self.lab.pids_on(host):
                    self.signal(host, pid, number)
                    self.mends.append(lambda host=host, pid=pid: self.signal(host, pid, signal.SIGCONT))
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
                if verb not in ("kill", "stop"):
                    self.limit(pid, verb)
                    continue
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


class Round:
    """One job, and what must hold of it whatever happens."""

    def __init__(self, lab, seed, cleanup):
        self.lab = lab
        self.dice = random.Random(seed)
        self.chaos = Chaos(lab, cleanup)
        self.directory = self.chaos.disks["head"] / "run"
        # In turn, so that the first rounds meet every kind.
        self.faults = [HARMLESS[seed * 7 % len(HARMLESS)], *self.dice.sample(HARMLESS, self.dice.randrange(3))]
        self.nodes = {}
        allow_shaping(lab)
        self.before = state_of(lab)
        for rank in range(4):
            lab.script(f"do-{rank}", "print(step)")

    def start(self, options=""):
        verbs = {verb for verb, _ in self.faults}
        # The ranks themselves stand still while a node is cut off, or while their agent does not read their output.
        hang_timeout = "1m" if verbs & {"cut", "sever"} or ("stop", "everything") in self.faults else "3s"
        node_timeout = SEVERED_TIMEOUT if "sever" in verbs else 60
        options += f" -H n1:2,n2:2 --shape 500mbit --node-timeout {node_timeout}s --hang-timeout {hang_timeout}"
        options += f" --on-hang kill --grace 1s --out {self.directory}"
        self.run = self.lab.start(options, "python3", self.lab.jobs / "lockstep.py")
        self.run.directory = self.directory
        return self.run

    def await_steps(self):
        until(lambda: all(len(steps_in(self.directory, rank)) >= 5 for rank in range(4)))

    def strike(self, seconds):
        """These times are the faults' own, and no waiting for the product."""
        self.dice.shuffle(self.faults)
        print(self.faults)
        for fault in self.faults:
            time.sleep(self.dice.uniform(0, 0.5))
            self.nodes[fault] = self.dice.choice(self.lab.nodes)
            print(fault, self.nodes[fault], "struck:", self.chaos.strike(*fault, self.nodes[fault]))
        time.sleep(seconds)
        self.chaos.mend()
        until(lambda: not any((stat_of(pid) or "  ")[1] in "Tt" for pid in ranks_of(self.lab)))

    def check_remains(self):
        """Returns the report, and each rank's steps."""
        until(lambda: not self.lab.processes())
        assert state_of(self.lab) == self.before
        assert not self.chaos.leftovers(json.loads((self.directory / "manifest.json").read_text())["run_id"])
        report = self.run.ask("report")
        assert not [warning for warning in report["warnings"] if "skipped" in warning]
        steps = [steps_in(self.directory, rank) for rank in range(4)]
        assert all(own == list(range(1, len(own) + 1)) for own in steps)
        return report, steps

    def check_success(self):
        report, steps = self.check_remains()
        assert (report["verdict"]["class"], report["exit_status"]) == ("none", 0)
        assert len({len(own) for own in steps}) == 1
        assert len(self.run.events("rank_ended")) == 4
        assert not list(self.directory.rglob("*.part"))
        return steps


@pytest.fixture
def one_round(lab, seed):
    with contextlib.ExitStack() as cleanup:
        yield Round(lab, seed, cleanup)


def shown_steps(run):
    return len(run.lines) - run.output.count("in step")


@pytest.mark.parametrize("seed", [seed for seed in range(ROUNDS) if seed % 4 < 2])
def test_harmless_faults_end_no_job(one_round, seed):
    run = one_round.start()
    one_round.await_steps()
    one_round.strike(one_round.dice.uniform(0, 6))
    (run.site.work / "finish").touch()
    run.wait(0)
    assert "Verdict:" not in run.errors or ("stop", "everything") in one_round.faults
    assert sum(map(len, one_round.check_success())) == shown_steps(run)


@pytest.mark.parametrize("seed", range(2, ROUNDS, 4))
def test_a_detached_job_outlives_its_coordinator_among_other_faults(one_round, seed):
    dice, lab = one_round.dice, one_round.lab
    one_round.faults = [fault for fault in one_round.faults if fault not in BLOCK_THE_RECORD] + [
        ("kill", "coordinator")
    ]
    one_round.start(dice.choice(["--detach", "--keep-running"])).wait(0)
    one_round.strike(dice.uniform(0, 4))
    if dice.random() < 0.5:
        # The next one dies too, at any point of its takeover.
        second = lab.spawn(["resume", one_round.directory, "--detach"], stdout=subprocess.DEVNULL)
        [coordinator] = until(lambda: lab.pids_on("head", PARTS["coordinator"]))
        time.sleep(dice.uniform(0, 3))
        one_round.chaos.signal("head", coordinator, signal.SIGKILL)
        second.wait(TIMEOUT)
    if dice.random() < 0.5:
        (lab.work / "finish").touch()
    takeovers = len(one_round.run.events("resumed"))
    last = lab.spawn(["resume", one_round.directory], stdout=subprocess.DEVNULL)
    until(lambda: last.poll() is not None or len(one_round.run.events("resumed")) > takeovers)
    time.sleep(dice.uniform(0, 4))
    (lab.work / "finish").touch()
    assert last.wait(TIMEOUT) == 0
    one_round.check_success()


@pytest.mark.parametrize("seed", range(3, ROUNDS, 4))
def test_a_fatal_fault_gets_its_verdict_and_status_and_leaves_nothing_behind(one_round, seed):
    fatal = FATAL[seed // 4 % len(FATAL)]
    is_early = one_round.dice.random() < 0.3
    if is_early:
        # Ranks would inherit an agent's limits.
        one_round.faults = [fault for fault in one_round.faults if fault[0] in ("stop", "kill", "cut", "fill")]
    if fatal[0] == "sever":
        # A paused agent does not count the time, and a node that is cut off too would be lost too.
        one_round.faults = [fault for fault in one_round.faults if fault[0] in ("kill", "fill", "nproc", "fsize")]
    one_round.faults.append(fatal)
    run = one_round.start()
    until((one_round.directory / "events.jsonl").exists) if is_early else one_round.await_steps()
    one_round.strike(SEVERED_TIMEOUT + 2 if fatal[0] == "sever" else one_round.dice.uniform(0, 5))
    (run.site.work / "finish").touch()
    run.wait()
    report, steps = one_round.check_remains()
    if is_early:
        assert run.status != 0 or len(run.events("rank_ended")) == 4
        return
    verdict = report["verdict"]
    assert run.status == (-signal.SIGKILL if fatal[1] == "cli" else 125), run.errors
    if fatal[1] in ("cli", "coordinator"):
        assert (verdict["class"] in ("none", "node-lost"), report["exit_status"] != 0) == (True, True), verdict
    else:
        expected = ("network", []) if fatal[1] == "head" else ("node-lost", [one_round.nodes[fatal]])
        assert (verdict["class"], verdict["hosts"]) == expected, run.errors
        assert sum(map(len, steps)) == shown_steps(run)
