"""`rankwatch torchrun` and `rankwatch deepspeed` beside the real ones."""

import json
import shutil
import signal
import sys

import pytest

from conftest import lacking
from peers import finish, seen, spawn_on, tool
from runs import TOOLS, until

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
        ("torchrun --nnodes 1:4 x.py", "--nnodes 1:4 cannot be honoured"),
        ("torchrun --rdzv_backend etcd x.py", "--rdzv-backend etcd cannot be honoured"),
        ("torchrun --numa-binding node x.py", "--numa-binding cannot be honoured"),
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
    "options", ["", "--include n1:2,0@n2:1", "--exclude n1:1@n3", "--num_nodes 2 --num_gpus 2 --no_local_rank"]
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
