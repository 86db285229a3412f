"""Ranks of one machine that keep in step through counters in a shared file, and open no socket."""

import argparse
import mmap
import os
import struct
import time

parser = argparse.ArgumentParser()
parser.add_argument("--spin", action="store_true", help="wait without sleeping, as MPI and CUDA do")
parser.add_argument("--seconds", type=float, default=1000)
parser.add_argument("--stuck-rank", type=int)
parser.add_argument("--busy-rank", type=int)
args = parser.parse_args()
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

descriptor = os.open("counters", os.O_RDWR | os.O_CREAT)
os.ftruncate(descriptor, 8 * size)
counters = mmap.mmap(descriptor, 8 * size)


def barrier(step):
    struct.pack_into("q", counters, 8 * rank, step)
    while min(struct.unpack_from(f"{size}q", counters)) < step:
        if not args.spin:
            time.sleep(0.005)


def load_shard():
    time.sleep(3600)


def evaluate():
    end = time.monotonic() + args.seconds
    while time.monotonic() < end:
        pass


for step in range(1, 11 if args.busy_rank is not None else int(args.seconds * 10)):
    time.sleep(0.1)
    if (step, rank) == (5, args.stuck_rank):
        load_shard()
    if (step, rank) == (5, args.busy_rank):
        evaluate()
    barrier(step)
