"""The zoo's faults under the real torchrun and mpirun, for the output that their users are left with."""

import json
import subprocess
import sys

from cases import cases_of
from lab import system
from peers import spawn_on, tool
from runs import ROOT, TIMEOUT

# These end only when somebody gives up on them, and until then no launcher prints a word.
ENDLESS = {"ring-unmatched-recv", "rpc-trainer-sleep", "rpc-server-stuck"}
RING = json.loads((ROOT / "examples/zoo/ring-truth.json").read_text())["cases"]
FAULTS = {
    case["name"]: case
    for case in cases_of("zoo") + RING
    if case["outcome"] != "finishes" and case["name"] not in ENDLESS
}


def command_of(lab, case):
    if case["program"] == "ring":
        system("mpicc.openmpi", "-g", lab.jobs / "zoo/ring.c", "-o", lab.work / "ring")
        return [lab.work / "ring", *case["args"]]
    timeout = ["--timeout", "20"] if "train" in case["program"] else []
    return [sys.executable, lab.jobs / case["program"], *case["args"], *timeout]


def under_torchrun(lab, case):
    options = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2", "--master-addr=n1"]
    return {
        node: spawn_on(
            lab,
            node,
            [sys.executable, *options, f"--node-rank={place}", *command_of(lab, case)[1:]],
            {"GLOO_SOCKET_IFNAME": "eth0"},
            errors=subprocess.STDOUT,
        )
        for place, node in enumerate(lab.nodes)
    }


def under_mpirun(lab, case):
    variables = "RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=4 MASTER_ADDR=n1 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=eth0"
    wrapper = lab.script("rank", f'#!/bin/sh\n{variables} exec "$@"\n')
    command = [
        tool("mpirun.openmpi"),
        "-H",
        "n1:2,n2:2",
        "--bind-to",
        "none",
        "--tag-output",
        wrapper,
        *command_of(lab, case),
    ]
    return {"mpirun": spawn_on(lab, "head", command, errors=subprocess.STDOUT)}


LAUNCHERS = {"torchrun": under_torchrun, "mpirun": under_mpirun}


def provoke(lab, launcher, case, folder):
    """Leaves one file for each terminal in the folder."""
    folder.mkdir(parents=True)
    for name, process in LAUNCHERS[launcher](lab, case).items():
        try:
            output = process.communicate(timeout=TIMEOUT / 2)[0]
        except subprocess.TimeoutExpired:
            # One node's torchrun may never learn that the other's has ended.
            process.terminate()
            output = process.communicate(timeout=TIMEOUT)[0]
        (folder / f"{name}.log").write_text(output)


def grade(verdict, case):
    culprits = set(case["culprit_ranks"])
    if not verdict["ranks"]:
        return "no culprit" if verdict["class"] != "none" else "wrong"
    if not culprits <= set(verdict["ranks"]) <= culprits | set(case.get("may_also_name", [])):
        return "wrong"
    return "right" if verdict["class"] in case["class"] else "rank alone"
