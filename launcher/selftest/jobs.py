"""The jobs of `rankwatch selftest`: `python -c THIS CASE`. In a faulty job, rank 1 is at fault."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
GPUS = torch.cuda.device_count()
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % GPUS) if GPUS else torch.device("cpu")
FAULT_STEP = 10
STEP_SECONDS = 0.01
PAUSE_SECONDS = 8  # twice the hang time-out
NOT_PROVOKED = 77  # the exit status of a rank whose GPU did not take the fault


def compute(seconds: float) -> None:
    if GPUS:
        torch.cuda._sleep(int(seconds * 1e9))  # in cycles, of which a GPU has 1 to 2 in a nanosecond
    else:
        time.sleep(seconds)


def take_step() -> None:
    compute(STEP_SECONDS)
    gradient = torch.zeros(1024, device=DEVICE)
    dist.all_reduce(gradient)
    gradient[0].item()


def steps(count: int) -> Iterator[int]:
    for step in range(count):
        yield step
        take_step()


def train_with(fault: Callable[[], object], rank: int = 1) -> None:
    for step in steps(2 * FAULT_STEP):
        if step == FAULT_STEP and rank == RANK:
            fault()


def healthy() -> None:
    starts = [time.perf_counter() for _ in steps(300)]
    if RANK == 0:
        print(statistics.median(starts[step + 1] - starts[step] for step in range(FAULT_STEP, len(starts) - 1)))


def wait_for_data() -> None:
    os.read(os.pipe()[0], 1)


def loop_for_ever() -> None:
    while True:
        pass


def call_wrong_collective() -> None:
    dist.broadcast(torch.zeros(1024, device=DEVICE), src=0)


def write_to_illegal_address() -> None:
    table = torch.zeros(1 << 20, device=DEVICE)
    table.untyped_storage().resize_(0)
    try:
        table.add_(1)
    except RuntimeError:  # this PyTorch checks the pointer, so an index out of range has to do
        torch.zeros(1, device=DEVICE)[torch.tensor([1 << 40], device=DEVICE)]
    torch.cuda.synchronize()
    os._exit(NOT_PROVOKED)


def allocate_too_much() -> None:
    torch.empty(1 << 42, dtype=torch.uint8, device=DEVICE)


def raise_error() -> None:
    raise ValueError("a sample has no label")


def read_null_pointer() -> None:
    ctypes.string_at(0)


def save_checkpoint() -> None:
    with tempfile.TemporaryFile() as file:
        for _ in range(10 * PAUSE_SECONDS):
            file.seek(0)
            file.write(bytes(1 << 20))
            time.sleep(0.1)


def decode_slowly() -> None:
    until = time.monotonic() + 10 * STEP_SECONDS
    while time.monotonic() < until:
        pass


def slow_rank() -> None:
    for _ in steps(180):
        if RANK == 1:
            decode_slowly()


def replay_graph() -> None:
    take_step()
    gradient = torch.zeros(1024, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compute(5 * STEP_SECONDS)
        dist.all_reduce(gradient)
    for _ in range(int(PAUSE_SECONDS / STEP_SECONDS / 4)):
        graph.replay()
        gradient[0].item()
    graph.reset()  # NCCL waits for a communicator's graphs before it destroys that


CASES: dict[str, Callable[[], None]] = {
    "healthy": healthy,
    "checkpoint": lambda: train_with(save_checkpoint, rank=0),
    "long-kernel": lambda: train_with(lambda: compute(1.5 * PAUSE_SECONDS)),
    "graph-replay": replay_graph,
    "stuck-rank": lambda: train_with(wait_for_data),
    "endless-loop": lambda: train_with(loop_for_ever),
    "endless-kernel": lambda: train_with(lambda: compute(1e6)),
    "mismatch": lambda: train_with(call_wrong_collective),
    "illegal-address": lambda: train_with(write_to_illegal_address),
    "out-of-memory": lambda: train_with(allocate_too_much),
    "exception": lambda: train_with(raise_error),
    "crash": lambda: train_with(read_null_pointer),
    "killed": lambda: train_with(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "early-exit": lambda: train_with(lambda: os._exit(0)),
    "slow-rank": slow_rank,
}


def describe_machine() -> None:
    gpu = torch.cuda.get_device_name(0) if GPUS else ""
    nccl = ".".join(map(str, torch.cuda.nccl.version())) if GPUS else ""
    print(json.dumps({"torch": torch.__version__, "gpus": GPUS, "gpu": gpu, "nccl": nccl}))


def main(case: str) -> None:
    if case == "survey":
        describe_machine()
        return
    if 0 < GPUS < int(os.environ["LOCAL_WORLD_SIZE"]):
        # NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"{socket.gethostname()}-{RANK}"
    if GPUS:
        torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl" if GPUS else "gloo")
    CASES[case]()
    dist.barrier()
    dist.destroy_process_group()


main(sys.argv[1])
