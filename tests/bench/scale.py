"""Many real nodes, more simulated ones, and a long run."""

import os
import time
from statistics import median

from bed import lab_of, row, timed

from lab import system
from runs import memory_of, stat_of, until
from simulation import replay_days, start_simulated


def coordinator_use(lab, run):
    """Its peak memory and its processor time, once the run has ended."""
    [pid] = until(lambda: lab.pids_on("head", "rankwatch-coord")[:1])
    peak = ticks = 0
    while stat := stat_of(pid):
        peak, ticks = max(peak, memory_of(pid)), int(stat[12]) + int(stat[13])
        time.sleep(0.02)
    run.wait(124)
    return peak, ticks / os.sysconf("SC_CLK_TCK")


def seconds_at(run, kind):
    return run.events(kind)[-1]["time"] / 1000


def hang_on(lab, count):
    # All nodes share this machine, so the job without rankwatch does not scale evenly either.
    ssh = "ssh -n -o KexAlgorithms=curve25519-sha256 n$n /usr/bin/python3 -c pass"
    bare = timed(lab, f"for n in $(seq {count}); do {ssh} & done; wait")
    alone = timed(lab, f"rankwatch run -H 'n[1-{count}]' -- hostname")
    job = ["/usr/bin/python3", lab.jobs / "ring.py", "--at-rank", "13", "--at-lap", "1"]
    run = lab.start(f"-H n[1-{count}] --hang-timeout 30s --on-hang kill", *job)
    memory, seconds = coordinator_use(lab, run)
    assert (run.verdict["class"], run.verdict["ranks"]) == ("hang", [13]), run.errors
    assert not lab.processes()
    return {
        "a bare ssh loop, s": bare,
        "launch to exit of hostname, s": alone,
        "launch of Python ranks, s": seconds_at(run, "rank_started"),
        "snapshot, s": seconds_at(run, "stacks") - seconds_at(run, "snapshot_asked"),
        "clean-up, s": seconds_at(run, "ended") - seconds_at(run, "stopping"),
        "whole run, s": seconds_at(run, "ended"),
        "coordinator's memory, MB": memory,
        "coordinator's processor time, s": seconds,
    }


def nodes():
    figures = {}
    for count in (20, 200):
        with lab_of(count) as lab:
            lab.run(f"-H n[1-{count}]", "true")
            rounds = [hang_on(lab, count) for _ in range(3)]
        figures[count] = {name: median(one[name] for one in rounds) for name in rounds[0]}
        for name, value in figures[count].items():
            row(f"{count} nodes: {name}", value)
    for name, value in figures[200].items():
        row(f"200 / 20: {name.split(',')[0]}", value / figures[20][name], most=None if "ssh" in name else 10)


def simulated():
    # A snapshot is asked for ahead of the time-out, which the verdict must await.
    for timeout, ahead in (("2m", 10), ("20s", 5)):
        print(f"  --hang-timeout {timeout}")
        with lab_of(0) as lab:
            run = start_simulated(lab, 2048, f"--hang-timeout {timeout}")
            row("coordinator's memory", coordinator_use(lab, run)[0], "MB", most=1000)
            assert (run.verdict["class"], run.verdict["ranks"]) == ("hang", [10922]), run.errors
            asked = seconds_at(run, "snapshot_asked")
            row("snapshot asked for to complete", seconds_at(run, "reach") - asked, "s")
            row("snapshot asked for to verdict", seconds_at(run, "stopping") - asked, "s")
            row("time-out to verdict", seconds_at(run, "stopping") - asked - ahead, "s", most=10)
            row("report", timed(lab, f"rankwatch report {run.directory}"), "s", most=5)
            assert "rank 10922" in (lab.work / "output").read_text()


def month():
    with lab_of(0) as lab:
        days = replay_days(lab.jobs.parent, lab.folder / "month", 30, 64)
    for day in (1, 10, 20, 30):
        row(f"memory after day {day}", days[day - 1][0] / 1e6, "MB")
    row("day 30 / day 10", days[29][0] / days[9][0], most=1.1)
    row("largest run directory under --max-size 64M", max(size for _, size in days) / 2**20, "MiB", most=64)


def weeks():
    with lab_of(0) as lab:
        directory = lab.work / "weeks"
        days = replay_days(lab.jobs.parent, directory, 21, 20 << 10, 128, 600)
        system("chown", "-R", f"--reference={lab.work}", directory)
        row("memory at 1,024 ranks, over three weeks", max(memory for memory, _ in days) / 1e6, "MB", most=200)
        row("largest run directory", max(size for _, size in days) / 1e6, "MB")
        row("report", timed(lab, f"rankwatch report {directory}"), "s")
        row("profile", timed(lab, f"rankwatch profile {directory}"), "s", most=5)
        row("the first status after a coordinator's death", timed(lab, f"rankwatch status {directory}"), "s")
        for command in ("status", "status --format prometheus", "logs --rank 1023"):
            row(command, timed(lab, f"rankwatch {command} {directory}"), "s", most=0.5)

        # A live run answers from its model, whose size does not depend on the run's age.
        run = start_simulated(lab, 128, "--hang-timeout 10m")
        until(lambda: run.events("glance") if run.directory.exists() and run.ask("report") else None)
        for command in ("status", "status --format prometheus"):
            row(f"live: {command}", timed(lab, f"rankwatch {command} {run.directory}"), "s", most=0.5)
        [coordinator] = lab.pids_on("head", "rankwatch-coord")
        row("live: coordinator's memory", memory_of(coordinator), "MB", most=200)
        run.ask("stop")
        run.wait()
