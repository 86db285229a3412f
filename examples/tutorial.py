"""The job of docs/tutorial.md. It has two faults, which the tutorial finds and mends."""

import time

import torch
import torch.distributed as dist


def decode_image(index: int) -> torch.Tensor:
    time.sleep(0.2)  # stands in for reading and decoding a file
    return torch.full((8,), float(index % 10))


class Images(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> torch.Tensor:
        return decode_image(index)


def train() -> None:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for step, batch in enumerate(torch.utils.data.DataLoader(Images(), num_workers=1)):
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.05)  # stands in for a larger model
        should_log = step % 20 == 10 and dist.get_rank() == 0
        if should_log:
            total = loss.detach()
            dist.reduce(total, dst=0)
            print(f"step {step} loss {total / dist.get_world_size():.3f}")


dist.init_process_group("gloo")
train()
dist.destroy_process_group()
