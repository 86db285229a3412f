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
        "SLURM_JOB_NAME",
        "SLURM_CPUS_PER_TASK",
        "SLURM_GTIDS",
        "host",
        "cwd",
    ]
    show = f"{sys.executable} {lab.jobs}/show.py"
    slurm.await_end(slurm.submit("-N 2 -n 5 -c 1", f"srun {show}"))
    theirs = seen(lab, names)
    # Without the agent in the nodes' caches, and with it.
    for _ in range(2):
        output = slurm.await_end(slurm.submit("-N 2 -n 5 -c 1", f"{lab.program} run -- {show}"))
        assert "all 5 ranks exited with status 0" in output
        assert seen(lab, names) == theirs


def test_srun_before_or_after_rankwatch_starts_the_job_once(slurm):
    lab = slurm.lab
    show = f"{sys.executable} {lab.jobs}/show.py"
    lines = [f"{lab.program} srun -l", f"{lab.program} run -- srun", f"srun {lab.program} run --"]
    script = "; ".join(f"WAY={way} {line} {show}" for way, line in enumerate(lines))
    slurm.call("salloc", "-N", "2", "--ntasks-per-node=2", "sh", "-ec", script)
    assert seen(lab, ["WAY", "SLURM_PROCID", "host", "RANK", "RANKWATCH_SECRET"]) == [
        [str(way), str(rank), f"n{rank // 2 + 1}", None, None] for way in range(3) for rank in range(4)
    ]
    assert len(list(lab.work.glob("rankwatch-runs/*/manifest.json"))) == 3


def test_a_joined_jobs_verdict_is_printed_once_under_srun(slurm):
    line = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint n1 --no-python false"
    command = ["env", "RANKWATCH_SECRET=correct horse", "srun", "-N", "2", slurm.lab.program, *line.split()]
    assert slurm.call(*command, status=1).stderr.count("Verdict: ") == 1


def test_a_command_runs_unwatched_in_an_image_where_rankwatch_cannot_start(lab):
    """A stand-in for srun and pyxis runs the task on a node, which does not see rankwatch."""
    lab.script("bin/srun", '#!/bin/bash\nshift 2\nexec ssh n1 "${*@Q}"\n')
    command = ["srun", "--container-image=image", "sh", "-c", 'echo "$0"; exit 3', "two words"]
    result = lab.call(*command, status=3, env={"PATH": f"{lab.work}/bin:/usr/bin:/bin"})
    assert result.stdout == "two words\n"
    assert "cannot start in this container, so the command runs unwatched" in result.stderr


def test_run_says_where_it_differs_from_srun(here):
    env = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n[1-2]", "MASTER_PORT": "1234", "SLURM_GPUS_PER_TASK": "1"}
    script = here.script("job.sh", "#!/bin/sh\nsrun ./program\n")
    notes = here.call("run", "--dry-run", "-N", "2", "--", script, env=env).stderr
    for words in ("there are 4 ranks", "-x MASTER_PORT keeps it", "SLURM_GPUS_PER_TASK", "Lightning", "call srun"):
        assert words in notes
    assert here.call("run", "--dry-run", "-N", "8", "-x", "MASTER_PORT", "true", env=env).stderr.count("note: ") == 2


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
