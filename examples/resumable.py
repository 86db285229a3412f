"""Data-parallel training that resumes from its checkpoint, and so ends with the same weights however often it restarts.

rankwatch run -H n1,n2 --max-restarts 3 --spares n3 -- python resumable.py --folder /shared/checkpoints
"""

import argparse
import hashlib
import time
from pathlib import Path

import torch
import torch.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="one that all nodes share")
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Linear(16, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    checkpoint = args.folder / "checkpoint.pt"
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["step"]
    print(f"starting at step {first}")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(first, args.steps):
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        optimizer.zero_grad()
        (parallel(torch.randn(8, 16)) - 1).square().mean().backward()
        optimizer.step()
        time.sleep(0.1)
        if step % 10 == 9 and dist.get_rank() == 0:
            args.folder.mkdir(parents=True, exist_ok=True)
            unfinished = checkpoint.with_suffix(".new")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}, unfinished)
            unfinished.rename(checkpoint)
            print(f"saved step {step + 1}")
    print("weights", hashlib.sha256(model.weight.detach().numpy().tobytes()).hexdigest())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
