"""The `train.py` of the recipes in docs/platforms.md. Its last rank gets stuck, unless the options say otherwise."""

import argparse
import os
import socket
import threading
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--bad-gpu-on", metavar="HOST", help="no rank gets stuck, but those on this host lose their GPU")
parser.add_argument("--raises", action="store_true", help="the last rank raises an error of the program's own")
arguments = parser.parse_args()


def number_in(*names):
    return next(int(os.environ[name]) for name in names if name in os.environ)


def load_shard(is_last):
    if arguments.bad_gpu_on == socket.gethostname():
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    if is_last and arguments.raises:
        raise KeyError("label")
    if is_last and not arguments.bad_gpu_on:
        threading.Event().wait()


rank = number_in("RANK", "OMPI_COMM_WORLD_RANK", "FLUX_TASK_RANK", "SLURM_PROCID")
size = number_in("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "FLUX_JOB_SIZE", "SLURM_NTASKS")
os.environ.setdefault("MASTER_ADDR", "n1")
os.environ.setdefault("MASTER_PORT", "29500")
dist.init_process_group("gloo", rank=rank, world_size=size)
for step in range(40):
    time.sleep(0.05)
    if step == 30:
        load_shard(rank == size - 1)
    dist.all_reduce(torch.ones(1024))
print(f"rank {rank} has finished on {socket.gethostname()}")
dist.destroy_process_group()
