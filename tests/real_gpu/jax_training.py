"""JAX jobs on a real GPU, with known answers: `jax_training.py CASE`. The last rank has the fault."""

import os
import socket
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
FAULT_STEP = 5
PHASE_SECONDS = 14


def wait_for_data():
    os.read(os.pipe()[0], 1)


def allocate_too_much():
    jnp.ones((1 << 20, 1 << 18)).block_until_ready()


def raise_error():
    raise ValueError("a sample has no label")


@jax.jit
def multiply(matrix, times):
    return jax.lax.fori_loop(0, times, lambda _, product: jnp.tanh(product @ matrix), matrix).sum()


def multiply_for_long():
    matrix = jax.random.normal(jax.random.key(0), (8192, 8192))
    float(multiply(matrix, 1))
    started = time.monotonic()
    float(multiply(matrix, 50))
    float(multiply(matrix, int(50 * PHASE_SECONDS / (time.monotonic() - started))))


FAULTS = {
    "healthy": lambda: None,
    "long-products": multiply_for_long,
    "stuck": wait_for_data,
    "out-of-memory": allocate_too_much,
    "exception": raise_error,
}


def main(fault):
    # All ranks share the first GPU. NCCL allows that if it takes them to be on different hosts.
    os.environ |= {"NCCL_HOSTID": f"{socket.gethostname()}-{RANK}", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if RANKS > 1:
        address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        jax.distributed.initialize(address, RANKS, RANK, local_device_ids=[0], coordinator_bind_address=address)
    rows = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), "rows"), jax.P("rows"))
    take_step = jax.jit(lambda batch: jnp.square(batch).mean())
    for step in range(12):
        if step == FAULT_STEP and RANK == RANKS - 1:
            fault()
        loss = float(take_step(jax.make_array_from_process_local_data(rows, np.ones((8, 256), np.float32))))
        if RANK == 0:
            print(f"step {step} loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main(FAULTS[sys.argv[1]])
