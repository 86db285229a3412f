"""What the benchmarks share: a lab, a clock, and the table's rows."""

import contextlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from lab import Lab, why_unavailable
from peers import finish, spawn_on
from runs import install

missed = []


@contextlib.contextmanager
def lab_of(count):
    if reason := why_unavailable():
        sys.exit(reason)
    with contextlib.ExitStack() as stack:
        installed, folder = (Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) for _ in range(2))
        install(installed)
        lab = stack.enter_context(contextlib.closing(Lab(installed, folder, count)))
        lab.log_level = "INFO"
        lab.environment["PATH"] += f":{lab.program.parent}"
        yield lab.open()


def timed(lab, command, host="head"):
    """The seconds that a shell command takes, less those of entering the host. Its output is in the file `output`."""
    (lab.work / "output").unlink(missing_ok=True)
    os.sync()  # what the one before has written is not this one's cost
    script = f"start=$EPOCHREALTIME; {{ {command}; }} >output && echo $start $EPOCHREALTIME"
    start, end = finish(spawn_on(lab, host, ["bash", "-c", script])).stdout.split()
    return float(end) - float(start)


def peak_memory(lab, command, host):
    """In MB."""
    timed(lab, f"/usr/bin/time -o memory -f %M sh -c {shlex.quote(command)}", host)
    return int((lab.work / "memory").read_text()) * 1024 / 1e6


def interleaved(rounds, measures):
    """Each measure's results, taken in turns."""
    results = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            results[name].append(measure())
    return results


def row(what, value, unit="", most=None, least=None):
    is_met = (most is None or value <= most) and (least is None or value >= least)
    limit = f"at most {most:g}" if most is not None else f"at least {least:g}" if least is not None else ""
    print(f"  {what:<60} {value:>9.3f} {unit:<10} {limit}{'' if is_met else '  MISSED'}", flush=True)
    missed.extend([] if is_met else [what])
