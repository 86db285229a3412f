"""PyTorch jobs on NCCL with known answers: `train.py CASE`, on four ranks. truth.json has the answers.

Time on the GPU is spent with torch.cuda._sleep, so all cases that do not call `break_gpu` also run on real GPUs.
"""

import datetime
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

RANK = int(os.environ["RANK"])
GPU = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
STATE = Path(os.environ.get("VGPU_STATE", f"/tmp/vgpu-{os.getuid()}"))
WIDTH = 256
FAULT_STEP = 20
STEP_SECONDS = 0.05
PHASE_SECONDS = 20  # of a healthy phase: over the hang time-out, and under the busy time-out
CASES = {}


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def compute(seconds):
    torch.cuda._sleep(int(seconds * 1e9))


def break_gpu(*lines):
    (STATE / socket.gethostname() / f"gpu{GPU}").write_text("\n".join(lines) + "\n")
    time.sleep(0.01)  # the device looks at the file once a millisecond at most


def strikes(step, rank):
    """Whether the fault is due. Its time is noted for the tests and score.py."""
    if step != FAULT_STEP or rank != RANK:
        return False
    STATE.mkdir(exist_ok=True)
    (STATE / "fault").touch()
    return True


def make_network():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).cuda()


class Trainer:
    def __init__(self, wrap=nn.parallel.DistributedDataParallel):
        self.model = wrap(make_network())
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.batch = torch.zeros(8, WIDTH).pin_memory()

    def forward(self, batch):
        compute(STEP_SECONDS)
        return self.model(batch.cuda(non_blocking=True)).square().mean()

    def step(self, batch=None):
        loss = self.forward(self.batch if batch is None else batch)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def log_loss(step, loss):
    value = loss.item()  # where a rank waits for its GPU
    if RANK == 0 and step % 10 == 0:
        print(f"step {step} loss {value:.3f}")


def train(trainer=None, steps=60, logs=True):
    """Yields before each step, for the case to do its part."""
    trainer = trainer or Trainer()
    for step in range(steps):
        yield step
        loss = trainer.step()
        if logs:
            log_loss(step, loss)


def sleep_forever():
    time.sleep(1e6)


def spin_forever():
    while True:
        pass


def average_metric(size=1, group=None):
    metric = torch.zeros(size, device="cuda")
    dist.all_reduce(metric, group=group)
    return metric


# Healthy


@case
def healthy():
    for _ in train(steps=200):
        pass


@case
def silent():
    """Nothing waits for the GPU, so the launch queue stays full."""
    for _ in train(steps=int(PHASE_SECONDS / STEP_SECONDS), logs=False):
        pass


@case
def long_kernel():
    for step in train(steps=30):
        if step == FAULT_STEP:
            compute(PHASE_SECONDS)


@case
def long_cool_kernel():
    """A kernel that fills few multiprocessors, such as a serial solver's, draws little power."""
    torch.cuda.synchronize()
    break_gpu("watts 130")
    long_kernel()


@case
def queued_transfers():
    """A benchmark, or the broadcast of a large model: many long calls are launched at once."""
    data = torch.empty(2_000_000_000, device="cuda")  # 0.4 s a call
    for _ in range(int(PHASE_SECONDS / 0.4)):
        dist.all_reduce(data)
    torch.cuda.synchronize()


def save_checkpoint(model):
    with tempfile.TemporaryFile() as file:
        for _ in range(10 * PHASE_SECONDS):
            torch.save({name: value.cpu() for name, value in model.state_dict().items()}, file)
            file.seek(0)
            time.sleep(0.1)


@case
def checkpoint():
    trainer = Trainer()
    for step in train(trainer, steps=30):
        if step == FAULT_STEP:
            if RANK == 0:
                save_checkpoint(trainer.model)
            dist.barrier()


@case
def evaluation():
    trainer = Trainer()
    for step in train(trainer, steps=30):
        for _ in range(int(PHASE_SECONDS / STEP_SECONDS) if step == FAULT_STEP and RANK == 0 else 0):
            compute(STEP_SECONDS)
            trainer.model.module(trainer.batch.cuda()).sum().item()


def shard(network):
    from torch.distributed.fsdp import fully_shard

    for part in network[0], network[2], network:
        fully_shard(part)
    return network


@case
def fsdp():
    for _ in train(Trainer(shard), steps=100):
        pass


def replay(steps):
    """A step that is one CUDA graph, its all-reduce included."""
    loss = average_metric()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compute(STEP_SECONDS)
        dist.all_reduce(loss)
    for step in range(steps):
        yield step
        graph.replay()
        log_loss(step, loss)


@case
def graph():
    for _ in replay(int(PHASE_SECONDS / STEP_SECONDS)):
        pass


# One rank's host side is stuck


def read_stuck_sample():
    never_written, _ = os.pipe()
    os.read(never_written, 1)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        if strikes(index, rank=2):
            read_stuck_sample()
        return torch.zeros(WIDTH)


@case
def loader():
    trainer = Trainer()
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=1, pin_memory=True)):
        log_loss(step, trainer.step(batch))


@case
def python_loop():
    for step in train():
        if strikes(step, rank=1):
            spin_forever()


@case
def full_queue():
    """The others wait in a launch, not in a synchronisation."""
    for step in train(steps=1000, logs=False):
        if strikes(step, rank=2):
            sleep_forever()


@case
def subgroup():
    pair, _ = dist.new_subgroups(group_size=2)
    for step in train():
        if strikes(step, rank=3):
            sleep_forever()
        average_metric(group=pair).item()


@case
def fsdp_stuck():
    for step in train(Trainer(shard)):
        if strikes(step, rank=2):
            sleep_forever()


@case
def graph_stuck():
    for step in replay(60):
        if strikes(step, rank=2):
            sleep_forever()


@case
def never_joins():
    """Without `device_id`, NCCL starts at the first collective, long after init_process_group has returned."""
    if strikes(FAULT_STEP, rank=2):
        sleep_forever()
    healthy()


@case
def early_exit():
    for step in train():
        if strikes(step, rank=2):
            sys.exit(0)


def raise_exception():
    raise ValueError("a sample has no label")


@case
def exception():
    for step in train():
        if strikes(step, rank=2):
            raise_exception()


# The ranks disagree


@case
def skipped_collective():
    for step in train():
        if not strikes(step, rank=2):
            average_metric()


@case
def skipped_step():
    """`if loss.isnan(): continue` on one rank. All goes well until it reaches the end, one step early."""
    trainer = Trainer()
    for step in range(FAULT_STEP + 5):
        if not strikes(step, rank=2):
            log_loss(step, trainer.step())


def call_wrong_collective():
    dist.broadcast(torch.zeros(1, device="cuda"), src=0)


@case
def op_mismatch():
    for step in train():
        call_wrong_collective() if strikes(step, rank=2) else average_metric()


def reduce_wrong_size():
    dist.all_reduce(torch.zeros(1000, device="cuda"))


@case
def size_mismatch():
    for step in train():
        reduce_wrong_size() if strikes(step, rank=2) else average_metric()


def reduce_in_wrong_order(groups):
    for group in reversed(groups):
        dist.all_reduce(torch.zeros(1, device="cuda"), group=group)


@case
def group_order():
    """Each communicator has had the same calls from all its members."""
    groups = [dist.new_group(), dist.new_group()]
    for step in train():
        if strikes(step, rank=3):
            reduce_in_wrong_order(groups)
        else:
            for group in groups:
                average_metric(group=group)


def receive_too_early(gradient):
    dist.recv(gradient, RANK + 1)


@case
def pipeline():
    """Rank 1 waits for a gradient before it has sent the activation."""
    activation, gradient = torch.zeros(2, 1 << 22, device="cuda")
    is_last = dist.get_world_size() == RANK + 1
    for step in range(60):
        if RANK > 0:
            dist.recv(activation, RANK - 1)
        compute(STEP_SECONDS / 4)
        if strikes(step, rank=1):
            receive_too_early(gradient)
        if not is_last:
            dist.send(activation, RANK + 1)
            dist.recv(gradient, RANK + 1)
        if RANK > 0:
            dist.send(gradient, RANK - 1)
        log_loss(step, gradient.sum())


# One rank's GPU fails


def train_and_break(rank, *lines, **options):
    for step in train(**options):
        if strikes(step, rank):
            break_gpu(*lines)


@case
def endless_kernel():
    train_and_break(1, "endless")


@case
def endless_cool_kernel():
    """It polls a flag, as a kernel of NCCL's does."""
    train_and_break(1, "endless", "watts 100")


@case
def dead_link():
    train_and_break(3, "dead-link")


@case
def dead_link_full_queue():
    train_and_break(3, "dead-link", steps=1000, logs=False)


@case
def graph_dead_link():
    for step in replay(60):
        if strikes(step, rank=3):
            break_gpu("dead-link")


@case
def illegal_address():
    train_and_break(1, "illegal-address")


@case
def ecc():
    train_and_break(3, "ecc")


@case
def lost_gpu():
    train_and_break(3, "lost")


def allocate_too_much():
    return torch.empty(40 << 30, dtype=torch.uint8, device="cuda")


@case
def out_of_memory():
    for step in train():
        if strikes(step, rank=2):
            break_gpu("taken 60000")
            allocate_too_much()


# PyTorch's watchdog comes first


def shorten_watchdog(step):
    if step == FAULT_STEP - 1:  # not before: ranks start far apart
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=6))


@case
def watchdog():
    for step in train():
        shorten_watchdog(step)
        if strikes(step, rank=2):
            sleep_forever()


@case
def watchdog_full_queue():
    """The others wait in a launch when their watchdogs end them."""
    for step in train(steps=1000, logs=False):
        shorten_watchdog(step)
        if strikes(step, rank=2):
            sleep_forever()


@case
def watchdog_endless_kernel():
    for step in train():
        shorten_watchdog(step)
        if strikes(step, rank=1):
            break_gpu("endless")


# One rank is slow


@case
def slow_gpu():
    train_and_break(1, "slow 4", "hot", steps=200)


def decode_images():
    until = time.monotonic() + 3 * STEP_SECONDS
    while time.monotonic() < until:
        pass


@case
def slow_host():
    for step in train(steps=200):
        if strikes(step, rank=1) or (RANK == 1 and step > FAULT_STEP):
            decode_images()


def main():
    if len(sys.argv) != 2 or sys.argv[1] not in CASES:
        sys.exit(f"usage: train.py CASE, one of: {' '.join(CASES)}")
    if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):
        # NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
        os.environ["NCCL_HOSTID"] = f"{socket.gethostname()}-{RANK}"
    torch.cuda.set_device(GPU)
    dist.init_process_group("nccl", device_id=None if sys.argv[1] == "never-joins" else torch.device("cuda", GPU))
    CASES[sys.argv[1]]()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
