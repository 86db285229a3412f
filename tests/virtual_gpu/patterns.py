"""More jobs like those of train.py, with other ways to communicate and to wait: `patterns.py CASE`."""

import time

import torch
import torch.distributed as dist
from train import FAULT_STEP, PHASE_SECONDS, RANK, STEP_SECONDS, break_gpu, case, compute, main, sleep_forever, strikes

RANKS = 4
LARGE = 2_000_000_000  # floats, which take 0.4 s


def loop(communicate, steps=60, waits=True):
    """Yields before each step, for the case to do its part."""
    data = torch.zeros(1024, device="cuda")
    for step in range(steps):
        yield step
        compute(STEP_SECONDS)
        communicate(data)
        if waits:
            torch.cuda.synchronize()


def loop_and_break(communicate, rank, *lines, **options):
    for step in loop(communicate, **options):
        if strikes(step, rank):
            break_gpu(*lines)


def broadcast(data):
    dist.broadcast(data, src=0)


def all_to_all(data):
    dist.all_to_all_single(torch.empty_like(data), data)


def pass_around(data):
    send = dist.P2POp(dist.isend, data, (RANK + 1) % RANKS)
    receive = dist.P2POp(dist.irecv, torch.empty_like(data), (RANK - 1) % RANKS)
    for work in dist.batch_isend_irecv([send, receive]):
        work.wait()


def poll_all_reduce(data):
    work = dist.all_reduce(data, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)


def in_two_dimensions():
    rows, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    columns, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    return lambda data: [dist.all_reduce(data, group=group) for group in (rows, columns)]


# Healthy


@case
def one_long_kernel():
    for step in loop(dist.all_reduce, steps=30):
        if step == FAULT_STEP and RANK == 2:
            compute(PHASE_SECONDS)


@case
def long_kernel_between_broadcasts():
    """A broadcast has no kernel events, so this needs the recorder's timing."""
    break_gpu("watts 110")
    for step in loop(broadcast, steps=30):
        if step == FAULT_STEP and RANK == 0:
            compute(PHASE_SECONDS)


@case
def queued_broadcasts():
    data = torch.empty(LARGE, device="cuda")
    for _ in range(int(PHASE_SECONDS / 0.4)):
        broadcast(data)
    torch.cuda.synchronize()


@case
def queued_sends():
    data = torch.empty(LARGE, device="cuda")
    for _ in range(int(PHASE_SECONDS / 0.4)):
        (dist.recv if RANK % 2 else dist.send)(data, RANK ^ 1)
    torch.cuda.synchronize()


def replay_without_waiting(steps):
    data = torch.zeros(1024, device="cuda")
    dist.all_reduce(data)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compute(STEP_SECONDS)
        dist.all_reduce(data)
    for step in range(steps):
        yield step
        graph.replay()
        if step == FAULT_STEP - 1:
            torch.cuda.synchronize()
    torch.cuda.synchronize()


@case
def queued_graphs():
    for _ in replay_without_waiting(int(PHASE_SECONDS / STEP_SECONDS)):
        pass


@case
def one_rank_waits():
    """Only rank 0 reads its loss. The others wait in their launch queues."""
    for _ in loop(dist.all_reduce, steps=500, waits=RANK == 0):
        pass


@case
def even_pipeline():
    activation = torch.zeros(1 << 20, device="cuda")
    for _ in range(120):
        for source, target in (RANK - 1, RANK + 1), (RANK + 1, RANK - 1):
            for _ in range(4):
                if 0 <= source < RANKS:
                    dist.recv(activation, source)
                compute(STEP_SECONDS / 4)
                if 0 <= target < RANKS:
                    dist.send(activation, target)
        torch.cuda.synchronize()


# One rank's host side is stuck


def loop_and_sleep(communicate, rank):
    for step in loop(communicate):
        if strikes(step, rank):
            sleep_forever()


@case
def polled_stuck():
    loop_and_sleep(poll_all_reduce, 1)


@case
def all_to_all_stuck():
    loop_and_sleep(all_to_all, 0)


@case
def two_dimensions_stuck():
    loop_and_sleep(in_two_dimensions(), 3)


@case
def backward_stuck():
    """The hook runs on autograd's thread."""
    weight = torch.zeros(8, device="cuda", requires_grad=True)
    for step in loop(dist.all_reduce):
        loss = (2 * weight).sum()
        if strikes(step, rank=1):
            loss.register_hook(lambda _: sleep_forever())
        loss.backward()


# The ranks disagree


def reduce_halves(data):
    dist.all_reduce(data.half())


@case
def type_mismatch():
    """The others run far ahead of their GPUs."""
    data = torch.zeros(1024, device="cuda")
    for step in range(2000):
        compute(STEP_SECONDS)
        (reduce_halves if strikes(step, rank=1) else dist.all_reduce)(data)


def wait_for_checkpoint():
    dist.barrier()


@case
def lone_barrier():
    for step in loop(dist.all_reduce):
        if strikes(step, rank=0):
            wait_for_checkpoint()


# One rank's GPU fails, or is slow


@case
def broadcast_dead_link():
    loop_and_break(broadcast, 2, "dead-link")


@case
def ring_dead_link():
    loop_and_break(pass_around, 2, "dead-link")


@case
def two_dimensions_dead_link():
    loop_and_break(in_two_dimensions(), 3, "dead-link")


@case
def polled_dead_link():
    loop_and_break(poll_all_reduce, 3, "dead-link")


@case
def endless_kernel_full_queue():
    loop_and_break(dist.all_reduce, 2, "endless", "watts 100", steps=3000, waits=False)


@case
def endless_kernel_in_graph():
    for step in replay_without_waiting(200):
        if strikes(step, rank=1):
            break_gpu("endless", "watts 100")


@case
def slow_gpu_without_reason():
    loop_and_break(dist.all_reduce, 3, "slow 1.5", steps=300)


def read_batch():
    time.sleep(2 * STEP_SECONDS)


@case
def slow_input():
    for step in loop(dist.all_reduce, steps=180):
        if strikes(step, rank=2) or (RANK == 2 and step > FAULT_STEP):
            read_batch()


if __name__ == "__main__":
    main()
