"""Jobs of four ranks that are slow for a known reason, or even: `slow_jobs.py BACKEND CASE SECONDS [sound]`.

With `sound`, the case runs without its fault. Rank 0 prints the mean step by its own clock at the end. On gloo,
sleeping stands in for computing, so that four ranks keep their pace on two cores.
"""

import gc
import os
import random
import subprocess
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn

BACKEND, CASE, SECONDS = sys.argv[1], sys.argv[2], float(sys.argv[3])
HAS_FAULT = sys.argv[4:] != ["sound"]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ON_GPU = BACKEND == "nccl"
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if ON_GPU else torch.device("cpu")
WIDTH = 64
STEP = 0.1
CASES = {}


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def occupy_gpu(seconds):
    torch.cuda._sleep(int(seconds * 1e9))


work = occupy_gpu if ON_GPU else time.sleep


class Trainer:
    def __init__(self, width=WIDTH):
        self.model = nn.parallel.DistributedDataParallel(nn.Linear(width, width).to(DEVICE))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0)
        self.batch = torch.zeros(4, width, device=DEVICE)

    def forward(self, seconds):
        work(seconds)
        return self.model(self.batch).sum()

    def step(self, seconds=STEP):
        loss = self.forward(seconds)
        loss.backward()
        self.optimizer.step()
        loss.item()


def timed(seconds_each):
    """Yields the numbers of as many steps as fill SECONDS, and prints their mean time."""
    count = int(SECONDS / seconds_each)
    began = time.monotonic()
    yield from range(count)
    if RANK == 0:
        print(f"mean step {(time.monotonic() - began) / count}", flush=True)


def decode_image(seconds):
    time.sleep(seconds)
    return torch.zeros(WIDTH)


class Images(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds if HAS_FAULT else 0

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return decode_image(self.seconds)


def train_on(images, workers):
    trainer = Trainer()
    batches = iter(torch.utils.data.DataLoader(images, num_workers=workers))
    for _ in timed(3 * STEP):
        next(batches)
        trainer.step()


# Even


@case
def even():
    trainer = Trainer()
    for _ in timed(STEP):
        trainer.step()


@case
def fast_loader():
    trainer = Trainer()
    batches = iter(torch.utils.data.DataLoader(Images(STEP / 2), num_workers=1))
    for _ in timed(STEP):
        next(batches)
        trainer.step()


@case
def accumulation():
    trainer = Trainer()
    for _ in timed(3 * STEP):
        with trainer.model.no_sync():
            for _ in range(2):
                trainer.forward(STEP).backward()
        trainer.step()


@case
def logged_metrics():
    trainer = Trainer()
    for step in timed(STEP):
        trainer.step()
        if step % 7 == 0:
            dist.all_reduce(torch.zeros(1, device=DEVICE))


@case
def graph_replay():
    gradient = torch.zeros(4096, device=DEVICE)
    dist.all_reduce(gradient)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work(STEP)
        dist.all_reduce(gradient)
    for _ in timed(STEP):
        graph.replay()
        gradient[0].item()


def run_stage(seconds):
    work(seconds)


def pipeline(seconds):
    """Twelve micro-batches go forward through the stages, and then all ranks reduce their shared weights."""
    activation, shared = torch.zeros(1024), torch.zeros(4096)
    for _ in timed(0.6):
        for _ in range(12):
            if RANK > 0:
                dist.recv(activation, RANK - 1)
            run_stage(seconds)
            if RANK < SIZE - 1:
                dist.send(activation, RANK + 1)
        dist.all_reduce(shared)


@case
def even_pipeline():
    pipeline(0.02)


# Slow


@case
def slow_stage():
    pipeline(0.05 if HAS_FAULT and RANK == 2 else 0.02)


@case
def slow_workers():
    train_on(Images(4 * STEP), workers=1)


@case
def slow_worker_of_one():
    train_on(Images(3 * STEP if RANK == 2 else 0), workers=1)


@case
def loading_in_main():
    train_on(Images(STEP), workers=0)


def resize_images():
    time.sleep(STEP)


@case
def slow_rank():
    trainer = Trainer()
    for _ in timed(2 * STEP):
        if HAS_FAULT and RANK == 1:
            resize_images()
        trainer.step()


@case
def long_sequences():
    """In each step another rank has the long sequence."""
    trainer, order = Trainer(), random.Random(1)
    for _ in timed(2.5 * STEP):
        trainer.step(2.5 * STEP if order.randrange(SIZE) == RANK and HAS_FAULT else STEP)


def tidy_up():
    gc.collect()


@case
def collected_garbage():
    trainer = Trainer()
    kept = [[index] for index in range(600_000)]
    for step in timed(2 * STEP):
        if HAS_FAULT and step % SIZE == RANK:
            tidy_up()
        trainer.step()
    del kept


def save_checkpoint(model):
    with tempfile.TemporaryFile() as file:
        for _ in range(10):
            torch.save(model.state_dict(), file)
            time.sleep(0.04)  # a slow file system


@case
def frequent_checkpoints():
    trainer = Trainer()
    for step in timed(1.8 * STEP):
        trainer.step()
        if HAS_FAULT and RANK == 0 and step % 5 == 0:
            save_checkpoint(trainer.model)


@case
def large_gradients():
    """The benchmark slows a link under it."""
    trainer = Trainer(width=512)
    for _ in timed(4 * STEP):
        trainer.step()


@case
def throttled_gpu():
    """Only on the virtual GPU."""
    trainer = Trainer()
    if HAS_FAULT and RANK == 1:
        with open(f"{os.environ['VGPU_STATE']}/{os.uname().nodename}/gpu{DEVICE.index}", "w") as faults:
            faults.write("slow 2\nhot\n")
    for _ in timed(2 * STEP):
        trainer.step()


@case
def crowded_host():
    """Other programs take most of rank 1's processor. Only that rank really computes, or the rest would be crowded."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    trainer = Trainer()
    os.sched_setaffinity(0, {first if RANK == 1 else second})
    if HAS_FAULT and RANK == 1:
        subprocess.run(["sh", "-c", "for _ in 1 2 3 4 5 6 7 8; do sh -c 'while :; do :; done' & done"], check=True)
    for _ in timed(2.5 * STEP):
        end = time.thread_time() + STEP / 5
        while RANK == 1 and time.thread_time() < end:
            pass
        trainer.step(STEP if RANK == 1 else STEP + STEP / 5)


@case
def sockets_beside_rdma():
    """The virtual GPU moves no data, so gloo makes the traffic that NCCL's sockets would."""
    sockets = dist.new_group(backend="gloo")
    gradient, traffic = torch.empty((1 << 30) // (1 if HAS_FAULT else 5), device=DEVICE), torch.zeros(1 << 20)
    for _ in timed(4 * STEP):
        work(STEP)
        dist.all_reduce(gradient)
        sent = dist.all_reduce(traffic, group=sockets, async_op=True)
        gradient[0].item()
        sent.wait()


@case
def slower_later():
    trainer = Trainer()
    for step in timed(1.5 * STEP):
        if HAS_FAULT and RANK == 3 and step > SECONDS / 3 / STEP:
            resize_images()
        trainer.step()


torch.set_num_threads(1)
if ON_GPU:
    torch.cuda.set_device(DEVICE)
dist.init_process_group(BACKEND, device_id=DEVICE if ON_GPU else None)
CASES[CASE]()
dist.barrier()
dist.destroy_process_group()
