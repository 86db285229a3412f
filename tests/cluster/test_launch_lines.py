"""Launch lines of the kinds that training code, clusters and Kubernetes operators use, with and without rankwatch.

torchrun, Open MPI, hydra and Slurm are real. The front ends of front_ends.py are stand-ins, and so are the variables of
Kubeflow and PBS. A rank only writes down where it is.
"""

import contextlib
import json
import shutil
import sys
from typing import NamedTuple

import pytest

from front_ends import install_stand_ins
from lab import system
from peers import finish, spawn_on
from slurm import Slurm

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

HEAD = "head"
EACH = "each node, with $R as its number"
TWO_EACH = ["n1", "n1", "n2", "n2"]
ONE_EACH = ["n1", "n2"]
HERE = ["head", "head"]
RANK_VARIABLES = ["RANK", "OMPI_COMM_WORLD_RANK", "HOROVOD_RANK", "PMI_RANK", "SLURM_PROCID"]


class Line(NamedTuple):
    where: str  # HEAD, EACH, or the options of sbatch
    text: str  # rankwatch goes where "@" is
    hosts: list  # by rank
    has_original: bool = True  # whether the line can be run here without rankwatch
    says: str = ""  # a difference that rankwatch must tell of
    is_watched: bool = True


STATIC = "--nnodes 2 --nproc_per_node 2 --node_rank $R --master_addr n1 --master_port 6000"
C10D = "--nnodes 2 --nproc_per_node 2 --rdzv_id 7 --rdzv_backend c10d --rdzv_endpoint 10.77.0.1:29400"
IN_BATCH = "--nproc_per_node=2 --nnodes=2 --rdzv_id=$SLURM_JOB_ID --rdzv_backend=c10d --rdzv_endpoint=$(hostname)"
LOCAL = "--nproc_per_node=2 --rdzv_backend c10d --rdzv_endpoint=localhost:0"
# An elastic job waits this long for more nodes; the default is 30 s.
SOON = "PET_RDZV_CONF=last_call_timeout=10"
ELASTIC = f"{SOON} PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=n1:23456 PET_MAX_RESTARTS=100"
POD = "PET_MASTER_ADDR=n1 PET_MASTER_PORT=23456 PET_NNODES=2 PET_NODE_RANK=$R"
PYXIS = "--container-image=img.sqsh --container-mounts=/fs:/fs"
ONE_TASK, TWO_TASKS = "-N2 --ntasks-per-node=1", "-N2 --ntasks-per-node=2"
ITSELF = "torchrun itself starts the job"

LINES = {
    "static-with-log-files": Line(
        EACH, f"@torchrun {STATIC} --log-dir logs --tee 0:3,1:3 --redirects 3 train.py --lr 1", TWO_EACH
    ),
    "old-launch-module": Line(
        HEAD,
        "@python -m torch.distributed.launch --nproc_per_node 2 --nnodes 1 --node_rank 0 --master_addr localhost "
        "--master_port 6000 train.py",
        HERE,
    ),
    "uv-run": Line(HEAD, "@uv run python -m torch.distributed.run --standalone --nproc-per-node 2 train.py", HERE),
    "filtered-output": Line(HEAD, f"@torchrun {LOCAL} --local-ranks-filter 0 --role rank --tee 3 -m train", HERE),
    "virtual-local-rank": Line(
        HEAD, f"@torchrun {LOCAL} --virtual-local-rank --role rank --tee 3 -m train", HERE, says=ITSELF
    ),
    "torchrun-under-srun": Line("-N2 -n2", f"srun @torchrun {C10D} -m train", TWO_EACH),
    "torchrun-in-a-shell-under-srun": Line(
        ONE_TASK, f'srun bash -c "@torchrun {C10D} --max_restarts 0 train.py --config-file c.yaml"', TWO_EACH
    ),
    "static-by-endpoint": Line(
        EACH,
        "@torchrun --nnodes 2:2 --nproc-per-node 2 --rdzv_id 12348 --rdzv_backend static --rdzv_endpoint n1:29400 "
        "--node_rank $R --rdzv_conf read_timeout=420 train.py c.yaml --run_name=x",
        TWO_EACH,
    ),
    "static": Line(EACH, f"@torchrun {STATIC} train.py c.yaml", TWO_EACH),
    "elastic": Line(
        EACH,
        f"{SOON} @torchrun --nnodes 1:3 --nproc-per-node 2 --rdzv-id lf --rdzv-backend c10d --rdzv-endpoint n1:29500 "
        "--max-restarts 3 train.py c.yaml",
        TWO_EACH,
        says=ITSELF,
    ),
    "llamafactory": Line(
        EACH,
        "FORCE_TORCHRUN=1 NNODES=2 NODE_RANK=$R MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 @llamafactory-cli train c.yaml",
        TWO_EACH,
    ),
    "c10d": Line(EACH, f"@torchrun {C10D} -m train c.yaml", TWO_EACH),
    "axolotl": Line(EACH, f"@axolotl train c.yaml --launcher torchrun -- {C10D}", TWO_EACH),
    "standalone": Line(HEAD, "@torchrun --standalone --nnodes=1 --nproc_per_node=2 -m train data.files=a", HERE),
    "ray-job": Line(
        HEAD,
        "@ray job submit --address=http://127.0.0.1:8265 -- python3 -m train trainer.nnodes=2",
        TWO_EACH,
        says="rankwatch ray start --block",
        is_watched=False,
    ),
    "accelerate-under-srun": Line(
        ONE_TASK,
        "srun @accelerate launch --num_processes 4 --num_machines 2 --rdzv_backend c10d --main_process_ip 10.77.0.1 "
        "--main_process_port 29500 train.py",
        TWO_EACH,
    ),
    "unbuffered-module-under-srun": Line(
        ONE_TASK,
        f"srun --wait=60 --kill-on-bad-exit=1 bash -c '@python -u -m torch.distributed.run {C10D} "
        "--node_rank $SLURM_PROCID --max_restarts 0 --role $(hostname -s): --tee 3 train.py'",
        TWO_EACH,
    ),
    "lightning": Line(TWO_TASKS, '@srun bash -c "python train.py"', TWO_EACH),
    "labelled-srun": Line("-N2 --exclusive", f"srun -l @torchrun {IN_BATCH} train.py --max_steps=5", TWO_EACH),
    "torchrun-in-a-container": Line(
        "-N2",
        "@srun -l --container-image img.sqsh --container-mounts /fsx:/fsx "
        f"python -m torch.distributed.run {IN_BATCH} train.py",
        TWO_EACH,
    ),
    "mpirun-with-parameters": Line(
        TWO_TASKS,
        "@mpirun -n 4 -N 2 -x FI_PROVIDER=efa -x NCCL_SOCKET_IFNAME=^docker,lo,veth --mca pml ^ucx --mca btl tcp,self "
        "--mca btl_tcp_if_exclude lo,docker0 --bind-to none ./program -b 8 -e 16G",
        TWO_EACH,
    ),
    "mpi-in-a-container": Line(
        TWO_TASKS, "@srun --container-image img.sqsh --mpi=pmix --cpu-bind=none ./program -b 8", TWO_EACH
    ),
    "mpijob-with-slots": Line(
        HEAD,
        "OMPI_MCA_orte_default_hostfile=$PWD/hostfile OMPI_MCA_orte_set_default_slots=2 @mpirun --allow-run-as-root "
        "--tag-output -np 4 -N 2 --bind-to none -x PATH --mca pml ^ucx ./program -b 8",
        TWO_EACH,
    ),
    "elastic-pytorchjob": Line(
        EACH, f"{ELASTIC} PET_NNODES=1:4 @torchrun --nproc_per_node=2 --nnodes=1:4 train.py", TWO_EACH, says=ITSELF
    ),
    "elastic-by-variables": Line(
        EACH,
        f"{ELASTIC} PET_NNODES=1:2 @python -m torch.distributed.run --rdzv_backend=c10d train.py",
        ONE_EACH,
        says=ITSELF,
    ),
    "pytorchjob": Line(
        EACH,
        f"MASTER_ADDR=n1 MASTER_PORT=23456 WORLD_SIZE=4 RANK=$R {POD} PET_NPROC_PER_NODE=2 @torchrun train.py",
        TWO_EACH,
    ),
    # The real torchrun would count this machine's processors, for want of GPUs.
    "trainjob": Line(
        EACH, f"CUDA_VISIBLE_DEVICES=0,1 {POD} PET_NPROC_PER_NODE=auto @torchrun train.py", TWO_EACH, has_original=False
    ),
    "mpijob": Line(
        HEAD,
        "OMPI_MCA_orte_default_hostfile=$PWD/nodefile OMPI_MCA_orte_set_default_slots=1 @mpirun --allow-run-as-root "
        "-np 2 -bind-to none -map-by slot -x PATH -mca pml ob1 -mca btl ^openib python train.py",
        ONE_EACH,
    ),
    "mpijob-of-mpich": Line(HEAD, "HYDRA_HOST_FILE=$PWD/nodefile @mpirun.mpich -n 2 ./program", ONE_EACH),
    "mpirun-in-an-allocation": Line(TWO_TASKS, "@mpirun -np 4 -N 2 ./program -b 8 -e 8G -f 2 -g 1", TWO_EACH),
    "mpirun-with-hosts": Line(
        HEAD,
        '@mpirun -np 4 -H n1:2,n2:2 -bind-to none -map-by slot -mca plm_rsh_args "-p 22" -x PATH -mca pml ob1 '
        "python train.py",
        TWO_EACH,
    ),
    "horovodrun": Line(HEAD, "@horovodrun -np 4 -H n1:2,n2:2 python train.py", TWO_EACH),
    # test_torchrun.py sets DeepSpeed's own launcher beside ours.
    "deepspeed": Line(
        HEAD, "@deepspeed --hostfile=hostfile train.py --deepspeed_config ds.json", TWO_EACH, has_original=False
    ),
    "deepspeed-with-gpus": Line(HEAD, "@deepspeed --include localhost:0,1 train.py", HERE, has_original=False),
    "deepspeed-without-ssh": Line(
        EACH,
        "@deepspeed --hostfile=hostfile --no_ssh --node_rank=$R --master_addr=n1 --master_port=29500 train.py",
        TWO_EACH,
        has_original=False,
    ),
    "deepspeed-with-binding": Line(
        HEAD,
        "@deepspeed --num_accelerators 2 --bind_cores_to_rank train.py",
        HERE,
        has_original=False,
        says="binds no rank",
    ),
    # The mpiexec of these three is that of Cray's PALS.
    "pals-with-binding": Line(
        HEAD,
        "PBS_NODEFILE=$PWD/nodefile @mpiexec -np 4 -ppn 2 --cpu-bind depth -d 16 python3 train.py",
        TWO_EACH,
        has_original=False,
        says="binds no rank",
    ),
    "pals": Line(
        HEAD, "PBS_NODEFILE=$PWD/nodefile PBS_JOBID=1.x @mpiexec -n 2 --ppn 1 ./program", ONE_EACH, has_original=False
    ),
    "pals-with-apptainer": Line(
        HEAD,
        "@mpiexec -hostfile nodefile -n 4 -ppn 2 apptainer exec img python3 train.py",
        TWO_EACH,
        has_original=False,
    ),
    "srun-with-gpu-binding": Line(
        TWO_TASKS,
        "@srun -N2 -n4 -c1 --gpus-per-task=1 --gpu-bind=closest python3 -W ignore train.py",
        TWO_EACH,
    ),
    "srun-with-a-shell": Line(TWO_TASKS, '@srun bash -c "export RANK=\\$SLURM_PROCID; python train.py"', TWO_EACH),
    "site-wrapper-under-srun": Line(
        ONE_TASK,
        "srun @torchrun_jsc --nproc_per_node=gpu --nnodes=2 --rdzv_id=$SLURM_JOB_ID --rdzv_endpoint=n1:54123 "
        "--rdzv_backend=c10d train.py",
        TWO_EACH,
    ),
    "script-in-a-container": Line(TWO_TASKS, f"@srun -l --mpi=none --ntasks-per-node=2 {PYXIS} ./program", TWO_EACH),
    "shell-in-a-container": Line(TWO_TASKS, f"@srun --mpi=pmix {PYXIS} bash -c 'python train.py'", TWO_EACH),
    "ft-launcher": Line(
        EACH, f"{SOON} @ft_launcher --nnodes=2:3 --nproc-per-node=2 --max-restarts=3 train.py", TWO_EACH
    ),
    "one-node": Line(HEAD, "@torchrun --nproc-per-node=2 train.py", HERE),
}

# Users who know `run` write srun's lines in these ways too.
OTHER_WAYS = {
    "run-in-place-of-srun": Line(
        TWO_TASKS, '@run -- bash -c "python train.py"', TWO_EACH, has_original=False, says="Lightning"
    ),
    "run-with-a-container": Line(
        TWO_TASKS,
        "@run --container-image img.sqsh --mpi=pmix --cpu-bind=none -- ./program",
        TWO_EACH,
        has_original=False,
        says="of srun",
    ),
    "run-with-sruns-counts": Line(
        TWO_TASKS,
        "@run -N2 -n4 -c1 --gpus-per-task=1 --gpu-bind=closest -- python3 train.py",
        TWO_EACH,
        has_original=False,
        says="of srun",
    ),
    "run-before-srun": Line(
        TWO_TASKS, "@run -- srun -l --mpi=none --ntasks-per-node=2 ./program", TWO_EACH, has_original=False
    ),
    "rankwatch-inside-a-container": Line(
        "-N2", f"srun -l {PYXIS} @python -m torch.distributed.run {IN_BATCH} train.py", TWO_EACH, has_original=False
    ),
}


def prepare(lab):
    """The working directory, and a rankwatch that the nodes share."""
    shutil.copy(lab.jobs / "show.py", lab.work / "train.py")
    lab.script("program", f'#!/bin/sh\nexec {sys.executable} train.py "$@"\n')
    lab.script("hostfile", "n1 slots=2\nn2 slots=2\n")
    lab.script("nodefile", "n1\nn2\n")
    system("cp", "-al", lab.program.parents[1], lab.folder / "shared")
    lab.environment["PATH"] = f"{lab.folder}/shared/bin:{lab.environment['PATH']}"
    install_stand_ins(lab)
    lab.call("agent", "keygen")


def launch(lab, slurm, where, text):
    """Returns the output, and the variables of each rank, by rank."""
    if slurm:
        output = slurm.await_end(slurm.submit(where, f"{text}; echo status $?"))
        assert output.endswith("status 0\n"), output
    else:
        hosts = lab.nodes if where == EACH else ["head"]
        started = [spawn_on(lab, host, ["bash", "-c", text], {"R": str(number)}) for number, host in enumerate(hosts)]
        output = "".join(finish(process).stderr for process in started)
    ranks = [json.loads(file.read_text()) for file in lab.work.glob("seen/*")]
    shutil.rmtree(lab.work / "seen")
    for rank in ranks:
        rank["number"] = next(int(rank[name]) for name in RANK_VARIABLES if name in rank)
    return output, sorted(ranks, key=lambda rank: rank["number"])


@pytest.mark.parametrize("name", [*LINES, *OTHER_WAYS])
def test_a_line_gives_the_same_hosts_and_ranks(lab, name):
    line = {**LINES, **OTHER_WAYS}[name]
    prepare(lab)
    with contextlib.nullcontext() if line.where in (HEAD, EACH) else contextlib.closing(Slurm(lab)) as slurm:
        output, ours = launch(lab, slurm, line.where, line.text.replace("@", "rankwatch "))
        assert [(rank["number"], rank["host"]) for rank in ours] == list(enumerate(line.hosts)), output
        assert line.says in output
        assert {"rankwatch" in rank.get("LD_PRELOAD", "") for rank in ours} == {line.is_watched}, output
        assert not any("RANKWATCH_SECRET" in rank for rank in ours)
        if not line.has_original:
            return
        _, theirs = launch(lab, slurm, line.where, line.text.replace("@", ""))
    for our_rank, their_rank in zip(ours, theirs, strict=True):
        # Those that tell a rank its place. Under mpirun, Slurm's are those of the launcher's daemons.
        names = ["host", "argv", "cwd", "number", "RANK", "WORLD_SIZE", "LOCAL_RANK", "GROUP_RANK", "MPI_LOCALRANKID"]
        names += ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "HOROVOD_LOCAL_RANK"]
        names = [name for name in names if name in their_rank]
        if line.text.startswith("@srun"):
            names += ["RANK", "OMP_NUM_THREADS", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_JOB_NAME"]
            assert ("TORCHELASTIC_RUN_ID" in our_rank) == ("TORCHELASTIC_RUN_ID" in their_rank)
        assert {name: our_rank.get(name) for name in names} == {name: their_rank.get(name) for name in names}
