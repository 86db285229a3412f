"""A DDP job on the CUDA build of PyTorch and the real libnccl, with the default --on-hang report."""

import pytest

from conftest import lacking
from runs import until
from virtual_gpu import CASES, VirtualGpus, line_of, verdict_so_far, why_missing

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


@pytest.mark.parametrize("case", ["loader", "full-queue"])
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
    run = gpus.start("healthy", HANG_TIMEOUT).wait(0)
    assert "step 190" in run.output
    assert run.verdict["class"] == "none"
    assert "Verdict" not in run.errors
    assert [gpu["ranks"] for node in run.report["nodes"] for gpu in node["gpus"]] == [[0], [1], [2], [3]]
