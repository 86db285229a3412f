"""Runs the recipes of docs/platforms.md as they are written there, but for their sizes, time-outs and paths."""

import contextlib
import json
import re
import secrets
import shlex
import shutil
import signal
import subprocess

import pytest

import slurm as slurm_module
from containers import PROGRAM_INSIDE, Containers
from peers import finish, spawn_on, tool
from runs import ROOT, TOOLS, until
from slurm import Slurm

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

PAGE = (ROOT / "docs/platforms.md").read_text()
RECIPES = dict(re.findall(r"^#+ ([^\n]+)\n\n(?:(?!^#).)*?```\w+\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))
QUICKLY = "--hang-timeout 5s --grace 2s --on-hang kill"


def prepared(lab):
    """Gives the lab `train.py`, and rankwatch in a place that all nodes share."""
    shutil.copytree(lab.program.parents[1], lab.folder / "rankwatch")
    shutil.copy(lab.jobs / "recipe_job.py", lab.work / "train.py")
    lab.environment["PATH"] = f"{lab.work}/bin:{lab.folder}/rankwatch/bin:{lab.environment['PATH']}"
    lab.environment["OMP_NUM_THREADS"] = "1"
    # A real node has one address that its name stands for.
    lab.environment["GLOO_SOCKET_IFNAME"] = "eth0"
    return lab


@pytest.fixture
def nodes(lab):
    return prepared(lab)


@pytest.fixture
def slurm(nodes):
    with contextlib.closing(Slurm(nodes)) as slurm:
        yield slurm


def recipe(lab, title, options=QUICKLY):
    text = RECIPES[title].replace("per-node=8", "per-node=2").replace(":8", ":2").replace(" --nv", "")
    return text.replace("/shared/rankwatch", f"{lab.folder}/rankwatch").replace("watch watch", f"watch watch {options}")


def verdict_in(lab):
    """That of the only run, which shows that the copies have found each other."""
    [path] = lab.work.glob("rankwatch-runs/2*/report.json")
    return json.loads(path.read_text())["verdict"]


def assert_last_rank_is_named(lab, output, rank=3):
    assert output.count("\nVerdict: ") == 1, output
    assert "ld.so" not in output
    verdict = verdict_in(lab)
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("hang", [rank], ["n2"]), output
    assert verdict["location"]["function"] == "load_shard"


def submit(slurm, text):
    job = slurm.call("sbatch", "--parsable", "-o", "job.out", slurm.lab.script("job.sbatch", text)).stdout.strip()
    return slurm.await_end(job)


def shell_on(lab, host, text, env=None):
    return spawn_on(lab, host, ["bash", "-c", text], env, errors=subprocess.STDOUT)


def output_of(*processes):
    """They must all have been ended for the hang."""
    output = "".join(finish(process, None).stdout for process in processes)
    assert [process.returncode for process in processes] == [124] * len(processes), output
    return output


def test_every_recipe_has_a_test():
    tests = "".join((ROOT / "tests/cluster" / name).read_text() for name in ("test_platforms.py", "test_kubernetes.py"))
    assert len(RECIPES) == PAGE.count("```") / 2
    assert [title for title in RECIPES if f'"{title}"' not in tests] == []


@pytest.mark.parametrize("title", ["Slurm with torchrun", "Slurm once for each rank"])
def test_slurm(slurm, title):
    assert_last_rank_is_named(slurm.lab, submit(slurm, recipe(slurm.lab, title)))


@pytest.fixture
def three_nodes(make_lab, monkeypatch):
    """A Slurm with a spare node. It starts a requeued job when the job's credential has expired, which is soon here."""
    settings = slurm_module.SETTINGS.replace("n[1-2]", "n[1-3]").replace("}/munge", "}/munge,cred_expire=10")
    settings = settings.replace("low Nodes=ALL Default=YES", "low Nodes=n[1-2]")
    monkeypatch.setattr(slurm_module, "SETTINGS", settings + "PartitionName=all Nodes=ALL Default=YES\n")
    with contextlib.closing(Slurm(prepared(make_lab(3)))) as slurm:
        until(lambda: slurm.call("sinfo", "-h", "-p", "all", "-o", "%t %D").stdout == "idle 3\n")
        shutil.copy(slurm.lab.jobs / "platforms/requeue.sbatch", slurm.lab.work)
        yield slurm


def requeueing_job(slurm, arguments):
    """Its output, and what Slurm says of it at its end."""
    line = recipe(slurm.lab, "Requeueing without the bad node").strip()
    job = slurm.call(*shlex.split(f"{line} {arguments}")).stdout.split()[-1]
    until(lambda: not slurm.call("squeue", "-h", "-j", job).stdout)
    return (slurm.lab.work / f"slurm-{job}.out").read_text(), slurm.call("scontrol", "show", "job", job).stdout


def test_a_job_is_requeued_without_the_node_whose_gpu_has_failed(three_nodes):
    output, job = requeueing_job(three_nodes, "--bad-gpu-on n2")
    assert "Requeueing after gpu-fault, without n2" in output
    assert sorted(re.findall(r"has finished on (n\d)", output)) == ["n1", "n1", "n3", "n3"], output
    assert {"JobState=COMPLETED", "Restarts=1", "ExcNodeList=n2"} <= set(job.split()), job


def test_a_job_is_not_requeued_for_an_error_of_its_own(three_nodes):
    output, job = requeueing_job(three_nodes, "--raises")
    assert {"JobState=FAILED", "Restarts=0"} <= set(job.split()), job + output
    assert re.search(r"Comment=.*rank 3 on n2 raised KeyError in load_shard", job), job + output


def test_mpirun(nodes):
    variables = "-x GLOO_SOCKET_IFNAME -x OMP_NUM_THREADS"
    text = recipe(nodes, "mpirun").replace("mpirun", f"mpirun.openmpi {variables}")
    assert_last_rank_is_named(nodes, output_of(shell_on(nodes, "head", text)))


@pytest.mark.parametrize("title", ["Around Apptainer", "Inside Apptainer"])
def test_apptainer(slurm, title):
    lab = slurm.lab
    containers = Containers(lab)
    (lab.work / "image.sif").symlink_to(containers.bare_root)
    lab.script("bin/apptainer", f'#!/bin/sh\nexec {tool("containers/bin/apptainer")} "$@"\n')
    lab.environment["APPTAINER_BIND"] = ",".join(containers.binds()[1::2])
    lab.environment["APPTAINERENV_PATH"] = lab.environment["PATH"]
    assert_last_rank_is_named(lab, submit(slurm, recipe(lab, title)))


def imitate_docker(lab):
    """It skips the options and the image, since the test's container has those mounts anyway."""
    runc = shlex.join(map(str, Containers(lab).mount_rankwatch().runc()))
    lab.script("bin/docker", f'#!/bin/bash\nshift\nwhile [[ $1 = --* ]]; do shift; done\nexec {runc} "${{@:2}}"\n')


def test_inside_runc_as_the_first_process(nodes):
    imitate_docker(nodes)
    nodes.environment["RANKWATCH_SECRET"] = secrets.token_hex(24)
    text = recipe(nodes, "runc or Docker")
    copies = [shell_on(nodes, host, text, {"NODE": str(number)}) for number, host in enumerate(nodes.nodes)]
    assert_last_rank_is_named(nodes, output_of(*copies))


def torchrun_on(number):
    return ["torchrun", "--nnodes=2", f"--node-rank={number}", "--nproc-per-node=2", "--master-addr=n1", "train.py"]


@pytest.mark.parametrize("runtime", ["runc", "apptainer", "bubblewrap"])
def test_around_a_container_with_its_own_pids_in_which_torchrun_starts_the_ranks(nodes, runtime):
    container = getattr(Containers(nodes), runtime)()
    lines = [["rankwatch", "watch", *QUICKLY.split(), "--", *container, *torchrun_on(number)] for number in (0, 1)]
    copies = [
        spawn_on(nodes, host, line, errors=subprocess.STDOUT) for host, line in zip(nodes.nodes, lines, strict=True)
    ]
    assert_last_rank_is_named(nodes, output_of(*copies))


def test_sigterm_to_runc_reaches_the_command_below_the_first_process(nodes):
    command = ["sh", "-c", "trap 'exit 7' TERM; echo up $PPID; while :; do sleep 0.1; done"]
    runc = spawn_on(nodes, "n1", [*Containers(nodes).mount_rankwatch().runc(), PROGRAM_INSIDE, "watch", "--", *command])
    assert runc.stdout.readline() == "up 1\n"
    runc.send_signal(signal.SIGTERM)
    finish(runc, 7)


def test_pyxis(slurm):
    lab = slurm.lab
    container = shlex.join(map(str, Containers(lab).mount_rankwatch().bubblewrap()))
    script = f'#!/bin/bash\nwhile [[ $1 = --container-* ]]; do shift; done\nexec {tool("srun")} {container} "$@"\n'
    lab.script("bin/srun", script)
    assert_last_rank_is_named(lab, submit(slurm, recipe(lab, "pyxis")))


# The variables of pod number {}.
OPERATORS = {
    "Kubeflow": "PET_NNODES=2 PET_NPROC_PER_NODE=2 PET_NODE_RANK={} PET_MASTER_ADDR=n1 PET_MASTER_PORT=29500",
    "JobSet": "JOB_COMPLETION_INDEX={}",
    "LeaderWorkerSet": "LWS_GROUP_SIZE=2 LWS_WORKER_INDEX={} LWS_LEADER_ADDRESS=n1",
}


@pytest.mark.parametrize("title", OPERATORS)
def test_an_operator_of_kubernetes(nodes, title):
    hosts = nodes.folder / "hosts"
    hosts.write_text(hosts.read_text().replace(" n1\n", " n1 train-node-0-0.train\n"))
    program, watch, *rest = re.findall(r"[^\s,\[\]]+", recipe(nodes, title).removeprefix("command:"))
    container = Containers(nodes).mount_rankwatch().bubblewrap("--as-pid-1")
    nodes.environment.update(RANKWATCH_SECRET=secrets.token_hex(24), KUBERNETES_SERVICE_HOST="10.77.0.253")
    pods = []
    for number, host in enumerate(nodes.nodes):
        variables = dict(pair.split("=") for pair in OPERATORS[title].format(number).split())
        words = [re.sub(r"\$\((\w+)\)", r"{\1}", word).format(**variables) for word in rest]
        line = [*container, program, watch, *QUICKLY.split(), *words]
        pods.append(spawn_on(nodes, host, line, variables, errors=subprocess.STDOUT))
    assert_last_rank_is_named(nodes, output_of(*pods))


def test_ray(nodes):
    tool("ray/bin/ray")
    nodes.environment["PATH"] = f"{TOOLS}/ray/bin:{nodes.environment['PATH']}"
    nodes.environment["RAY_USAGE_STATS_ENABLED"] = "0"
    small = "--num-cpus 1 --object-store-memory 100000000 --plasma-directory"
    copies = []
    for host, line in zip(nodes.nodes, recipe(nodes, "Ray").splitlines(), strict=True):
        # With no route out, Ray cannot work out its address.
        line = f"{line.split('#')[0]} --node-ip-address {nodes.address(host)} {small} {nodes.scratch(host)}"
        if host == "n1":
            line += f" --include-dashboard false --temp-dir {nodes.scratch(host)}"
        # All nodes use the head's path for their sockets, so each needs a folder of its own there.
        own_folder = f"{tool('bwrap')} --dev-bind / / --bind {nodes.scratch(host)} {nodes.scratch('n1')}"
        copies.append(shell_on(nodes, host, f"{own_folder} {line}"))
    until((nodes.scratch("n1") / "session_latest/sockets/raylet").exists)
    driver = spawn_on(nodes, "n1", ["python3", nodes.jobs / "ray_actors.py"], {"RAY_ADDRESS": "n1:6379"})
    output = output_of(*copies)
    driver.kill()
    finish(driver, None)
    assert_last_rank_is_named(nodes, output, rank=1)


# It starts the command through SSH on each of the hosts, with the variables of task number $task.
STARTS_TASKS = """#!/bin/bash
{skip_options}
task=0
inherited=$(env | grep -E '^(PATH|PBS_|LSB_|GLOO_|OMP_)' | sed "s/.*/'&'/" | xargs -d '\\n')
for host in {hosts}; do
  ssh "$host" "cd $PWD; env $inherited {variables} ${{*@Q}}" &
  task=$((task + 1))
done
for _ in {hosts}; do wait -n || status=$?; done
exit "${{status:-0}}"
"""
SCHEDULERS = {
    "PBS": ("pbsdsh", "shift", "n1 n2", "PBS_NODENUM=$task PBS_TASKNUM=$((task + 2))"),
    "LSF": ("blaunch", "shift 2", "n1 n2", "LSF_PM_TASKID=$((task + 1))"),
    "Flux": (
        "flux",
        "shift 3",
        "n1 n1 n2 n2",
        "FLUX_JOB_ID=f2x FLUX_JOB_NNODES=2 FLUX_JOB_SIZE=4 FLUX_TASK_RANK=$task",
    ),
}


@pytest.mark.parametrize("title", SCHEDULERS)
def test_another_scheduler(nodes, title):
    program, skip_options, hosts, variables = SCHEDULERS[title]
    nodes.script(f"bin/{program}", STARTS_TASKS.format(skip_options=skip_options, hosts=hosts, variables=variables))
    host_file = str(nodes.script("allocation", "n1\nn2\n"))
    of_job = {
        "PBS": {
            "PBS_JOBID": "7.server",
            "PBS_NODENUM": "0",
            "PBS_NODEFILE": host_file,
            "PBS_O_WORKDIR": str(nodes.work),
        },
        "LSF": {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "n1 1 n2 1", "LSB_DJOB_HOSTFILE": host_file},
    }
    assert_last_rank_is_named(nodes, output_of(shell_on(nodes, "n1", recipe(nodes, title), of_job.get(title))))
