"""What only a real GPU can show. `scripts/test-gpu` runs these; without a GPU they are skipped, in CI too."""

import json
import os
import shutil
import subprocess

import pytest

from runs import BUILD, until

LISTED = (
    subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout if shutil.which("nvidia-smi") else ""
)
COUNT = LISTED.count("GPU ")
pytestmark = pytest.mark.skipif(COUNT == 0, reason="there is no GPU")
needs_two = pytest.mark.skipif(COUNT < 2, reason="NCCL needs a GPU for each rank")


@pytest.fixture
def site(here):
    here.environment |= {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return here


def start(site, arguments, ranks=2):
    options = f"-N {min(ranks, COUNT)} --hang-timeout 10s --on-hang kill"
    return site.start(options, BUILD / "examples/allreduce", *arguments.split())


def test_check_passes_the_gpus(site):
    [node] = json.loads(site.call("check", "--format", "json").stdout)["nodes"]
    assert {test["uuid"] for test in node["gpu_tests"]} == {gpu["uuid"] for gpu in node["gpus"]}
    assert all(gpu["uuid"] in LISTED for gpu in node["gpus"])
    assert all(test["tested_bytes"] > 1 << 30 and test["gigaflops"] > 100 for test in node["gpu_tests"])


def test_status_maps_a_rank_to_its_gpu(site):
    run = start(site, "--steps 100000", ranks=1).await_text("joined")
    [gpu] = until(lambda: [gpu for gpu in run.ask("status")["nodes"][0]["gpus"] if gpu["ranks"] == [0]])
    assert gpu["memory_used_mib"] > 100
    run.ask("stop")


@pytest.mark.parametrize("arguments", ["--steps 400", "--graph --steps 400"])
def test_a_healthy_job_finishes(site, arguments):
    assert start(site, arguments).wait(0).verdict["class"] == "none"


@pytest.mark.parametrize(("fault", "kind"), [("illegal-access", "cuda-error"), ("out-of-memory", "gpu-oom")])
def test_an_error_gets_its_class(site, fault, kind):
    verdict = start(site, f"--fault {fault} --at-rank 0", ranks=1).wait(1).verdict
    assert (verdict["class"], verdict["ranks"]) == (kind, [0])


@needs_two
@pytest.mark.parametrize(("fault", "kind"), [("lag", "hang"), ("stop", "hang"), ("wrong-op", "collective-mismatch")])
def test_a_hang_gets_its_class_and_rank(site, fault, kind):
    verdict = start(site, f"--fault {fault} --at-rank 1", ranks=4).wait(124).verdict
    assert verdict["class"] == kind
    assert 1 in verdict["ranks"]
