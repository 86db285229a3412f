"""Runs the cases of truth.json on two namespace nodes, and prints a row of a Markdown table for each. It needs root.

The jobs run with the default --on-hang report. One that hangs is stopped once it has a verdict.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from lab import Lab, why_unavailable
from runs import TIMEOUT, install
from virtual_gpu import CASES, VirtualGpus, verdict_so_far, why_missing

OPTIONS = "--hang-timeout 8s --busy-timeout 30s"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each run directory as FOLDER/CASE")
    parser.add_argument("--stop-after", type=float, default=70, help="seconds from the fault until any job is stopped")
    parser.add_argument("--options", default=OPTIONS, help="for `rankwatch run`; default: %(default)s")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; there are: {' '.join(CASES)}")
    return arguments


def follow(run, gpus, case, stop_after):
    """Waits for the run's end, stopping it if need be. Returns when each class of verdict was first seen."""
    first_seen = {}
    started = time.time()
    while run.process.poll() is None:
        kind = verdict_so_far(run)["class"]
        first_seen.setdefault(kind, time.time())
        is_diagnosed = case["outcome"] == "hangs" and gpus.fault_time() and kind not in ("none", "straggler")
        if is_diagnosed or time.time() > (gpus.fault_time() or started + TIMEOUT) + stop_after:
            run.process.terminate()
            break
        time.sleep(0.2)
    first_seen.setdefault(run.wait().verdict["class"], time.time())
    return first_seen


def function_of(verdict):
    return (verdict["location"] or {}).get("function")


def mistakes_in(verdict, classes_seen, case):
    checks = {
        "class": verdict["class"] in case["class"],
        "ranks": set(verdict["ranks"]) - set(case.get("may_also_name", [])) == set(case["culprit_ranks"]),
        "function": case["function"] in (None, function_of(verdict)),
        "false alarm": case["class"] != ["none"] or classes_seen == {"none"},
    }
    return [name for name, holds in checks.items() if not holds]


def score(installed, case, arguments):
    """Prints the case's row, and returns whether its verdict is right."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.closing(Lab(installed, Path(folder))) as lab:
        gpus = VirtualGpus(lab.open())
        # A case with options of its own sets the time-outs itself.
        run = gpus.start(case["name"], "" if "options" in case else arguments.options)
        first_seen = follow(run, gpus, case, arguments.stop_after)
        verdict, fault_time = run.verdict, gpus.fault_time()
        if arguments.keep:
            kept = arguments.keep / case["name"]
            shutil.copytree(run.directory, kept)
            (kept / "printed.txt").write_text(run.errors)
    mistakes = mistakes_in(verdict, set(first_seen), case)
    seconds = round(first_seen[verdict["class"]] - fault_time) if fault_time and verdict["class"] != "none" else "-"
    cells = [case["name"], verdict["class"], verdict["ranks"], function_of(verdict) or "-", seconds, run.status]
    cells += ["wrong: " + ", ".join(mistakes) if mistakes else "right", verdict["summary"]]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return not mistakes


def main():
    arguments = parse_arguments()
    if reason := why_unavailable() or why_missing():
        sys.exit(reason)
    names = arguments.cases or list(CASES)
    if arguments.keep and (taken := [name for name in names if (arguments.keep / name).exists()]):
        sys.exit(f"{arguments.keep / taken[0]} exists already")
    print("| Case | Class | Ranks | Function | Seconds | Status | Result | Summary |\n" + "|---" * 8 + "|", flush=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        install(Path(folder))
        results = [score(Path(folder), CASES[name], arguments) for name in names]
    print(f"\nright: {sum(results)} of {len(results)}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
