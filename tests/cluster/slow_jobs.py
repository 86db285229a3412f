"""The known answers for tests/jobs/slow_jobs.py, and how its cases are run."""

import re
from typing import NamedTuple

from gpus import Gpus
from links import shell_on
from virtual_gpu import PYTHON, VirtualGpus

ALL = [0, 1, 2, 3]


class Case(NamedTuple):
    backend: str
    name: str
    kind: str | None = None  # of the first bottleneck; None for an even job
    ranks: list | None = None
    function: str | None = None


CASES = [
    Case("gloo", "even"),
    Case("gloo", "fast-loader"),
    Case("gloo", "accumulation"),
    Case("gloo", "logged-metrics"),
    Case("gloo", "even-pipeline"),
    Case("nccl", "even"),
    Case("nccl", "accumulation"),
    Case("nccl", "graph-replay"),
    Case("gloo", "slow-workers", "input", ALL, "decode_image"),
    Case("gloo", "slow-worker-of-one", "input", [2], "decode_image"),
    Case("gloo", "loading-in-main", "input", ALL, "decode_image"),
    Case("gloo", "slow-rank", "compute", [1], "resize_images"),
    Case("gloo", "slow-stage", "compute", [2], "run_stage"),
    Case("gloo", "long-sequences", "compute", ALL, "forward"),
    Case("gloo", "collected-garbage", "gc", ALL, "tidy_up"),
    Case("gloo", "frequent-checkpoints", "storage", [0], "save_checkpoint"),
    Case("gloo", "large-gradients", "link", ALL),
    Case("gloo", "crowded-host", "host", [1]),
    Case("nccl", "slow-workers", "input", ALL, "decode_image"),
    Case("nccl", "slow-worker-of-one", "input", [2], "decode_image"),
    Case("nccl", "slow-rank", "compute", [1], "resize_images"),
    Case("nccl", "frequent-checkpoints", "storage", [0], "save_checkpoint"),
    Case("nccl", "throttled-gpu", "gpu", [1]),
    Case("nccl", "sockets-beside-rdma", "communication", [2, 3]),
]


def start(lab, case, seconds, has_fault=True):
    """Starts the case with two ranks on each of n1 and n2, in a lab of its own."""
    arguments = [lab.jobs / "slow_jobs.py", case.backend, case.name, str(seconds), *([] if has_fault else ["sound"])]
    for node in lab.nodes if case.kind == "link" and has_fault else []:
        shell_on(lab, node, "tc qdisc add dev eth0 root tbf rate 40mbit burst 32k latency 400ms")
    if case.kind == "communication":
        Gpus(lab).rdma_port("n2")
    if case.backend == "nccl":
        return VirtualGpus(lab).start_job("", PYTHON, *arguments)
    return lab.start("-H n1:2,n2:2", "python3", *arguments)


def own_step(run):
    """By the job's own clock."""
    return float(re.search(r"mean step (\S+)", run.output)[1])


def first_cause(profile):
    return next(((one["kind"], one["ranks"], one["function"]) for one in profile["bottlenecks"]), (None, None, None))
