"""Prints the score of `explain` on labelled logs, and its speed and memory on a long one.

A case is a folder with the files of one job and a truth.json.
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from lab import Lab
from logs import SHARED, cases_in, files_of, marks_of
from provoked import FAULTS, LAUNCHERS, grade, provoke
from runs import BUILD, install

PROGRAM = BUILD / "bin/rankwatch"


def verdict_of(*paths):
    return json.loads(subprocess.check_output([PROGRAM, "explain", "--format", "json", *paths]))["verdict"]


def score(folder):
    results = []
    for case in cases_in(folder):
        verdict = verdict_of(*files_of(case))
        results.append(marks_of(verdict, case))
        if wrong := [part for part, is_right in results[-1].items() if not is_right]:
            print(
                f"{case.name}: wrong {', '.join(wrong)}: {verdict['class']} {verdict['ranks']} "
                f"{verdict['hosts']} {(verdict['log_line'] or '')[:100]}"
            )
    totals = ", ".join(f"{part} {sum(marks[part] for marks in results)}" for part in results[0])
    print(f"{folder.name}: of {len(results)} cases, right in {totals}")


def score_zoo(folder):
    grades = collections.defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="rankwatch-test-", dir="/tmp") as installed:
        install(Path(installed))
        for launcher, (name, case) in itertools.product(LAUNCHERS, FAULTS.items()):
            if launcher == "torchrun" and case["program"] == "ring":
                continue
            logs = folder / f"{launcher}-{name}"
            if not logs.exists():
                with (
                    tempfile.TemporaryDirectory(prefix="rankwatch-test-", dir="/tmp") as scratch,
                    contextlib.closing(Lab(Path(installed), Path(scratch))) as lab,
                ):
                    provoke(lab.open(), launcher, case, logs)
            verdict = verdict_of(logs)
            grades[launcher, grade(verdict, case)].append(f"{name} ({verdict['class']})")
    for (launcher, mark), names in sorted(grades.items()):
        print(f"{launcher}, {mark}: {len(names)}: {', '.join(names)}")


def training_lines(chance):
    rank, step = chance.randrange(64), chance.randrange(10**6)
    day, hour, minute = chance.randrange(10, 28), chance.randrange(10, 24), chance.randrange(10, 60)
    stamp = f"2026-03-{day} {hour}:{minute}:07,{chance.randrange(1000):03}"
    return chance.choice(
        [
            f"{rank:2}: [{stamp}] INFO step {step} | loss {chance.random() * 9:.4f} | "
            f"lr {chance.random():.2e} | tokens/s {chance.randrange(10**5)}\n",
            f"{rank:2}: {step % 100}%|####      | {step}/1000000 [01:07<12:00, {chance.random() * 9:.2f}it/s]\r",
            f"{rank:2}: [rank{rank}]:[W310 10:00:07.{step:09} reducer.cpp:1400] "
            "Warning: find_unused_parameters=True was specified\n",
            f"{rank:2}: loaded /data/shard-{step:06}.tar in {chance.randrange(900)} ms\n",
        ]
    )


def prose_lines(chance):
    return " ".join("".join(chance.choices("etaoinshrdlu", k=chance.randrange(2, 9))) for _ in range(15)) + "\n"


def speed(make_line, megabytes):
    chance = random.Random(1)
    block = "".join(make_line(chance) for _ in range(400000)).encode()
    with tempfile.NamedTemporaryFile() as log:
        while log.tell() < megabytes * 1e6:
            log.write(block)
        log.write(b"\n 7: [rank7]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n")
        log.flush()
        del block
        start = time.monotonic()
        result = subprocess.run(
            ["/usr/bin/time", "-f", "%M", PROGRAM, "explain", "--format", "json", log.name],
            capture_output=True,
            check=True,
        )
        seconds = time.monotonic() - start
        assert json.loads(result.stdout)["verdict"]["ranks"] == [7]
        print(
            f"{make_line.__name__}, {log.tell() / 1e6:.0f} MB: {log.tell() / 1e6 / seconds:.0f} MB/s, "
            f"{int(result.stderr) / 1000:.0f} MB of memory"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[SHARED / name for name in ("logs", "logs-public", "logs-missed")]
    )
    parser.add_argument("--megabytes", type=int, default=2000, help="of the long log; 0 leaves it out")
    parser.add_argument(
        "--zoo", type=Path, help="run the zoo under torchrun and mpirun, as root, and keep the logs here"
    )
    args = parser.parse_args()
    for folder in filter(os.path.exists, args.folders):
        score(folder)
    if args.zoo:
        score_zoo(args.zoo)
    if args.megabytes:
        speed(training_lines, args.megabytes)
        speed(prose_lines, args.megabytes // 10)


if __name__ == "__main__":
    main()
