"""A DDP job on the CUDA build of PyTorch and the real libnccl, with the default --on-hang report."""

import json
import subprocess

import pytest

from conftest import lacking
from runs import until
from virtual_gpu import CASES, PYTHON, VirtualGpus, line_of, verdict_so_far, why_missing

HANG_TIMEOUT = "--hang-timeout 5s"


@pytest.fixture
def gpus(lab):
    if reason := why_missing():
        lacking(reason)
    return VirtualGpus(lab)


def assert_rank_2_hangs(verdict, case, run):
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("hang", [2], ["n2"]), run.errors
    function, location = CASES[case]["function"], verdict["location"]
    assert location, run.errors
    assert (location["function"], location["line"]) == (function, line_of(function)), run.errors
    assert location["file"].endswith("train.py")


@pytest.mark.parametrize("case", [pytest.param("loader", marks=pytest.mark.slow), "full-queue"])
def test_a_stuck_rank_is_named_while_the_job_hangs_and_after_it_is_stopped(gpus, case):
    run = gpus.start(case, HANG_TIMEOUT)
    until(lambda: gpus.fault_time() or run.process.poll() is not None)
    until(lambda: verdict_so_far(run)["class"] == "hang" or run.process.poll() is not None, timeout=60)
    assert run.process.poll() is None, run.errors
    assert_rank_2_hangs(run.verdict, case, run)
    status = run.ask("status")
    assert status["state"] == "running"
    assert_rank_2_hangs(status["verdict"], case, run)

    run.site.call("stop", run.directory)
    assert_rank_2_hangs(run.wait().verdict, case, run)
    assert run.ask("report") == run.report


@pytest.mark.parametrize("case", ["watchdog", pytest.param("watchdog-full-queue", marks=pytest.mark.slow)])
def test_a_stuck_rank_is_named_after_pytorchs_watchdog_has_ended_the_job(gpus, case):
    run = gpus.start(case).wait()
    assert run.status not in (0, 124), run.errors
    assert "Watchdog caught collective operation timeout" in run.errors
    assert_rank_2_hangs(run.verdict, case, run)
    assert run.ask("report") == run.report


def test_a_healthy_job_gets_no_verdict(gpus):
    # Four ranks that spin in NCCL's set-up on two busy cores can take longer than the other tests' time-out.
    run = gpus.start("healthy", "--hang-timeout 15s").wait(0)
    assert "step 190" in run.output
    assert run.verdict["class"] == "none"
    assert "Verdict" not in run.errors and "warning" not in run.errors
    assert [gpu["ranks"] for node in run.report["nodes"] for gpu in node["gpus"]] == [[0], [1], [2], [3]]


def test_a_mismatch_names_the_line_that_made_the_call(gpus):
    run = gpus.start("lone-barrier", f"{HANG_TIMEOUT} --on-hang kill").wait(124)
    verdict = run.verdict
    assert (verdict["class"], verdict["ranks"]) == ("collective-mismatch", [0])
    assert verdict["location"]["function"] == "wait_for_checkpoint"
    # PyTorch imports modules to name that line, and reading them is not the job's work.
    # On a busy machine the job's own start may be.
    notices = [line for line in run.errors.splitlines() if "That is work" in line]
    assert not [line for line in notices if "(train.py:" not in line and "init_process_group" not in line]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("-x TORCH_FR_BUFFER_SIZE=0", "flight recorder has no calls, since TORCH_FR_BUFFER_SIZE is 0"),
        ("-x NCCL_PROFILER_PLUGIN=none", "NCCL's calls will not be seen, since NCCL_PROFILER_PLUGIN is none"),
    ],
)
def test_a_source_of_evidence_that_gives_nothing_is_warned_of(gpus, options, warning):
    assert warning in gpus.start("healthy", options).wait(0).errors


@pytest.mark.slow
def test_the_selftest_passes_with_ranks_that_share_one_gpu(gpus):
    python = gpus.lab.script("python", f'#!/bin/sh\nexec {gpus.lab.work}/run {gpus.prefix} {PYTHON} "$@"\n')
    variables = [
        f"VGPU_STATE={gpus.state}",
        "VGPU_WAIT=yield",
        "VGPU_COUNT=1",
        f"LD_LIBRARY_PATH={gpus.prefix}/lib/nvml",
    ]
    options = [word for variable in variables for word in ("-x", variable)]
    process = gpus.lab.spawn(["selftest", "--python", python, "--format", "json", *options], stdout=subprocess.PIPE)
    result = json.loads(process.communicate(timeout=600)[0])["selftest"]
    # A kernel of the virtual GPU touches no memory.
    assert [(case["name"], case["result"]) for case in result["cases"] if case["result"] != "right"] == [
        ("illegal-address", "skipped")
    ], result
    assert process.returncode == 0 and all(result["evidence"].values())
