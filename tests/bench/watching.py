"""What reading stacks costs, beside py-spy, and what a healthy job pays for being watched."""

import math
import os
import re
import signal
import time
from functools import partial
from statistics import mean, median, stdev

from bed import interleaved, lab_of, peak_memory, row, timed

from peers import tool
from runs import memory_of, stat_of, until


def started(lab, hosts, count, mode):
    return lab.start(
        f"-H {hosts} --hang-timeout {'2m' if mode == 'gpu' else '1h'}", "python3", lab.jobs / "measured.py", mode
    ).await_text("ready", count)


def probe_memory(lab, run):
    known = set(lab.pids_on("n1"))
    asking = lab.spawn(["stacks", run.directory], stdout=-3)
    peak, probes = 0, set()
    while asking.poll() is None:
        if not any(map(stat_of, probes)):
            probes = set(lab.pids_on("n1", "rankwatch-probe")) - known
        peak = max([peak, *map(memory_of, probes)])
    return peak


def longest_pause(run, action):
    def ask():
        count = run.output.count("pause")
        os.kill(run.pid_of(0), signal.SIGUSR1)
        return float(run.await_text("pause", count + 1).output.split()[-1])

    ask()
    action()
    return ask()


def stacks():
    with lab_of(2) as lab:
        one, eight = started(lab, "n1", 1, "blocked"), started(lab, "n2:8", 8, "blocked")
        spy = f"{tool('py-spy/bin/py-spy')} dump --native -p"
        commands = {
            "py-spy dump --native": (f"{spy} {one.pid_of(0)}", "n1"),
            "rankwatch stacks": (f"rankwatch stacks {one.directory}", "head"),
            "rankwatch stacks, 8 ranks": (f"rankwatch stacks {eight.directory}", "head"),
        }

        def measure(command, host):
            seconds = timed(lab, command, host)
            assert "measured.py" in (lab.work / "output").read_text()
            return seconds

        results = interleaved(9, {name: partial(measure, *command) for name, command in commands.items()})
        theirs, ours, of_eight = map(median, results.values())
        for name, values in results.items():
            row(name, median(values), "s")
        row("rankwatch / py-spy", ours / theirs, most=0.5)
        row("8 ranks / one", of_eight / ours, most=2)
        row("memory of py-spy", peak_memory(lab, *commands["py-spy dump --native"]), "MB")
        row("memory of the probe", max(probe_memory(lab, one) for _ in range(9)), "MB", most=120)
        for run in (one, eight):
            run.ask("stop")

        busy = started(lab, "n1", 1, "spin")
        actions = {
            "nothing": partial(timed, lab, "true"),
            "py-spy": partial(timed, lab, f"{spy} {busy.pid_of(0)}", "n1"),
            "rankwatch": partial(timed, lab, f"rankwatch stacks {busy.directory}"),
        }
        for name, pauses in interleaved(
            9, {name: partial(longest_pause, busy, action) for name, action in actions.items()}
        ).items():
            row(
                f"longest pause of a computing rank under {name}",
                median(pauses),
                "ms",
                most=20 if name == "rankwatch" else None,
            )
        busy.ask("stop")


def ours_on(lab, node):
    return lab.pids_on(node, "rankwatch")


def cpu_seconds(pids):
    """With that of the probes that have ended."""
    return sum(int(ticks) for pid in pids for ticks in (stat_of(pid) or [])[12:16]) / os.sysconf("SC_CLK_TCK")


def agent():
    with lab_of(1) as lab:
        run = started(lab, "n1:8", 8, "gpu")
        for name, most in (("minute 1", None), ("minutes 2 to 5", None), ("minutes 6 to 10", 1)):
            seconds = {"minute 1": 60, "minutes 2 to 5": 240}.get(name, 300)
            before = cpu_seconds(ours_on(lab, "n1"))
            time.sleep(seconds)
            row(
                f"keeper, agent and probes, {name}",
                100 * (cpu_seconds(ours_on(lab, "n1")) - before) / seconds,
                "% of a core",
                most=most,
            )
        pids = until(lambda: ours_on(lab, "n1"))
        row("their proportional memory", sum(memory_of(pid, "Pss") for pid in pids), "MB", most=30)
        row("their resident memory, shared pages counted for each", sum(memory_of(pid, "VmRSS") for pid in pids), "MB")
        run.ask("stop")


def step_cost(mode, seconds, pairs):
    with lab_of(1) as lab:
        job = f"{lab.jobs}/measured.py {mode} {seconds}"

        def measure(command):
            timed(lab, command, "n1")
            return float(re.findall(r"step (\S+)", (lab.work / "output").read_text())[0])

        commands = {
            "torchrun": f"torchrun --nproc-per-node 2 {job}",
            "rankwatch": f"rankwatch run -N 2 -- python3 {job}",
        }
        results = interleaved(pairs, {name: partial(measure, command) for name, command in commands.items()})
    for name, values in results.items():
        row(f"step under {name}", mean(values), "ms")
    costs = [100 * (ours / theirs - 1) for theirs, ours in zip(*results.values(), strict=True)]
    row("cost", mean(costs), "%", most=1)
    row("  its standard error", stdev(costs) / math.sqrt(len(costs)), "%")


def steps():
    step_cost("even", 30, 8)


def training():
    step_cost("train", 10, 20)
