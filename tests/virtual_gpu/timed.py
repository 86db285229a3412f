"""Prints what a DDP step takes, and what a collective takes of the thread that launches it. cost.py runs it."""

import json
import statistics
import time

import torch
import torch.distributed as dist
from train import CASES, RANK, Trainer, main

STEPS = 100
BATCHES = 300
CALLS = 200  # of a batch, which fit into the launch queue


def seconds_of_step():
    trainer = Trainer()
    for _ in range(10):
        trainer.step().item()
    start = time.perf_counter()
    for _ in range(STEPS):
        trainer.step().item()
    return (time.perf_counter() - start) / STEPS


def seconds_of_call(data):
    torch.cuda.synchronize()
    start = time.thread_time()
    for _ in range(CALLS):
        dist.all_reduce(data)
    return (time.thread_time() - start) / CALLS


def timed():
    step = seconds_of_step()
    data = torch.zeros(1024, device="cuda")
    # Other threads share the cores and their caches, so the slower batches say more about them than about the call.
    call = statistics.quantiles((seconds_of_call(data) for _ in range(BATCHES)), n=10)[0]
    if RANK == 0:
        print(json.dumps({"step": step, "call": call}))


CASES["timed"] = timed
main()
