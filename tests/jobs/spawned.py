"""Three ranks that torch.multiprocessing starts, and whose numbers are only arguments. Rank 1 `raises` or `sleeps`."""

import sys
import time

import torch
import torch.distributed as dist


def look_up_label():
    return {}["label"]


def load_shard():
    time.sleep(1000)


def train(rank, fault):
    dist.init_process_group("gloo", init_method="tcp://127.0.0.1:29511", rank=rank, world_size=3)
    for step in range(10):
        if rank == 1 and step == 5:
            {"raises": look_up_label, "sleeps": load_shard}[fault]()
        dist.all_reduce(torch.ones(8))


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=3)
