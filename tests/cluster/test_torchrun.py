"""`rankwatch torchrun` and `rankwatch deepspeed` beside the real ones."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from conftest import lacking
from lab import AS_USER
from peers import finish, seen, spawn_on, tool
from runs import TIMEOUT, TOOLS, until
from slurm import Slurm

TORCH = [
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "ROLE_NAME",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
]
TORCH += [
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_MAX_RESTARTS",
    "OMP_NUM_THREADS",
    "host",
    "argv",
    "cwd",
    "PMI_RANK",
    "RANKWATCH_SECRET",
]
SECRET = {"RANKWATCH_SECRET": "correct horse"}


def on_each_node(lab, command, line, env=None):
    return [
        spawn_on(lab, node, [*command, *line.format(number).split()], env=env) for number, node in enumerate(lab.nodes)
    ]


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("run", "--standalone --nproc_per_node=3 --max-restarts 2 --role trainer JOBS/show.py --nproc 9 -x"),
        ("run", "--nproc-per 2 -m show ${local_rank}"),
        ("launch", "--nproc_per_node 2 JOBS/show.py a"),
        ("launch", "--use_env --nproc-per-node 2 JOBS/show.py a"),
    ],
)
def test_one_node_sees_the_same(lab, module, line):
    words = [sys.executable, "-m", f"torch.distributed.{module}", *line.replace("JOBS", str(lab.jobs)).split()]
    variables = {"PYTHONPATH": str(lab.jobs)}
    finish(spawn_on(lab, "head", words, env=variables))
    theirs = seen(lab, TORCH)
    lab.call(*words, env=variables)
    assert seen(lab, TORCH) == theirs


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("--nnodes 2 --node_rank {} --master_addr n1 --master_port 29511", ["MASTER_ADDR", "MASTER_PORT"]),
        ("--nnodes=2 --rdzv-backend c10d --rdzv-endpoint n1:29411 --rdzv-id job7", ["TORCHELASTIC_RUN_ID"]),
    ],
)
def test_a_command_on_each_node_sees_the_same_and_so_does_one_with_hosts(lab, line, more):
    line += f" --nproc-per-node 2 {lab.jobs}/show.py"
    for process in on_each_node(lab, [tool("torchrun")], line):
        finish(process)
    theirs = seen(lab, TORCH + more)
    lab.call("torchrun", "-H", "n1,n2", *line.format(0).split())
    assert seen(lab, TORCH + more) == theirs
    for daemon in lab.daemons.values():
        daemon.kill()
    for process in on_each_node(lab, [lab.program, "torchrun"], line, SECRET):
        finish(process)
    assert seen(lab, TORCH + more) == theirs


def test_joined_nodes_get_one_verdict_and_their_own_output(lab):
    finish(spawn_on(lab, "head", [lab.program, "agent", "keygen"]))
    line = "--out run --hang-timeout 5s --on-hang kill --nnodes 2 --node-rank {} --master-addr n1 "
    line += f"--nproc-per-node 2 {lab.jobs}/zoo/train.py"
    line += " --fault sleep --at-rank 3 --at-step 20"
    first, second = (finish(process, 124) for process in on_each_node(lab, [lab.program, "torchrun"], line))
    assert all("for rank 3 on n2, which is blocked in sleep_forever" in one.stderr for one in (first, second))
    assert "[n1:0] " in first.stdout
    assert "[n1:" not in second.stdout
    assert json.loads((lab.work / "run/report.json").read_text())["verdict"]["ranks"] == [3]


def test_joined_nodes_take_kubeflows_variables_and_restart_together(lab):
    script = lab.script(
        "job", '#!/bin/sh\necho "try $TORCHELASTIC_RESTART_COUNT $OWN"\n[ "$RANK$TORCHELASTIC_RESTART_COUNT" != 10 ]\n'
    )
    common = {"PET_NNODES": "2", "PET_MASTER_ADDR": "n1", "PET_MAX_RESTARTS": "1", "PET_NO_PYTHON": "1", **SECRET}
    processes = [
        spawn_on(
            lab, node, [lab.program, "torchrun", script], env={**common, "PET_NODE_RANK": str(number), "OWN": node}
        )
        for number, node in enumerate(lab.nodes)
    ]
    assert [finish(process).stdout for process in processes][1] == "[n2:1] try 0 n2\n[n2:1] try 1 n2\n"


@pytest.mark.parametrize("victim", [0, 1])
def test_killing_either_command_ends_the_job_on_both(lab, victim):
    lab.script("job", "#!/bin/sh\ntouch up-$RANK\nexec sleep 1000\n")
    processes = on_each_node(
        lab, [lab.program, "torchrun"], "--nnodes 2 --node-rank {} --master-addr n1 --no-python ./job", SECRET
    )
    until(lambda: len(list(lab.work.glob("up-*"))) == 2)
    processes[victim].send_signal(signal.SIGKILL)
    assert finish(processes[1 - victim], None).returncode == (137, 125)[victim]
    processes[victim].wait()


def test_the_others_name_the_first_node_when_it_dies(lab):
    lab.script("job", "#!/bin/sh\ntouch up-$RANK\nexec sleep 1000\n")
    line = "--node-timeout 2s --nnodes 2 --node-rank {} --master-addr n1 --no-python ./job"
    first, second = on_each_node(lab, [lab.program, "torchrun"], line, SECRET)
    until(lambda: len(list(lab.work.glob("up-*"))) == 2)
    pids = lab.pids_on("n1")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    errors = finish(second, 125).stderr
    assert "Verdict: node-lost" in errors
    assert "n1 is lost" in errors
    first.wait()


def test_a_pod_of_a_joined_run_that_is_evicted_is_named(lab):
    lab.script("job", "#!/bin/sh\ntouch up-$RANK\nexec sleep 1000\n")
    line = "--nnodes 2 --node-rank {} --master-addr n1 --no-python ./job"
    first, second = on_each_node(lab, [lab.program, "torchrun"], line, {**SECRET, "KUBERNETES_SERVICE_HOST": "n1"})
    until(lambda: len(list(lab.work.glob("up-*"))) == 2)
    os.kill(lab.pids_on("n2", "rankwatch")[0], signal.SIGTERM)
    assert "Verdict: preempted (likely)\nKubernetes ended the job on n2" in finish(first, 143).stderr
    finish(second, 143)


@pytest.mark.slow
def test_a_first_node_that_is_cut_off_is_not_certain_that_the_other_is_lost(lab):
    lab.script("job", "#!/bin/sh\ntouch up-$RANK\nexec sleep 1000\n")
    line = "--node-timeout 2s --nnodes 2 --node-rank {} --master-addr n1 --no-python ./job"
    processes = on_each_node(lab, [lab.program, "torchrun"], line, SECRET)
    until(lambda: len(list(lab.work.glob("up-*"))) == 2)
    lab.cut("n1")
    for process in processes:
        errors = finish(process, 125).stderr
        assert "Verdict: node-lost (likely)" in errors and "@@" not in errors


@pytest.mark.slow
def test_scancel_of_a_joined_run_is_told_as_slurms_doing(lab):
    lab.script("job", "#!/bin/sh\ntouch up-$RANK\nexec sleep 1000\n")
    line = "--out run --nnodes 2 --node-rank $SLURM_PROCID --master-addr n1 --no-python ./job"
    with contextlib.closing(Slurm(lab)) as slurm:
        job = slurm.submit("-N2", f"RANKWATCH_SECRET={'s' * 20} srun sh -c '{lab.program} torchrun {line}'")
        until(lambda: len(list(lab.work.glob("up-*"))) == 2)
        slurm.call("scancel", job)
        slurm.await_end(job)
    assert json.loads((lab.work / "run/report.json").read_text())["verdict"]["class"] == "preempted"


def test_as_a_containers_first_process_it_ends_on_sigterm_while_it_waits(lab):
    line = [lab.program, "torchrun", "--nnodes=2", "--master-addr=n1", "--no-python", "true"]
    command = lab.on("n1", ["unshare", "--pid", "--fork", *AS_USER, *line], sees_program=True)
    with subprocess.Popen(command, env={**lab.environment, **SECRET}, stderr=subprocess.PIPE, text=True) as process:
        assert "waiting for 1 more node" in process.stderr.readline()
        [pid] = lab.pids_on("n1", "rankwatch")
        os.kill(pid, signal.SIGTERM)
        assert process.wait(TIMEOUT) == 143


def test_a_read_only_working_directory_does_not_end_a_joined_job(lab):
    lab.work.chmod(0o555)
    line = "--nnodes 2 --node-rank {} --master-addr n1 --no-python true"
    processes = on_each_node(lab, [lab.program, "torchrun"], line, {**SECRET, "TMPDIR": str(lab.scratch("n1"))})
    first, _ = map(finish, processes)
    assert "warning: cannot write to rankwatch-runs/" in first.stderr
    assert len(list(lab.scratch("n1").glob("rankwatch-run-*/report.json"))) == 1


def test_the_plan_of_a_joined_job_has_every_node(here):
    line = "torchrun --dry-run --format json --nnodes 3 --nproc-per-node 2 --master-addr n1 x.py"
    assert json.loads(here.call(*line.split()).stdout)["nodes"] == [
        {"host": host, "slots": 2} for host in ("n1", "(node 1)", "(node 2)")
    ]


@pytest.mark.parametrize(
    "flag", ["--nnodes 1:4", "--rdzv_backend etcd", "--virtual-local-rank", "--nproc_per_node=xpu"]
)
def test_torchrun_itself_starts_what_rankwatch_cannot(here, flag):
    result = here.call("torchrun", "--dry-run", *flag.split(), "--out", "run", "x.py", env={"PET_ROLE": "a"})
    assert result.stdout == f"{here.program} watch --out run -- torchrun {flag} x.py\n"
    assert "cannot be honoured" in result.stderr


def test_standalone_overrides_the_rendezvous_and_rank_0_gets_the_input(here):
    line = "torchrun --standalone --rdzv-backend etcd --log-line-prefix-template x --nproc-per-node 2 --no-python wc -l"
    with here.script("input", "one\ntwo\n").open("rb", buffering=0) as file:
        assert sorted(here.call(*line.split(), stdin=file).stdout.split()) == [
            "0",
            "2",
            "[localhost:0]",
            "[localhost:1]",
        ]
        assert file.tell() == 0


@pytest.mark.parametrize(
    "options", ["-r3 --tee 1:1", pytest.param("--tee 3 --local-ranks-filter 1", marks=pytest.mark.slow)]
)
def test_the_same_output_is_shown_and_written_to_the_log_folder(lab, options):
    lab.script("job", "#!/bin/sh\necho said-out-$RANK\necho said-err-$RANK >&2\n")

    def outcome(*launcher):
        line = f"--standalone --nproc-per-node 2 --log-dir logs {options} --no-python ./job"
        result = finish(spawn_on(lab, "head", [*launcher, *line.split()]))
        files = {path.parts[-3:]: path.read_text() for path in lab.work.glob("logs/*/attempt_0/*/*.log")}
        shutil.rmtree(lab.work / "logs")
        return re.findall(r"said-\S+", result.stdout), re.findall(r"said-\S+", result.stderr), files

    theirs = outcome(tool("torchrun"))
    assert theirs[0] == ["said-out-1"]
    assert outcome(lab.program, "torchrun") == theirs


def test_deepspeed_sorts_gpus_and_runs_here_without_its_host_file(here):
    line = "deepspeed --hostfile absent --include localhost:3,1 --no_python --no_local_rank printenv"
    result = here.call(*line.split(), "CUDA_VISIBLE_DEVICES")
    assert sorted(result.stdout.splitlines()) == ["[localhost:0] 1,3", "[localhost:1] 1,3"]
    assert "there is no host file absent" in result.stderr


def test_deepspeeds_nodes_join_without_ssh_or_start_through_slurm(lab):
    lab.script("hosts", "n1 slots=1\nn2 slots=3\n")
    line = f"--hostfile hosts --exclude n2:1 --no_ssh --node_rank {{}} --master_addr n1 {lab.jobs}/show.py"
    for process in on_each_node(lab, [lab.program, "deepspeed"], line, SECRET):
        finish(process)
    assert seen(lab, ["RANK", "host", "CUDA_VISIBLE_DEVICES"]) == [
        ["0", "n1", "0"],
        ["1", "n2", "0,2"],
        ["2", "n2", "0,2"],
    ]
    plan = lab.call("deepspeed", "--dry-run", "--hostfile", "hosts", "--launcher", "slurm", "x.py").stdout
    assert "n2: 3 ranks, via srun" in plan


def test_a_node_without_the_key_is_turned_away(lab):
    def start(number, env):
        line = f"torchrun --nnodes 2 --node-rank {number} --master-addr n1 --no-python true"
        return spawn_on(lab, lab.nodes[number], [lab.program, *line.split()], env=env)

    assert "`rankwatch agent keygen`" in finish(start(0, {}), 125).stderr
    leader = start(0, SECRET)
    assert "did not accept our key" in finish(start(1, {"RANKWATCH_SECRET": "other"}), 125).stderr
    finish(start(1, SECRET))
    assert "turned 10.77.0.2 away" in finish(leader).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("torchrun -H n1,n2 --nnodes 1:4 x.py", "--nnodes 1:4 cannot be honoured"),
        ("torchrun -H n1 --numa-binding node x.py", "`rankwatch watch -- torchrun ...`"),
        ("torchrun --colour x.py", "`rankwatch watch -- torchrun ...`"),
        ("torchrun --tee 0:4 x.py", "--tee: '0:4' is neither"),
        ("torchrun --nproc-per-node gpu --no-python true", "finds no GPU"),
        ("deepspeed --no_ssh x.py", "--no_ssh needs --node_rank"),
        ("torchrun -H n1 --nnodes 2 x.py", "more than the 1 host"),
        ("torchrun --nproc-per-node 2", "the script is missing"),
        ("deepspeed --autotuning run x.py", "--autotuning cannot be honoured"),
        ("deepspeed --include n9 x.py", "n9 is not in the host file"),
        ("deepspeed --include localhost:0 --num_gpus 1 x.py", "exclude one another"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(here, line, words):
    assert words in here.call(*line.split(), status=125).stderr


@pytest.mark.parametrize(
    "options", ["", "--include n1:0,2@n2:1", "--exclude n1:1@n3", "--num_nodes 2 --num_gpus 2 --no_local_rank"]
)
def test_deepspeeds_ranks_see_the_same(make_lab, options):
    package = TOOLS / "deepspeed/lib/python3.12/site-packages/deepspeed"
    if not package.exists():
        lacking("DeepSpeed is not installed")
    tool("pdsh")
    lab = make_lab(3)
    (lab.work / "deepspeed").mkdir()
    shutil.copy(lab.jobs / "real_deepspeed.py", lab.work / "deepspeed/__init__.py")
    lab.script("hosts", "n1 slots=3\nn2 slots=3\nn3 slots=3\n")
    (lab.home / ".deepspeed_env").write_text(f"A=home\nB=home\nDEEPSPEED_PACKAGE={package}\n")
    lab.script(".deepspeed_env", "B=here\n")
    words = f"--hostfile hosts --master_port 29533 {options} {lab.jobs}/show.py --deepspeed ds.json".split()
    names = [
        "RANK",
        "WORLD_SIZE",
        "LOCAL_SIZE",
        "CROSS_RANK",
        "CROSS_SIZE",
        "CUDA_VISIBLE_DEVICES",
        "MASTER_ADDR",
        "MASTER_PORT",
    ]
    names += [
        "A",
        "B",
        "NCCL_DEBUG",
        "PYTHONPATH",
        "OMP_NUM_THREADS",
        "TORCHELASTIC_RUN_ID",
        "host",
        "cwd",
        "LOCAL_RANK",
        "argv",
    ]
    variables = {"DEEPSPEED_PACKAGE": str(package), "NCCL_DEBUG": "WARN"}
    finish(spawn_on(lab, "head", [sys.executable, "-m", "deepspeed.launcher.runner", *words], env=variables))
    theirs = seen(lab, names)
    lab.call("deepspeed", *words, env=variables)
    # DeepSpeed 0.14 takes the global rank modulo the node's count for the local one, which is wrong on unequal nodes.
    end = -2 if "--exclude" in options else None
    assert [rank[:end] for rank in seen(lab, names)] == [rank[:end] for rank in theirs]
