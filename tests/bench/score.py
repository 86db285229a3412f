"""Runs the known faults and healthy look-alikes on two namespace nodes, and prints the score. It needs root.

Each further round moves the zoo's faults on to the next rank.

--store adds runs to an archive that tests/cluster/test_stored.py replays, with this machine's paths and names replaced.
Look through a run's output before you publish it. To keep a run that got a wrong verdict, with the right one:

    score.py --store tests/data/cases/wrong-verdicts.tar.xz --from RUN --expect hang:2:load_shard NAME

To run a suite's new case and keep it:

    score.py --store tests/data/cases/pipeline.tar.xz --suite pipeline NAME
"""

import argparse
import contextlib
import shutil
import statistics
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from cases import (
    SUITES,
    answers_file,
    build_ring,
    cases_of,
    marks_of,
    moved,
    run_case,
    store,
    store_answer,
    wrong_parts,
)
from lab import Lab, why_unavailable
from runs import install

STORING = threading.Lock()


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
        wrong = wrong_parts(marks)
        if args.store:
            with STORING:
                store(args.store, {case["name"]: run.directory})
                if answers_file(args.store).stem not in SUITES:
                    store_answer(args.store, case)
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


def answer(text):
    kind, ranks, function = [*text.split(":", 2), "", ""][:3]
    culprits = [int(rank) for rank in ranks.split(",") if rank]
    return {"class": [kind], "culprit_ranks": culprits, "function": function or None}


def store_existing_run(parser, args):
    if not args.store or len(args.names) != 1:
        parser.error("--from needs --store and one name")
    if not (args.source / "manifest.json").exists():
        parser.error(f"{args.source} is not a run directory")
    if (answers_file(args.store).stem in SUITES) == bool(args.expect):
        parser.error("a suite's archive takes its answers from the truth file, and any other needs --expect")
    [name] = args.names
    store(args.store, {name: args.source})
    if args.expect:
        store_answer(args.store, {"name": name, **args.expect})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--suite", choices=SUITES, default="zoo")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="clusters at work at once")
    parser.add_argument("--hang-timeout", default="10s")
    parser.add_argument("--keep", type=Path, help="a folder for the run directories")
    parser.add_argument("--store", type=Path, metavar="ARCHIVE", help="add the runs to this .tar.xz")
    parser.add_argument("--from", dest="source", type=Path, metavar="RUN", help="store this run, and run nothing")
    parser.add_argument("--expect", type=answer, metavar="CLASS[:RANKS[:FUNCTION]]", help="the right verdict of RUN")
    args = parser.parse_args()
    if args.store and (not args.store.name.endswith(".tar.xz") or args.rounds != 1):
        parser.error("--store takes the name of a .tar.xz file, and one round")
    if args.source:
        return store_existing_run(parser, args)
    if args.expect:
        parser.error("--expect needs --from")
    if reason := why_unavailable():
        sys.exit(reason)

    cases = [case for case in cases_of(args.suite) if not args.names or case["name"] in args.names]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ThreadPoolExecutor(args.jobs) as pool:
        install(Path(folder))
        if args.suite == "ring":
            build_ring("mpicc.openmpi", Path(folder) / "jobs")
        rounds = [moved(case, shift) for shift in range(args.rounds) for case in cases]
        results = list(pool.map(lambda case: measure(Path(folder), case, args), rounds))
    summarise(results)
    sys.exit(0 if all(all(result["marks"].values()) for result in results) else 1)


if __name__ == "__main__":
    main()
