"""Stand-ins for the front ends that the tests do not install.

Each starts its ranks as the real one does, mostly through the real torchrun, srun or ssh, and does nothing else. They
show where rankwatch puts itself in a line, and not that the real program works under it.
"""

import os

from peers import tool

STAND_INS = {
    "uv": 'shift; exec "$@"',
    "apptainer": 'shift 2; exec "$@"',
    "ft_launcher": 'exec torchrun --rdzv-backend c10d --rdzv-endpoint n1:29400 "$@"',
    "torchrun_jsc": 'exec torchrun "${@/=gpu/=2}"',
    "axolotl": 'while [ "$1" != -- ]; do shift; done; shift; exec torchrun "$@" -m train',
    "llamafactory-cli": """
exec torchrun --nnodes $NNODES --node_rank $NODE_RANK --nproc_per_node 2 \\
  --master_addr $MASTER_ADDR --master_port $MASTER_PORT train.py "$2"
""",
    "accelerate": """
shift
while [[ $1 == --* ]]; do declare "${1#--}=$2"; shift 2; done
exec torchrun --nnodes $num_machines --nproc-per-node $((num_processes / num_machines)) \\
  --rdzv-backend $rdzv_backend --rdzv-endpoint $main_process_ip:$main_process_port "$@"
""",
    # As with its Gloo controller: one ssh for each rank.
    "horovodrun": """
size=$2 hosts=$4 rank=0
shift 4
for item in ${hosts//,/ }; do
  for ((local = 0; local < ${item#*:}; local++, rank++)); do
    ssh -n ${item%:*} "cd $PWD; PATH=$PATH HOROVOD_RANK=$rank HOROVOD_SIZE=$size HOROVOD_LOCAL_RANK=$local ${*@Q}" &
  done
done
wait
""",
    # A submitted job's workers descend from daemons on the nodes, for which sshd stands in.
    "ray": """
while [ "$1" != -- ]; do shift; done
shift
for rank in 0 1 2 3; do ssh -n n$((rank / 2 + 1)) "cd $PWD; PATH=$PATH RANK=$rank ${*@Q}"; done
""",
    # The real srun, without pyxis or GPUs: their options are dropped, so the "container" is the node itself.
    "srun": """
words=()
while (($#)); do
  case $1 in
    --container-*=* | --gpus-per-task=* | --gpu-bind=*) ;;
    --container-*) shift ;;
    *) words+=("$1") ;;
  esac
  shift
done
exec REAL_SRUN "${words[@]}"
""",
}


def install_stand_ins(lab):
    """Puts them first in the lab's PATH."""
    for name, text in STAND_INS.items():
        lab.script(f"stand-ins/{name}", f"#!/bin/bash\n{text.replace('REAL_SRUN', tool('srun'))}\n")
    lab.environment["PATH"] = os.pathsep.join([str(lab.work / "stand-ins"), lab.environment["PATH"]])
