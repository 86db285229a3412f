"""Prints the score of `explain` on labelled logs, and its speed and memory on long ones.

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


def traceback_lines(chance, tag="", error="ValueError: bad sample"):
    frames = "".join(
        f'{tag}  File "/work/{name}.py", line {chance.randrange(900)}, in {name}\n{tag}    {name}_next(batch)\n'
        for name in ("train", "step", "forward", "load")
    )
    return f"{tag}Traceback (most recent call last):\n{frames}{tag}{error} {chance.randrange(10**6)}\n"


def many_tracebacks(chance):
    return traceback_lines(chance, f"[rank{chance.randrange(1024)}]: ") + "step 7 loss 0.5\n" * 3


def endless_chain(chance):
    return traceback_lines(chance) + "\nDuring handling of the above exception, another exception occurred:\n\n"


def deep_traceback(chance):
    number = chance.randrange(10**5)
    return f'  File "/work/deep.py", line {number}, in level_{number}\n    return level_{number + 1}(depth + 1)\n'


def nccl_info(chance):
    rank, address = chance.randrange(1024), chance.getrandbits(47)
    said = chance.choice(
        [
            f"Channel {chance.randrange(32):02}/0 : {rank}[{rank % 8}] -> {rank + 1}[0] via NET/IB/{rank % 4}/GDRDMA",
            f"AllReduce: opCount {chance.randrange(10**5):x} sendbuff {address:#x} recvbuff {address:#x} count 1024 "
            f"datatype 7 op 0 root 0 comm {address + 64:#x} [nranks=1024] stream {address + 128:#x}",
            f"comm {address:#x} rank {rank} nranks 1024 cudaDev {rank % 8} busId {rank % 8}b000 - Init COMPLETE",
        ]
    )
    return f"node{rank // 8}:{4000 + rank}:{5000 + rank} [{rank % 8}] NCCL INFO {said}\n"


def faulthandler_stacks(chance):
    frames = "".join(f'  File "/work/pool.py", line {chance.randrange(900)} in work_{depth}\n' for depth in range(8))
    return f"Thread {chance.getrandbits(47):#018x} (most recent call first):\n{frames}\n"


def one_line(chance):
    return f"{chance.random()} "


KINDS = [
    training_lines,
    prose_lines,
    one_line,
    deep_traceback,
    nccl_info,
    faulthandler_stacks,
    many_tracebacks,
    endless_chain,
]


def speed(make_text, megabytes):
    """The error that ends the job comes after all that text, and has to be found."""
    chance = random.Random(1)
    block = bytearray()
    while len(block) < min(megabytes, 30) * 1e6:
        block += make_text(chance).encode()
    with tempfile.NamedTemporaryFile() as log:
        while log.tell() < megabytes * 1e6:
            log.write(block)
        log.write(b"\nstep 8 loss 0.5\n" * 60)
        log.write(traceback_lines(chance, "[rank7]: ", "torch.OutOfMemoryError: CUDA out of memory.").encode())
        log.flush()
        result = subprocess.run(
            ["/usr/bin/time", "-f", "%U %S %M", PROGRAM, "explain", "--format", "json", log.name],
            capture_output=True,
            check=True,
        )
        verdict = json.loads(result.stdout)["verdict"]
        assert (verdict["class"], verdict["ranks"]) == ("gpu-oom", [7]), verdict
        user, system, kilobytes = map(float, result.stderr.split())
        print(
            f"{make_text.__name__}, {log.tell() / 1e6:.0f} MB: {log.tell() / 1e6 / (user + system):.0f} MB/s of "
            f"processor time, {kilobytes / 1000:.0f} MB of memory",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[SHARED / name for name in ("logs", "logs-public", "logs-missed")]
    )
    parser.add_argument("--megabytes", type=int, default=1000, help="of each long log; 0 leaves them out")
    parser.add_argument(
        "--zoo", type=Path, help="run the zoo under torchrun and mpirun, as root, and keep the logs here"
    )
    args = parser.parse_args()
    for folder in filter(os.path.exists, args.folders):
        score(folder)
    if args.zoo:
        score_zoo(args.zoo)
    if args.megabytes:
        for kind in KINDS:
            speed(kind, args.megabytes)


if __name__ == "__main__":
    main()
