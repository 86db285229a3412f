"""Diagnosing a job that something else started."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from lab import AS_USER
from runs import stat_of, until


@pytest.fixture
def start_on(lab):
    """Starts a command on a node without rankwatch, and returns its log. What it leaves is ended afterwards."""
    started = []

    def start(node, *command, user=AS_USER, **variables):
        log = lab.work / f"log-{len(started)}"
        with log.open("w") as file:
            environment = {**lab.environment, "PYTHONUNBUFFERED": "1", "GLOO_SOCKET_IFNAME": "eth0", **variables}
            line = lab.on(node, [*user, *map(str, command)])
            started.append(subprocess.Popen(line, env=environment, cwd=lab.work, stdout=file, stderr=file))
        return log

    yield start
    for pid in lab.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for process in started:
        process.wait()


def attach(lab, pattern, hosts="n1,n2", **options):
    result = lab.call("attach", "-H", hosts, "--match", pattern, "--hang-timeout", "3s", "--format", "json", **options)
    return json.loads(result.stdout)["verdict"] if result.returncode == 0 else result.stderr


def start_lockstep(lab, start_on, variable, size="", port="29500", **options):
    """Round robin, as mpirun and srun may place ranks."""
    hide = f"import os, runpy, sys; os.environ.update(RANK=os.environ['{variable}'], WORLD_SIZE='4'); "
    command = ["python3", "-c", hide + "runpy.run_path(sys.argv.pop(), run_name='__main__')", lab.jobs / "lockstep.py"]
    variables = {"MASTER_ADDR": lab.address("n1"), "MASTER_PORT": port, **({size: "4"} if size else {})}
    logs = [
        start_on(f"n{rank % 2 + 1}", *command, **variables, **{variable: str(rank)}, **options) for rank in range(4)
    ]
    until(lambda: all("in step" in log.read_text() for log in logs))


def test_a_hung_torchrun_job_gets_its_verdict_and_is_left_as_it_was(lab, start_on):
    torchrun = f"python3 -m torch.distributed.run --nnodes 2 --nproc_per_node 2 --master_addr {lab.address('n1')}"
    job = [lab.jobs / "zoo/train.py", "--fault", "deadlock", "--at-rank", "3", "--at-step", "5"]
    logs = [start_on(node, *torchrun.split(), "--node_rank", index, *job) for index, node in enumerate(lab.nodes)]
    until(lambda: "step 5" in logs[0].read_text())
    before = set(lab.processes())
    verdict = attach(lab, r"train\.py")
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("hang", [3], ["n2"])
    assert verdict["location"]["function"] == "deadlock_two_threads"
    assert {stat_of(pid)[1] for pid in before} <= {"R", "S"}
    until(lambda: set(lab.processes()) == before)


@pytest.mark.parametrize(
    ("variable", "size"),
    [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS"), ("PMI_RANK", "PMI_SIZE")],
)
def test_ranks_are_found_by_each_launchers_variables(lab, start_on, variable, size):
    start_lockstep(lab, start_on, variable, size)
    lab.script("do-1", "time.sleep(3600)")
    verdict = attach(lab, "lockstep")
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("hang", [1], ["n2"])


def test_a_healthy_job_is_healthy_and_missing_ranks_are_named(lab, start_on):
    start_lockstep(lab, start_on, "RANK", "WORLD_SIZE")
    verdict = attach(lab, "lockstep", "n1")
    assert (verdict["class"], verdict["evidence"]) == ("none", ["not running on these hosts: ranks 1,3"])
    assert "no process that matches 'absent' is a rank" in attach(lab, "absent", status=2)
    assert "not a regular expression" in attach(lab, "(", status=2)


def test_it_says_what_it_may_not_read_and_when_two_jobs_match(lab, start_on):
    start_lockstep(lab, start_on, "RANK", user=[])
    assert "may not be read" in attach(lab, "lockstep", status=2)
    for port in ("29501", "29502"):
        start_lockstep(lab, start_on, "RANK", port=port)
    assert "more than one job" in attach(lab, "lockstep", status=2)
