"""A parameter server on torch RPC, whose ranks take their parts from ROLE_NAME: `rankwatch run --job rpc.json`."""

import os
import threading

import torch
from torch.distributed import rpc

WEIGHTS = torch.zeros(8)
LOCK = threading.Lock()


def push(gradient: torch.Tensor) -> torch.Tensor:
    with LOCK:
        return WEIGHTS.sub_(0.1 * gradient).clone()


def main() -> None:
    role = os.environ["ROLE_NAME"]
    name = role + os.environ["ROLE_RANK"]
    rpc.init_rpc(name, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))
    if role == "trainer":
        weights = torch.zeros(8)
        for _ in range(50):
            weights = rpc.rpc_sync("server0", push, args=(weights - 1,))
        print(f"{name} has weights near {weights.mean():.0f}")
    rpc.shutdown()


if __name__ == "__main__":
    main()
