"""Two pipelines of two stages each, on four ranks, that can be made to fail in a chosen way or only to look like it.

Ranks 0 and 2 are first stages, and send to 1 and 3. Equal stages average their gradients in a group of their own.
The job never says which case or rank was chosen; truth.json holds the answers.
"""

import argparse
import contextlib
import ctypes
import fcntl
import importlib
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

WIDTH = 16
STEPS = 30
AT_STEP = 10


@dataclass
class Stage:
    rank: int
    partner: int
    group: dist.ProcessGroup
    folder: Path
    pause: float


def exchange(stage: Stage, weights: torch.Tensor) -> None:
    activations = torch.randn(4, WIDTH) @ weights
    if stage.rank < stage.partner:
        dist.send(activations, stage.partner)
        dist.recv(activations, stage.partner)
    else:
        dist.recv(activations, stage.partner)
        dist.send(activations, stage.partner)


# Hangs.


def wait_for_shard(stage: Stage) -> None:
    attempts = 0
    while not (stage.folder / "shard-7.ready").exists():
        attempts += 1
        time.sleep(0.2)


def update_shared_index(stage: Stage) -> None:
    lock = stage.folder / "index.lock"
    holder = subprocess.Popen(["flock", lock, "sh", "-c", "echo; exec sleep 100000"], stdout=subprocess.PIPE)
    assert holder.stdout
    holder.stdout.readline()
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def fetch_labels(stage: Stage) -> None:
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.sendall(b"GET /labels\n")
        client.recv(1024)


def convert_shard(stage: Stage) -> None:
    subprocess.run(["sleep", "100000"], check=True, capture_output=True)


def read_named_pipe(stage: Stage) -> bytes:
    os.mkfifo(stage.folder / "shard.fifo")
    return (stage.folder / "shard.fifo").read_bytes()


def take_prefetched(stage: Stage) -> None:
    batches: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=lambda: batches.put(read_named_pipe(stage)), daemon=True).start()
    batches.get()


def wait_for_go_ahead(stage: Stage) -> None:
    threading.Semaphore(0).acquire()


def receive_from_self_stage(stage: Stage) -> None:
    dist.recv(torch.zeros(1), (stage.rank + 2) % 4)


def sum_counts_as_integers(stage: Stage) -> None:
    dist.all_reduce(torch.zeros(WIDTH, dtype=torch.int64))


def reduce_in_stage(stage: Stage) -> None:
    dist.all_reduce(torch.zeros(WIDTH), group=stage.group)


# Deaths.


def save_checkpoint(stage: Stage) -> None:
    Path("/dev/full").write_bytes(bytes(1 << 20))


def load_plugin(stage: Stage) -> None:
    importlib.import_module("fused_kernels")


def parse_label(text: str) -> int:
    return int(text)


def load_batch(stage: Stage) -> None:
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(parse_label, ["3", "cat"]))
    except ValueError as error:
        raise RuntimeError("batch 10 cannot be loaded") from error


def decode_image() -> None:
    ctypes.memset(8, 0, 64)


def decode_in_thread(stage: Stage) -> None:
    with ThreadPoolExecutor() as pool:
        pool.submit(decode_image).result()


def be_terminated(stage: Stage) -> None:
    subprocess.run(["sh", "-c", f"kill -{int(signal.SIGTERM)} {os.getpid()}"], check=True)


def check_loss(stage: Stage) -> None:
    loss = torch.log(-torch.ones(1)).item()
    raise RuntimeError(f"loss is {loss}; giving up")


# Healthy look-alikes.


def compress_in_child(stage: Stage) -> None:
    script = (
        f"import time, zlib\nend = time.time() + {stage.pause}\nwhile time.time() < end: zlib.compress(bytes(9999))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def read_slowly(stage: Stage) -> None:
    with open("/dev/zero", "rb", buffering=0) as file:
        for _ in range(int(stage.pause * 5)):
            file.read(32 << 10)
            time.sleep(0.2)


def validate(stage: Stage) -> None:
    for _ in range(int(stage.pause * 5)):
        exchange(stage, torch.eye(WIDTH))
        time.sleep(0.2)


def upload(stage: Stage) -> None:
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        receiver = server.accept()[0]
        for _ in range(int(stage.pause * 5)):
            client.sendall(bytes(32 << 10))
            receiver.recv(1 << 20)
            time.sleep(0.2)


def survive_errors(stage: Stage) -> None:
    try:
        parse_label("cat")
    except ValueError:
        traceback.print_exc()
    with contextlib.suppress(subprocess.CalledProcessError):
        subprocess.run([sys.executable, "-c", "import os; os.abort()"], check=True)


Action = Callable[[Stage], object]

ON_ONE_RANK: dict[str, Action] = {
    "polls-for-file": wait_for_shard,
    "file-lock": update_shared_index,
    "silent-server": fetch_labels,
    "stuck-child": convert_shard,
    "stuck-prefetcher": take_prefetched,
    "extra-receive": receive_from_self_stage,
    "wrong-type": sum_counts_as_integers,
    "wrong-group": reduce_in_stage,
    "disk-full": save_checkpoint,
    "missing-module": load_plugin,
    "chained-error": load_batch,
    "thread-crash": decode_in_thread,
    "terminated": be_terminated,
    "diverged": check_loss,
    "child-works": compress_in_child,
    "reads-slowly": read_slowly,
    "uploads": upload,
    "survives-errors": survive_errors,
}
ON_SEVERAL: dict[str, tuple[Action, list[int]]] = {
    "two-culprits": (wait_for_go_ahead, [0, 3]),
    "all-stuck": (read_named_pipe, [0, 1, 2, 3]),
    "one-pipeline-validates": (validate, [2, 3]),
}


def train(stage: Stage, action: Action | None) -> None:
    weights = torch.eye(WIDTH)
    for step in range(STEPS):
        exchange(stage, weights)
        time.sleep(0.05)
        dist.all_reduce(torch.zeros(WIDTH, WIDTH), group=stage.group)
        if step == AT_STEP and action:
            action(stage)
        dist.all_reduce(torch.ones(WIDTH))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=[*ON_ONE_RANK, *ON_SEVERAL, "finishes-last", "none"], default="none")
    parser.add_argument("--at-rank", type=int, default=1)
    parser.add_argument("--pause", type=float, default=15, help="seconds that a healthy pause lasts")
    args = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    groups = [dist.new_group([0, 2]), dist.new_group([1, 3])]
    action, ranks = ON_SEVERAL.get(args.case, (ON_ONE_RANK.get(args.case), [args.at_rank]))
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(rank, rank ^ 1, groups[rank % 2], Path(folder), args.pause)
        train(stage, action if rank in ranks else None)
        dist.destroy_process_group()
        if args.case == "finishes-last" and rank == args.at_rank:
            time.sleep(args.pause)


if __name__ == "__main__":
    main()
