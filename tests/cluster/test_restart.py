"""Restarts, spares and --notify."""

import json
import re

import pytest

FAILS_TWICE = (
    'echo "try $TORCHELASTIC_RESTART_COUNT of $TORCHELASTIC_MAX_RESTARTS"; '
    "[ $TORCHELASTIC_RESTART_COUNT = 2 ] || exit 3"
)


def test_each_attempt_keeps_its_evidence_and_each_verdict_is_told(here):
    notify = here.script("notify", "#!/bin/sh\ncat > told-$(ls | grep -c told)\n")
    run = here.run(f"--max-restarts 5 --notify {notify}", "sh", "-c", FAILS_TWICE)
    assert run.lines == [f"[localhost:0] try {count} of 5" for count in range(3)]
    assert [attempt["class"] for attempt in run.report["attempts"]] == ["unknown", "unknown"]
    assert 0 < run.report["seconds_lost"] == run.ask("report")["seconds_lost"]
    assert here.call("logs", run.directory / "attempts/2", "--rank", "0").stdout == "try 1 of 5\n"
    told = [json.loads(path.read_text())["verdict"]["class"] for path in sorted(here.work.glob("told-*"))]
    assert told == ["unknown", "unknown", "none"]


def test_restarts_run_out(here):
    assert len(here.run("--max-restarts 1 --notify false", "sh", "-c", FAILS_TWICE, status=3).lines) == 2


def test_the_same_exception_twice_stops_the_retries(here):
    job = here.script(
        "job.py", "import os\nif os.environ['TORCHELASTIC_RESTART_COUNT'] == '0':\n    [][0]\n{}[os.getpid()]\n"
    )
    run = here.run("--max-restarts 9", "python3", job, status=1)
    assert len(run.report["attempts"]) == 2
    assert f"not restarted: it has twice raised KeyError at {job}:4" in run.errors


def test_a_hang_restarts_only_on_request(here):
    job = here.script(
        "job.py",
        "import os, threading\nif os.environ['TORCHELASTIC_RESTART_COUNT'] == '0':\n    threading.Event().wait()\n",
    )
    here.run("--max-restarts 1 --hang-timeout 2s --on-hang kill", "python3", job, status=124)
    run = here.run("--max-restarts 1 --hang-timeout 2s --on-hang restart", "python3", job)
    assert run.report["attempts"][0]["class"] == "hang"
    assert run.report["seconds_lost"] >= 2


def test_a_job_that_is_stopped_or_cannot_start_is_not_restarted(here):
    run = here.start("--max-restarts 3", "sh", "-c", "echo up; sleep 1000").await_text("up")
    run.ask("stop")
    assert run.wait(143).report["attempts"] == []
    assert here.run("--max-restarts 3", "absent", status=127).report["attempts"] == []


@pytest.mark.parametrize("lost", ["n1", pytest.param("n2", marks=pytest.mark.slow)])
def test_a_job_whose_node_is_cut_off_finishes_on_a_spare_with_the_same_weights(make_lab, lost):
    lab = make_lab(3)

    def start(options, folder):
        return lab.start(f"-H n1,n2 {options}", "python3", lab.jobs / "resumable.py", "--folder", folder)

    def weights(run):
        return re.findall(r"weights (\w+)", run.wait(0).output)

    undisturbed = start("", "first")
    expected = weights(undisturbed)
    run = start("--max-restarts 1 --spares n3 --node-timeout 5s --grace 2s", "second").await_text("saved step 20")
    lab.cut(lost)
    assert weights(run) == expected == [expected[0]] * 2
    assert re.search(r"\[n3:\d\] starting at step [2-5]0", run.output)
    assert [(attempt["class"], attempt["hosts"]) for attempt in run.report["attempts"]] == [("node-lost", [lost])]


def test_what_notify_puts_in_the_background_is_waited_for(here):
    notify = here.script("notify", "#!/bin/sh\n(sleep 1; touch told) &\n")
    here.run(f"--notify {notify}", "true")
    assert (here.work / "told").exists()
