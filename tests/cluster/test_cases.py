"""Real PyTorch jobs on two nodes, with known faults and healthy look-alikes.

A few of each kind run in CI. The rest are marked slow, and test_stored.py replays a stored run of each.
"""

import pytest

from cases import (
    await_class,
    cases_of,
    check_report,
    explained,
    marks_of,
    run_case,
    stacks_were_read,
    start_case,
    verdict_marks,
    wrong_parts,
)

pytestmark = pytest.mark.heavy

HANG_TIMEOUTS = {"zoo": "10s", "pipeline": "5s"}
IN_CI_WITH_KILL = {"zoo": ["exception", "segfault"], "pipeline": ["file-lock"]}
IN_CI_WITH_REPORT = {"zoo": [], "pipeline": ["extra-receive"]}
# Faults that their own last words explain, so that `explain` needs only the ranks' output.
DIE_WITH_A_MESSAGE = {"exception", "rpc-trainer-exception", "disk-full", "missing-module", "chained-error", "diverged"}


def each(in_ci, outcome=None):
    cases = [
        pytest.param(
            suite, case, id=f"{suite}-{case['name']}", marks=[] if case["name"] in names else [pytest.mark.slow]
        )
        for suite, names in in_ci.items()
        for case in cases_of(suite)
        if outcome in (None, case["outcome"])
    ]
    return pytest.mark.parametrize(("suite", "case"), cases)


def check_printed_report(run):
    """It is short, and `explain` reads the verdict back from a log that holds it."""
    if run.verdict["class"] == "none":
        assert "Verdict:" not in run.errors
    else:
        assert run.verdict["advice"]
        assert run.errors[run.errors.rindex("Verdict:") :].count("\n") <= 60
    told = explained(run.site, run.files[1])
    assert (told["class"], bool(told["ranks"])) == (run.verdict["class"], bool(run.verdict["ranks"])), run.errors
    assert set(told["ranks"]) <= set(run.verdict["ranks"])


def check(run, case):
    assert run.verdict["hosts"] == sorted({f"n{rank // 2 + 1}" for rank in run.verdict["ranks"]})
    assert case["class"] != ["none"] or stacks_were_read(run)
    check_printed_report(run)
    if case["name"] in DIE_WITH_A_MESSAGE:
        told = explained(run.site, run.directory / "logs")
        assert not wrong_parts(verdict_marks(told, case)), told
    check_report(run)


@each(IN_CI_WITH_KILL)
def test_a_case_gets_its_verdict_and_its_outcome(lab, suite, case):
    run = run_case(lab, case, HANG_TIMEOUTS[suite])
    assert not wrong_parts(marks_of(run, case)), run.errors
    check(run, case)


@each(IN_CI_WITH_REPORT, outcome="hangs")
def test_a_hang_keeps_its_verdict_when_the_job_runs_on_and_is_stopped(lab, suite, case):
    run = start_case(lab, case, f"--hang-timeout {HANG_TIMEOUTS[suite]}")
    assert not wrong_parts(verdict_marks(await_class(run, *case["class"]), case)), run.errors
    lab.call("stop", run.directory)
    assert not wrong_parts(verdict_marks(run.wait(143).verdict, case)), run.errors
    check(run, case)


# test_endings.py has cheaper time-outs in a collective.
@pytest.mark.slow
@pytest.mark.parametrize("fault", ["sleep", "never-joins"])
def test_a_time_out_of_the_jobs_own_is_blamed_on_the_awaited_rank(lab, fault):
    run = lab.run(
        "-H n1,n2", "python3", lab.jobs / "zoo/train.py", f"--fault={fault}", "--at-rank=1", "--timeout=20", status=1
    )
    assert (run.verdict["class"], run.verdict["ranks"]) == ("hang" if fault == "sleep" else "rendezvous", [1])
