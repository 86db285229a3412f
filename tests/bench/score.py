"""Runs the known faults and healthy look-alikes on two namespace nodes, and prints the score. It needs root.

Each further round moves the zoo's faults on to the next rank.
"""

import argparse
import contextlib
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from cases import FOLDERS, cases_of, marks_of, moved, run_case
from lab import Lab, why_unavailable
from runs import install


def seconds_to_verdict(run):
    """From the first sign of a death, or from the last traffic of a hang, until the job is told to stop."""
    stop = run.events("stopping")[0]
    if stop["event"]["cause"] == "finished":
        return None
    if stop["event"]["cause"] == "hang":
        stall = [one["event"]["stall"] for one in run.events("snapshot_asked") if "stall" in one["event"]][-1]
        return (stop["time"] - int(stall.split()[0])) / 1000
    failed = [one for one in run.events("rank_ended") if one["event"]["code"] or one["event"]["signal"]]
    return (stop["time"] - min(one["time"] for one in run.events("dying") + failed)) / 1000


def measure(installed, case, args):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.closing(Lab(installed, Path(folder))) as lab:
        run = run_case(lab.open(), case, args.hang_timeout)
        marks, seconds, verdict = marks_of(run, case), seconds_to_verdict(run), run.verdict
        if case["class"] == ["none"]:
            marks["quiet"] = "Verdict:" not in run.errors
        wrong = [part for part, is_right in marks.items() if not is_right]
        if args.keep:
            kept = args.keep / f"{case['name']}-{run.directory.name}"
            shutil.copytree(run.directory, kept)
            (kept / "printed.txt").write_text(run.errors)
    function = (verdict["location"] or {}).get("function", "-")
    time = "" if seconds is None else f"{seconds:5.1f} s"
    note = f"WRONG: {', '.join(wrong)}" if wrong else "right"
    print(f"{case['name']:24} {verdict['class']:20} {verdict['ranks']!s:13} {function:25} {time:8} {note}", flush=True)
    return {"case": case, "marks": marks, "seconds": seconds, "status": run.status}


def summarise(results):
    faults = [result for result in results if result["case"]["class"] != ["none"]]
    healthy = [result for result in results if result["case"]["class"] == ["none"]]
    print()
    for part in ("class", "ranks", "function"):
        print(f"{part} right: {sum(result['marks'][part] for result in faults)} of {len(faults)}")
    print(f"false alarms: {sum(not all(result['marks'].values()) for result in healthy)} of {len(healthy)}")
    for kind, is_hang in (("a hang", True), ("a death", False)):
        times = [one["seconds"] for one in faults if one["seconds"] is not None and (one["status"] == 124) == is_hang]
        if times:
            print(f"seconds from {kind} to its verdict: median {statistics.median(times):.1f}, most {max(times):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--suite", choices=FOLDERS, default="zoo")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="clusters at work at once")
    parser.add_argument("--hang-timeout", default="10s")
    parser.add_argument("--keep", type=Path, help="a folder for the run directories")
    args = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)

    cases = [case for case in cases_of(args.suite) if not args.names or case["name"] in args.names]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ThreadPoolExecutor(args.jobs) as pool:
        install(Path(folder))
        rounds = [moved(case, shift) for shift in range(args.rounds) for case in cases]
        results = list(pool.map(lambda case: measure(Path(folder), case, args), rounds))
    summarise(results)
    sys.exit(0 if all(all(result["marks"].values()) for result in results) else 1)


if __name__ == "__main__":
    main()
