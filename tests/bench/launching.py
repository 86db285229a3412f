"""Launch, output and clean-up, beside Open MPI, hydra, pdsh and ssh."""

import re
import shutil
import time
from functools import partial
from statistics import median

from bed import interleaved, lab_of, row, timed

from lab import system
from runs import stat_of

CLEANUP_ROUNDS = 7
OUTPUT_ROUNDS = 11


def launch():
    with lab_of(32) as lab:
        hosts = ",".join(lab.nodes)

        def measure(command, cold=False):
            for node in lab.nodes if cold else []:
                for cache in lab.scratch(node).glob("rankwatch-*"):
                    shutil.rmtree(cache)
            seconds = timed(lab, command)
            assert sorted(line.split()[-1] for line in (lab.work / "output").read_text().splitlines()) == sorted(
                lab.nodes
            )
            return seconds

        ours = f"rankwatch run -H {hosts} -- hostname"
        curve = "-o KexAlgorithms=curve25519-sha256"
        peers = {
            "Open MPI": f"mpirun.openmpi --bind-to none -H {hosts} hostname",
            "hydra": f"mpirun.mpich -hosts {hosts} -n 32 hostname",
            "pdsh": f"pdsh -R ssh -w {hosts} hostname",
        }
        others = {
            "pdsh with curve25519": f"PDSH_SSH_ARGS_APPEND='{curve}' {peers['pdsh']}",
            "ssh loop with curve25519": f"for n in {' '.join(lab.nodes)}; do ssh -n {curve} $n hostname & done; wait",
        }
        measures = {name: partial(measure, command) for name, command in {**peers, **others}.items()}
        measures |= {"rankwatch, first upload": partial(measure, ours, True), "rankwatch": partial(measure, ours)}
        times = {name: median(values) for name, values in interleaved(15, measures).items()}
    for name, seconds in times.items():
        row(name, seconds, "s")
    best = min(times[name] for name in peers)
    row("rankwatch / the best of the first three", times["rankwatch"] / best, most=1 / 3)
    row("rankwatch / the ssh loop", times["rankwatch"] / times["ssh loop with curve25519"], most=1)
    row("first upload / the best of the first three", times["rankwatch, first upload"] / best, most=1)


def whole_lines(path, length):
    found = re.findall(rb"^[^@\n]*@(\d{8} \d{8}) ([a-z])(?:\2){%d}$" % (length - 21), path.read_bytes(), re.M)
    return len(set(found))


def output():
    with lab_of(4) as lab:
        system("gcc", "-O2", "-o", lab.work / "emit", lab.jobs / "emit.c")
        lab.run("-H n[1-4]", "true")
        for lines, length in ((100000, 100), (1000, 10000)):
            emit = f"{lab.work}/emit {lines} {length}"
            commands = {
                "Open MPI": f"mpirun.openmpi --bind-to none --tag-output -H n1:2,n2:2,n3:2,n4:2 {emit}",
                "hydra": f"mpirun.mpich -l -hosts n1,n2,n3,n4 -ppn 2 -n 8 {emit}",
                "pdsh": f"pdsh -R ssh -w 'n[1-4]' '{emit} & {emit}; wait'",
                "rankwatch": f"rankwatch run -H 'n[1-4]:2' -- {emit}",
            }

            def measure(command, lines=lines, length=length):
                shutil.rmtree(lab.work / "rankwatch-runs", ignore_errors=True)
                seconds = timed(lab, command)
                if stored := list(lab.work.glob("rankwatch-runs/*/logs/*.out")):
                    assert sum(path.stat().st_size for path in stored) == 8 * lines * length
                return 8 * lines / seconds, 8 * lines - whole_lines(lab.work / "output", length)

            results = interleaved(
                OUTPUT_ROUNDS, {name: partial(measure, command) for name, command in commands.items()}
            )
            rates = {name: median(rate for rate, _ in values) for name, values in results.items()}
            for name, values in results.items():
                row(f"{name}, lines of {length} bytes", rates[name] / 1e3, "k lines/s")
                row(
                    "  torn or lost",
                    sum(bad for _, bad in values) / (OUTPUT_ROUNDS * 8 * lines) * 100,
                    "%",
                    most=0 if name == "rankwatch" else None,
                )
            row(
                "rankwatch / the best peer",
                rates.pop("rankwatch") / max(rates.values()),
                least=3 if length == 100 else None,
            )


def seconds_until_gone(pids):
    start = time.monotonic()
    while pids := [pid for pid in pids if stat_of(pid)]:
        assert time.monotonic() < start + 60, f"left behind: {pids}"
        time.sleep(0.002)
    return time.monotonic() - start


def cleanup():
    with lab_of(4) as lab:

        def measure(victims, trap):
            program = f"{trap} setsid sleep 1000 & echo ready; sleep 1000"
            run = lab.start("-H n[1-4]:2", "sh", "-c", program).await_text("ready", 8)
            pids = lab.processes()
            system("kill", "-KILL", *(pid for pid in lab.pids_on("head") if stat_of(pid)[0] in victims))
            seconds = seconds_until_gone(pids)
            run.wait()
            return seconds

        parts = {"the command": ["rankwatch"], "it and its coordinator": ["rankwatch", "rankwatch-coord"]}
        traps = {"": "", "; ranks ignore SIGTERM": "trap '' TERM;"}
        measures = {
            f"{part} killed{how}": partial(measure, victims, trap)
            for part, victims in parts.items()
            for how, trap in traps.items()
        }
        for name, values in interleaved(CLEANUP_ROUNDS, measures).items():
            row(f"{name}, worst", max(values), "s", most=1)
