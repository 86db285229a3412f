"""PyTorch ranks for the benchmarks.

blocked         all wait in all_reduce for the last
spin            computes, and on SIGUSR1 prints its longest pause since the last, in ms
train SECONDS   trains, and prints the times at which its steps ended, and their mean in ms
even SECONDS    the same with steps of 0.1 s of processor time, however fast the processor is just then
gpu             steps as a GPU job does: asleep but for its collectives
"""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def blocked():
    if dist.get_rank() == dist.get_world_size() - 1:
        time.sleep(1e6)
    dist.all_reduce(torch.ones(4))


def spin():
    longest = [0.0]
    signal.signal(signal.SIGUSR1, lambda *_: (print(f"pause {1000 * longest.pop()}"), longest.append(0.0)))
    last = time.monotonic()
    while True:
        now = time.monotonic()
        longest[0], last = max(longest[0], now - last), now


def time_steps(step, seconds):
    ends = []
    late = torch.zeros(1)
    while not late:
        step()
        ends.append(time.monotonic())
        late[0] = ends[-1] - ends[0] > float(seconds)
        dist.all_reduce(late)
    if dist.get_rank() == 0:
        print("ends", *(end + time.time() - time.monotonic() for end in ends[20:]))
        print(f"step {1000 * (ends[-1] - ends[20]) / (len(ends) - 21)}")


def train(seconds):
    layers = [torch.nn.Linear(512, 512) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batch = torch.randn(256, 512)

    def step():
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    time_steps(step, seconds)


def even(seconds):
    def step():
        end = time.thread_time() + 0.1
        while time.thread_time() < end:
            pass

    time_steps(step, seconds)


def gpu():
    while True:
        time.sleep(0.2)
        dist.all_reduce(torch.ones(1024))


torch.set_num_threads(1)
dist.init_process_group("gloo")
dist.barrier()
print(f"ready {os.getpid()}", flush=True)
globals()[sys.argv[1]](*sys.argv[2:])
sys.stdout.flush()
dist.barrier()
os._exit(0)  # gloo's threads now and then abort an orderly exit
