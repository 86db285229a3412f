"""`rankwatch profile`. `scripts/bench profiles` scores its figures on more jobs."""

import json

import pytest

import slow_jobs
from browser import keep_picture, page_of
from conftest import lacking
from runs import until
from simulation import replay_days
from virtual_gpu import why_missing

IN_CI = [("gloo", "slow-workers")]
SLOW_STEP = """def augment():
    time.sleep(0.1)
augment()
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id="-".join(case[:2]), marks=[] if case[:2] in IN_CI else [pytest.mark.slow])
        for case in slow_jobs.CASES
    ],
)
def test_the_first_bottleneck_is_the_jobs_fault(lab, case):
    if case.backend == "nccl" and (reason := why_missing()):
        lacking(reason)
    run = slow_jobs.start(lab, case, 12 if case[:2] in IN_CI else 30).wait(0)
    profile = run.ask("profile")["profile"]
    assert slow_jobs.first_cause(profile) == (case.kind, case.ranks, case.function)
    assert profile["step_seconds"] == pytest.approx(slow_jobs.own_step(run), rel=0.2)
    assert "a step takes" in run.errors


@pytest.mark.slow
@pytest.mark.heavy
def test_a_job_that_becomes_slower_is_told_since_when_and_why(lab):
    run = slow_jobs.start(lab, slow_jobs.Case("gloo", "slower-later"), 60).wait(0)
    slowdown = run.ask("profile")["profile"]["slowdown"]
    assert slowdown["step_seconds_after"] > 1.3 * slowdown["step_seconds_before"]
    assert 15 < slowdown["since_seconds"] < 60
    assert (slowdown["bottleneck"]["ranks"], slowdown["bottleneck"]["function"]) == ([3], "resize_images")


def test_a_live_job_without_collectives_has_a_profile_in_every_form(here, browser):
    here.script("do-1", SLOW_STEP)
    run = here.start("-N 3", "python3", here.jobs / "lockstep.py").await_text("in step")
    until(lambda: (profile := run.ask("profile")["profile"])["step_seconds"] and profile["bottlenecks"])
    assert "rankwatch_step_seconds" in here.call("status", run.directory, "--format", "prometheus").stdout
    assert run.ask("status")["bottleneck"]["function"] == "augment"
    (here.work / "finish").touch()
    profile = run.wait(0).ask("profile")["profile"]
    assert slow_jobs.first_cause(profile) == ("compute", [1], "augment")
    assert [sum(rank["shares"].values()) for rank in profile["ranks"]] == pytest.approx([1, 1, 1], abs=0.01)
    assert here.call("profile", run.directory).stdout.startswith("Steps take")

    events = json.loads(here.call("profile", run.directory, "--format", "perfetto").stdout)["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    assert sorted(tracks) == ["rank 0", "rank 1", "rank 2"]
    slices = [event for event in events if event["ph"] == "X" and event["tid"] == tracks["rank 1"]]
    assert any(event["name"].startswith("augment") for event in slices)
    # The Trace Event format asks that the slices of one thread nest.
    spans = [(event["ts"], event["ts"] + event["dur"]) for event in slices]
    assert not [(a, b) for a in spans for b in spans if a[0] < b[0] < a[1] < b[1]]

    browser.open(page_of(here, "report", run.directory), height=2400)
    keep_picture(browser, "profile")
    assert "augment" in browser.ask("[...document.querySelectorAll('.differs')].map(one => one.innerText).join()")
    assert browser.ask("document.querySelectorAll('#steps polyline, #heat rect').length") > 3


@pytest.mark.slow
def test_the_pictures_show_one_slow_rank_of_4096(here, browser):
    replay_days(here.jobs.parent, here.work / "large", 1, 20 << 10, 512, 600)
    page = page_of(here, "profile", "large")
    assert page.stat().st_size < 1e6
    browser.open(page, height=1400)
    keep_picture(browser, "profile-4096")
    assert browser.ask("document.documentElement.scrollWidth") <= 1100
    assert "mostly rank 2730" in browser.ask("document.querySelector('#flame').innerText")
    assert "rank 2730: 60%" in browser.ask("document.querySelector('#heat').textContent")
