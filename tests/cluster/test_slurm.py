"""Inside a real Slurm's allocation, with no sshd."""

import contextlib
import json
import os
import signal
import sys

import pytest

from lab import system
from peers import seen
from runs import until
from slurm import Slurm

# It takes its time over a checkpoint when it is told to end.
JOB = """#!/bin/sh
trap 'echo warned' USR1
trap 'sleep 1; echo saved; exit 0' TERM
touch up-$RANK
while :; do sleep 0.1; done
"""


@pytest.fixture
def slurm(lab):
    with contextlib.closing(Slurm(lab)) as slurm:
        yield slurm


def start_job(slurm, options=""):
    lab = slurm.lab
    job = slurm.submit(f"-N 2 -n 2 --exclusive {options}", f"{lab.program} run --out run -- {lab.script('job', JOB)}")
    until(lambda: len(list(lab.work.glob("up-*"))) == 2)
    return job


def verdict_of(slurm):
    return json.loads((slurm.lab.work / "run/report.json").read_text())["verdict"]


def test_one_srun_starts_the_ranks_that_srun_itself_would(slurm):
    lab = slurm.lab
    names = [
        "SLURM_PROCID",
        "SLURM_LOCALID",
        "SLURM_NODEID",
        "SLURM_NTASKS",
        "SLURM_STEP_TASKS_PER_NODE",
        "SLURM_STEP_ID",
        "host",
        "cwd",
    ]
    show = f"{sys.executable} {lab.jobs}/show.py"
    slurm.await_end(slurm.submit("-N 2 -n 5", f"srun {show}"))
    theirs = seen(lab, names)
    # Without the agent in the nodes' caches, and with it.
    for _ in range(2):
        output = slurm.await_end(slurm.submit("-N 2 -n 5", f"{lab.program} run -- {show}"))
        assert "all 5 ranks exited with status 0" in output
        assert seen(lab, names) == theirs


def test_a_hang_is_named_from_salloc(slurm):
    lab = slurm.lab
    command = [
        lab.program,
        "run",
        "--out",
        "run",
        "--hang-timeout",
        "3s",
        "--on-hang",
        "kill",
        "--",
        "python3",
        lab.jobs / "ring.py",
    ]
    slurm.call("salloc", "-N", "2", "--ntasks-per-node=2", *command, status=124)
    assert (verdict_of(slurm)["ranks"], verdict_of(slurm)["hosts"]) == ([2], ["n2"])


def test_mpi_is_wired_up_there_too(slurm):
    lab = slurm.lab
    system("mpicc.openmpi", lab.jobs / "zoo/ring.c", "-o", lab.work / "ring")
    assert (
        "step 5 sum 26"
        in slurm.call("salloc", "-N", "2", "-n", "4", lab.program, "mpirun", "./ring", "--steps", "5").stdout
    )


def test_a_time_limit_is_preempted(slurm):
    job = start_job(slurm, "-t 1")
    slurm.call("scancel", "--signal=USR1", job)
    until(lambda: (slurm.lab.work / "job.out").read_text().count("warned") == 2)
    slurm.call("scontrol", "update", f"JobId={job}", "EndTime=now+1", status=None)
    slurm.await_end(job)
    verdict = verdict_of(slurm)
    assert (verdict["class"], verdict["ranks"], verdict["summary"]) == (
        "preempted",
        [],
        "Slurm ended the job at its time limit",
    )


def test_a_preemption_is_reported_within_its_grace_and_the_ranks_get_theirs(slurm):
    job = start_job(slurm)
    urgent = slurm.call(
        "sbatch", "--parsable", "-o", "/dev/null", "-p", "high", "-N", "2", "--exclusive", "--wrap", "true"
    ).stdout.strip()
    output = slurm.await_end(job)
    assert verdict_of(slurm)["class"] == "preempted"
    assert output.count("saved") == 2
    assert "exit status 143" in output
    slurm.await_end(urgent)


def test_a_job_that_srun_started_outlives_its_coordinator(slurm):
    lab = slurm.lab
    ranks = "sh -c 'until [ -e finish ]; do sleep 0.1; done; echo down'"
    steps = f"{lab.program} run --detach --out run -- {ranks}; touch started; until [ -e killed ]; do sleep 0.1; done"
    job = slurm.submit("-N 2 -n 2", f"{steps}; {lab.program} resume run; echo status $?")
    until((lab.work / "started").exists)
    [coordinator] = lab.pids_on("n1", "rankwatch-coord")
    os.kill(coordinator, signal.SIGKILL)
    (lab.work / "killed").touch()
    until(lambda: "resuming" in (lab.work / "job.out").read_text())
    (lab.work / "finish").touch()
    output = slurm.await_end(job)
    assert "status 0\n" in output.splitlines(keepends=True)
    assert output.count("] down") == 2
