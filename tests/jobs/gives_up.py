"""Ranks that take some steps together, and then wait for each other until their own time-out raises.

Usage: gives_up.py gloo|sockets PART...    with one PART for each rank:

    stuck    it sleeps in load_shard
    idle     it sleeps in wait_for_work, and no rank needs it
    all      it waits for all ranks
    N        it waits for a message from rank N
"""

import os
import sys
import time
from datetime import timedelta

TIMEOUT = 10


class Sockets:
    def __init__(self):
        import mesh

        mesh.join()
        self.mesh = mesh

    def step(self):
        self.mesh.meet()

    def take(self, source):
        self.mesh.receive(source, TIMEOUT)


class Gloo:
    def __init__(self):
        import torch
        import torch.distributed as dist

        # Only the second group has the short time-out, because the ranks may start far apart.
        dist.init_process_group("gloo")
        dist.barrier()
        self.dist, self.tensor = dist, torch.zeros(4)
        self.group = dist.new_group(timeout=timedelta(seconds=TIMEOUT))

    def step(self):
        self.dist.all_reduce(self.tensor, group=self.group)

    def take(self, source):
        self.dist.recv(self.tensor, source, group=self.group)


def load_shard():
    time.sleep(3600)


def wait_for_work():
    time.sleep(3600)


def main():
    backend = {"gloo": Gloo, "sockets": Sockets}[sys.argv[1]]()
    for step in range(30):
        backend.step()
        print(f"step {step}")
        time.sleep(0.05)
    part = sys.argv[2 + int(os.environ["RANK"])]
    if part.isdigit():
        backend.take(int(part))
    else:
        {"stuck": load_shard, "idle": wait_for_work, "all": backend.step}[part]()


main()
