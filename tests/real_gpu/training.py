"""PyTorch jobs that compute on a real GPU, with known answers: `training.py CASE`. truth.json has the answers."""

import datetime
import os
import socket
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn

RANK = int(os.environ.get("RANK", "0"))
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", "0"))
WORDS = 1000
WIDTH = 256
FAULT_STEP = 5
PHASE_SECONDS = 14  # of a healthy phase: over the hang time-out, and under the busy time-out
CASES = {}


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def strikes(step, rank=RANKS - 1):
    return step == FAULT_STEP and rank == RANK


def share_gpus():
    """NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts."""
    if torch.cuda.device_count() < RANKS:
        os.environ["NCCL_HOSTID"] = f"{socket.gethostname()}-{RANK}"
    torch.cuda.set_device(LOCAL_RANK % torch.cuda.device_count())


def join():
    share_gpus()
    if RANKS > 1:
        dist.init_process_group("nccl")


class Trainer:
    def __init__(self, prepare=lambda model: model):
        layer = nn.TransformerEncoderLayer(WIDTH, nhead=4, batch_first=True, dropout=0.0)
        model = nn.Sequential(nn.Embedding(WORDS, WIDTH), layer, nn.Linear(WIDTH, WORDS)).cuda()
        self.model = prepare(nn.parallel.DistributedDataParallel(model) if RANKS > 1 else model)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def step(self, words=None, labels=None):
        words = make_words() if words is None else words
        labels = words if labels is None else labels
        with torch.autocast("cuda", torch.bfloat16):
            scores = self.model(words.cuda())
        loss = nn.functional.cross_entropy(scores.flatten(0, 1), labels.cuda().flatten())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def make_words(rows=8):
    return torch.randint(WORDS, (rows, 64))


def train(trainer=None, steps=12):
    """Yields before each step, for the case to do its part."""
    trainer = trainer or Trainer()
    for step in range(steps):
        yield step
        loss = trainer.step()
        if RANK == 0 and step % 4 == 0:
            print(f"step {step} loss {loss:.3f}", flush=True)


def train_for(seconds, trainer):
    until = time.monotonic() + seconds
    for _ in train(trainer, steps=sys.maxsize):
        is_over = torch.tensor(float(time.monotonic() > until), device="cuda")
        if RANKS > 1:
            dist.all_reduce(is_over)
        if is_over.item():
            return


def wait_for_data():
    os.read(os.pipe()[0], 1)


# Healthy


@case
def healthy():
    join()
    train_for(PHASE_SECONDS, Trainer())


@case
def compiled():
    """Compiling takes longer than the hang time-out, and ends in CUDA graphs."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()
    join()
    for _ in train(Trainer(lambda model: torch.compile(model, mode="reduce-overhead"))):
        torch.compiler.cudagraph_mark_step_begin()


def multiply_for(seconds):
    """Launches a few long products, so that the rank stays in one wait while its GPU works."""
    matrix = torch.randn(24576, 24576, device="cuda")
    started = time.monotonic()
    product = matrix @ matrix
    torch.cuda.synchronize()
    for _ in range(int(seconds / (time.monotonic() - started))):
        torch.mm(matrix, matrix, out=product)


@case
def long_products():
    join()
    for step in train():
        if strikes(step):
            multiply_for(PHASE_SECONDS)


@case
def long_capture():
    """The flight recorder is read while rank 0 captures a graph, which a stray CUDA call would spoil."""
    join()
    data = torch.ones(1024, device="cuda")
    for step in train():
        if strikes(step, rank=0):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                data += 1
                until = time.monotonic() + PHASE_SECONDS
                while time.monotonic() < until:
                    pass
            graph.replay()


@case
def caught_out_of_memory():
    """A search for the largest batch prints the error and goes on."""
    join()
    for step in train():
        if strikes(step):
            try:
                torch.empty(1 << 40, device="cuda")
            except torch.OutOfMemoryError as error:
                print(f"trying a smaller batch: {error}", file=sys.stderr)


# Errors


@case
def bad_label():
    join()
    trainer = Trainer()
    for step in train(trainer):
        if strikes(step):
            trainer.step(labels=make_words() + WORDS)


@case
def bad_word():
    """The assertion fails in the embedding, and a later call of cuBLAS reports it."""
    join()
    trainer = Trainer()
    for step in train(trainer):
        if strikes(step):
            trainer.step(words=make_words() + WORDS, labels=make_words())


@case
def huge_batch():
    join()
    trainer = Trainer()
    for step in train(trainer):
        if strikes(step):
            trainer.step(words=torch.zeros(1, 1, dtype=torch.long, device="cuda").expand(1 << 22, 64))


@case
def wrong_device():
    join()
    for step in train():
        if strikes(step):
            print(torch.ones(2, device="cuda") + torch.ones(2))


@case
def too_many_ranks():
    """There are more ranks than GPUs."""
    torch.cuda.set_device(LOCAL_RANK * torch.cuda.device_count())
    healthy()


@case
def same_gpu():
    """No rank chooses its GPU."""
    dist.init_process_group("nccl")
    train_for(PHASE_SECONDS, Trainer())


@case
def hidden_gpus():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    Trainer()


class SamplesOnGpu(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return make_words().cuda()


@case
def cuda_in_worker():
    trainer = Trainer()
    for words in torch.utils.data.DataLoader(SamplesOnGpu(), batch_size=None, num_workers=1):
        trainer.step(words)


def build_kernel(body):
    import cupy

    return cupy.RawKernel(f'extern "C" __global__ void kernel(volatile float* data) {{ {body} }}', "kernel")


def run_kernel(body):
    data = torch.zeros(1, device="cuda")
    build_kernel(body)((1,), (1,), (data.data_ptr(),))
    return data


@case
def stray_write():
    join()
    for step in train():
        if strikes(step):
            run_kernel("data[1LL << 38] = 1;")


# Hangs


@case
def endless_kernel():
    join()
    for step in train():
        if strikes(step):
            kept = run_kernel("while (data[0] == 0) {}")
    del kept


@case
def stuck():
    join()
    for step in train():
        if strikes(step):
            wait_for_data()


@case
def uneven_batches():
    join()
    for _ in train(steps=12 - (RANK == RANKS - 1)):
        pass


def shorten_watchdog(step):
    if step == FAULT_STEP - 1:  # not before: ranks start far apart
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5))


@case
def watchdog():
    join()
    for step in train():
        shorten_watchdog(step)
        if strikes(step):
            wait_for_data()


@case
def watchdog_mismatch():
    join()
    for step in train():
        shorten_watchdog(step)
        if strikes(step):
            dist.all_gather_object([None] * RANKS, "metrics")


def main():
    if len(sys.argv) != 2 or sys.argv[1] not in CASES:
        sys.exit(f"usage: {sys.argv[0]} CASE, one of: {' '.join(CASES)}")
    CASES[sys.argv[1]]()
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
