"""An actor on each node of a running Ray cluster. They share a torch process group, and the last one gets stuck."""

import threading
import time

import ray


@ray.remote(num_cpus=1)
class Worker:
    def join(self, master, rank, size):
        import torch.distributed as dist

        dist.init_process_group("gloo", init_method=f"tcp://{master}:29500", rank=rank, world_size=size)

    def load_shard(self):
        threading.Event().wait()

    def step(self, gets_stuck):
        import torch

        time.sleep(0.05)
        if gets_stuck:
            self.load_shard()
        torch.distributed.all_reduce(torch.ones(1024))


ray.init(address="auto")
while len(ray.nodes()) < 2:
    time.sleep(0.1)
addresses = sorted(node["NodeManagerAddress"] for node in ray.nodes())
workers = [Worker.options(resources={f"node:{address}": 0.5}).remote() for address in addresses]
ray.get([worker.join.remote(addresses[0], rank, len(workers)) for rank, worker in enumerate(workers)])
for step in range(40):
    ray.get([worker.step.remote(step == 30 and worker is workers[-1]) for worker in workers])
