"""An error that the job survived does not explain what happens to it later."""

import pytest

from cases import await_class, check_report, culprit

# Rank 1 of lockstep.py prints its steps on standard output, so the early error stays the end of its standard error.
JOB = """import logging, subprocess, traceback
def read_cache():
    raise KeyError('no cached index')
def early():
    try:
        read_cache()
    except KeyError:
        {early}
def late():
    {late}
print(f'step {{step}} loss {{1 / step:.4f}}')
if step == 5: early()
if step == 200: late()
"""
SURVIVED = {
    "nothing": "pass",
    "logged-traceback": "logging.exception('the cache is cold')",
    "printed-traceback": "traceback.print_exc()",
    "child-crash": "subprocess.run([sys.executable, '-c', 'import ctypes; ctypes.string_at(0)'])",
}
pytestmark = pytest.mark.parametrize("survived", SURVIVED)


def start(site, survived, late):
    site.script("do-1", JOB.format(early=SURVIVED[survived], late=late))
    return site.start("-N 2 --hang-timeout 3s", "python3", site.jobs / "lockstep.py")


def check_early_error_is_not_blamed(run):
    assert "no cached index" not in (run.verdict["log_line"] or "")
    assert culprit(run.verdict)[2] not in ("read_cache", "early", "string_at")
    check_report(run)


def test_a_later_exit_without_a_word_is_unexplained(here, survived):
    run = start(here, survived, "sys.exit(3)").wait(3)
    assert culprit(run.verdict)[:2] == ("unknown", [1])
    check_early_error_is_not_blamed(run)


def test_a_later_exit_is_explained_by_its_own_message(here, survived):
    run = start(here, survived, "sys.exit('cannot write the checkpoint: No space left on device')").wait(1)
    assert culprit(run.verdict)[:2] == ("storage", [1])
    assert "No space left on device" in run.verdict["log_line"]
    check_early_error_is_not_blamed(run)


def test_a_later_exception_is_the_verdict(here, survived):
    run = start(here, survived, "int('cat')").wait(1)
    assert culprit(run.verdict) == ("exception", [1], "late")
    check_early_error_is_not_blamed(run)


def test_a_later_hang_is_a_hang(here, survived):
    run = start(here, survived, "time.sleep(3600)")
    assert culprit(await_class(run, "hang", "exception")) == ("hang", [1], "late")
    here.call("stop", run.directory)
    assert culprit(run.wait(143).verdict) == ("hang", [1], "late")
    check_early_error_is_not_blamed(run)


def test_a_job_that_finishes_is_healthy(here, survived):
    run = start(here, survived, "Path('finish').touch()").wait(0)
    assert culprit(run.verdict) == ("none", [], None)
    check_early_error_is_not_blamed(run)
