"""Runs the cases of truth.json on this machine's GPUs, and prints a row of a Markdown table for each.

It needs only an installed rankwatch, and a Python with the cases' frameworks. Ranks share GPUs if there are too few.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "cluster"))

from cases import verdict_marks, wrong_parts  # noqa: E402

CASES = json.loads((HERE / "truth.json").read_text())["cases"]
OPTIONS = ["--hang-timeout", "6s", "--busy-timeout", "25s", "--on-hang", "kill", "--grace", "3s"]
ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="CASE", help="names or globs; default: all")
    parser.add_argument("--rankwatch", default="rankwatch", help="the program to test")
    parser.add_argument("--keep", type=Path, required=True, metavar="FOLDER", help="each run becomes FOLDER/CASE")
    parser.add_argument("--jobs", type=int, default=1, help="cases that run at once, and so disturb each other")
    parser.add_argument("--stop-after", type=float, default=120, help="seconds until any case is stopped")
    return parser.parse_args()


def command_of(case, rankwatch, directory):
    options = ["--out", directory, *OPTIONS, *case.get("options", [])]
    job = [HERE / case["program"], *case["args"]]
    if case.get("under_torchrun"):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        return [rankwatch, "watch", *options, "--", *torchrun, "--nproc-per-node", str(case["ranks"]), *job]
    return [rankwatch, "run", "-N", str(case["ranks"]), *options, "--", sys.executable, *job]


def score(case, arguments):
    """Prints the case's row, and returns whether its verdict is right."""
    directory = arguments.keep / case["name"]
    started = time.monotonic()
    with (arguments.keep / f"{case['name']}.txt").open("w") as printed:
        command = command_of(case, arguments.rankwatch, directory)
        variables = os.environ | ON_LOOPBACK | case.get("variables", {})
        run = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=printed, stderr=printed)
        try:
            run.wait(arguments.stop_after)
        except subprocess.TimeoutExpired:
            run.terminate()
            run.wait()
    verdict = json.loads((directory / "report.json").read_text())["verdict"]
    mistakes = wrong_parts(
        {**verdict_marks(verdict, case), "status": (run.returncode == 0) == (case["class"] == ["none"])}
    )
    function = (verdict["location"] or {}).get("function", "-")
    cells = [case["name"], verdict["class"], verdict["ranks"], function, round(time.monotonic() - started)]
    cells += [run.returncode, "wrong: " + ", ".join(mistakes) if mistakes else "right"]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return not mistakes


def main():
    arguments = parse_arguments()
    cases = []
    for pattern in arguments.patterns:
        matching = [case for case in CASES if fnmatch.fnmatch(case["name"], pattern)]
        if not matching:
            sys.exit(f"no case matches {pattern}; there are: {' '.join(case['name'] for case in CASES)}")
        cases += [case for case in matching if case not in cases]
    arguments.keep.mkdir(parents=True, exist_ok=True)
    print("| Case | Class | Ranks | Function | Seconds | Status | Result |\n" + "|---" * 7 + "|", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda case: score(case, arguments), cases))
    print(f"\nright: {sum(results)} of {len(results)}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
