"""MPI programs under `run`, and `rankwatch mpirun` beside the real ones."""

import ctypes.util
import json
import os
import subprocess
import sys

import pytest

from cases import build_ring, cases_of, marks_of, run_case, wrong_parts
from conftest import lacking
from lab import system
from peers import finish, seen, spawn_on, tool

COMPILERS = {"openmpi4": "mpicc.openmpi", "openmpi5": "openmpi5/bin/mpicc", "mpich": "mpicc.mpich"}
OPTIONS = "-H n1:2,n2:2 --hang-timeout 5s --on-hang kill"
# CI runs two cases under each MPI, and test_stored.py replays all five. The other pairs are marked slow.
IN_CI = {
    "openmpi4": ["ring-unmatched-recv", "ring-segfault"],
    "openmpi5": ["ring-mpi-abort", "ring-none"],
    "mpich": ["ring-unmatched-recv", "ring-mpi-abort"],
}
OPEN_MPI = [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "NODE_RANK")]
HYDRA = ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"]

under_each_mpi = pytest.mark.parametrize("ring", COMPILERS, indirect=True)


@pytest.fixture(scope="module")
def ring(request, installed):
    return build_ring(tool(COMPILERS[request.param]), installed / "jobs", f"ring-{request.param}")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("ring", "case"),
    [
        pytest.param(mpi, case, id=f"{mpi}-{case['name']}", marks=[] if case["name"] in names else [pytest.mark.slow])
        for mpi, names in IN_CI.items()
        for case in cases_of("ring")
    ],
    indirect=["ring"],
)
def test_the_rings_faults_get_their_verdicts(lab, ring, case):
    run = run_case(lab, {**case, "program": ring.name}, "5s")
    assert not wrong_parts(marks_of(run, case)), run.errors
    assert "[n1:0] step 5 sum 26" in run.lines
    assert case["name"] != "ring-mpi-abort" or run.status == 7
    assert not [
        path
        for path in os.listdir("/dev/shm")
        if json.loads((run.directory / "manifest.json").read_text())["run_id"] in path
    ]


REASONS = {
    "receive-first": "ranks 0 and 1 each wait to receive from the other",
    "send-first": "ranks 0 and 1 each wait to send to the other",
    "other-tag": "rank 0 sends tag 1, and rank 1 waits for tag 0",
    "other-communicator": "and rank 1 waits on MPI_COMM_WORLD",
    "other-root": "MPI_Bcast from 1",
    "finalize": "MPI_Finalize",
}
REASONS_IN_CI = [("openmpi4", "other-tag"), ("mpich", "receive-first")]


def build_deadlocks(lab, mpi):
    command = [tool(COMPILERS[mpi]), "-g", lab.jobs / "mpi_deadlocks.c", "-o", lab.work / "deadlocks"]
    subprocess.run(command, check=True, env={**os.environ, "OMPI_CC": "gcc"})
    return command[-1]


@pytest.mark.parametrize(
    ("mpi", "case"),
    [
        pytest.param(mpi, case, marks=[] if (mpi, case) in REASONS_IN_CI else [pytest.mark.slow])
        for mpi in COMPILERS
        for case in REASONS
    ],
)
def test_a_deadlock_is_reported_with_its_reason(lab, mpi, case):
    run = lab.run("-H n1:2 --hang-timeout 3s --on-hang kill", build_deadlocks(lab, mpi), case, status=124)
    assert REASONS[case] in run.verdict["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("mpi", COMPILERS)
def test_the_steps_of_a_program_in_c_are_told(lab, mpi):
    run = lab.run("-H n1:2 --hang-timeout 3s --on-hang kill", build_deadlocks(lab, mpi), "even")
    assert run.ask("profile")["profile"]["step_seconds"] == pytest.approx(0.05, rel=0.3)


@pytest.mark.heavy
@under_each_mpi
def test_a_program_in_a_script_is_wired_up_too(lab, ring):
    script = lab.script("job.sh", f"#!/bin/sh\n{ring} --steps 5\n")
    assert "[n1:0] step 5 sum 26" in lab.run(OPTIONS, script).lines


@pytest.mark.heavy
@under_each_mpi
def test_copies_that_are_each_alone_are_an_error(lab, ring):
    run = lab.run(f"{OPTIONS} --mpi none", ring, status=125)
    assert "each rank would be rank 0 of 1" in run.errors
    assert not run.events("rank_started")
    script = lab.script("job.sh", f"#!/bin/sh\n{ring} --steps 1\n")
    assert "each rank was rank 0 of 1" in lab.run(f"{OPTIONS} --mpi none", script, status=125).errors
    lab.run("-H n1:1 --mpi none", ring, "--steps", "1")


@pytest.mark.heavy
@under_each_mpi
def test_ranks_that_go_round_the_nodes_find_each_other(lab, ring):
    line = ["-np", "4", "-H", "n1:2,n2:2", "--map-by", "node", ring, "--steps", "5"]
    assert lab.call("mpirun", *line).stdout == "[n1:0] step 5 sum 26\n"


@pytest.mark.parametrize(
    "line",
    [
        "-np 4 -N 2 --hostfile hosts --mca plm_rsh_no_tree_spawn 1 -mca btl tcp,self "
        "--mca btl_tcp_if_exclude lo,docker0 "
        "--mca pml ^cm -bind-to none --tag-output -x LD_LIBRARY_PATH=/opt/lib -x NCCL_DEBUG SHOW",
        "--hostfile hosts SHOW one two",
        "-np 3 -H n2:2,n1:4 --wdir sub SHOW",
        "-np 7 -H n1:1,n2:1 --oversubscribe SHOW",
        "-np 4 --hostfile hosts --map-by node SHOW",
        "-H 127.0.0.1:8 -np 3 SHOW",
        "-np 4 --hostfile hosts --map-by node --rank-by slot SHOW",
        pytest.param("-np 5 --hostfile hosts --rank-by node SHOW", marks=pytest.mark.slow),
        pytest.param("--hostfile hosts --map-by ppr:1:socket SHOW", marks=pytest.mark.slow),
        "-np 1 --hostfile hosts SHOW first : -np 4 --hostfile hosts SHOW second",
    ],
)
def test_open_mpis_lines_give_the_same_ranks(lab, line):
    lab.script("hosts", "n1 slots=3\nn2 slots=3\n")
    system("install", "-d", "-m", "777", lab.work / "sub")
    words = line.replace("SHOW", f"{sys.executable} {lab.jobs}/show.py").split()
    names = [*OPEN_MPI, "host", "argv", "cwd", "OMPI_MCA_pml", "OMPI_MCA_btl", "OMP_NUM_THREADS"]
    # We pass NCCL's variables on even unasked.
    names += ["NCCL_DEBUG"] * ("NCCL_DEBUG" in words)
    finish(spawn_on(lab, "head", [tool("mpirun.openmpi"), *words], env={"NCCL_DEBUG": "WARN"}))
    theirs = seen(lab, names)
    lab.call("mpirun", *words, env={"NCCL_DEBUG": "WARN"})
    assert seen(lab, names) == theirs


@pytest.mark.parametrize(
    "line",
    [
        "-n 4 -ppn 2 -f hosts -genv A b -genv B=c=d SHOW",
        "-n 5 -f hosts SHOW",
        "-hosts n1,n2 -n 1 -env A=x SHOW : -n 2 SHOW",
    ],
)
def test_hydras_lines_give_the_same_ranks(lab, line):
    lab.script("hosts", "n1:2\nn2:1\n")
    words = line.replace("SHOW", f"{sys.executable} {lab.jobs}/show.py").split()
    names = [*HYDRA, "host", "argv", "A", "B", "ANY"]
    finish(spawn_on(lab, "head", [tool("mpiexec.hydra"), *words], env={"ANY": "thing"}))
    theirs = seen(lab, names)
    lab.call("mpirun", *words, env={"ANY": "thing"})
    assert seen(lab, names) == theirs


@pytest.mark.parametrize(
    ("variables", "line"),
    [
        ("OMPI_MCA_orte_default_hostfile=nodes OMPI_MCA_orte_set_default_slots=2", "mpirun"),
        ("", "mpirun --prtemca prte_default_hostfile nodes -N 2"),
        ("HYDRA_HOST_FILE=nodes", "mpirun -n 4"),
        ("I_MPI_HYDRA_HOST_FILE=nodes", "mpiexec -ppn 2"),
        ("PBS_NODEFILE=slots", "mpirun"),
        ("LSB_DJOB_HOSTFILE=slots", "mpirun"),
        ("PBS_NODEFILE=slots", "run"),
    ],
)
def test_a_platforms_list_of_hosts_is_read(here, variables, line):
    here.script("nodes", "n1\nn2\n")
    here.script("slots", "n1\nn1\nn2\nn2\n")
    env = dict(word.split("=") for word in variables.split())
    plan = json.loads(here.call(*line.split(), "--dry-run", "--format", "json", "true", env=env).stdout)
    assert plan["nodes"] == [{"host": "n1", "slots": 2}, {"host": "n2", "slots": 2}]


def test_ssh_gets_the_launchers_arguments_and_the_host_files_port(here):
    here.script("hosts", "n1 cpu=1\nn2 cpu=1 port=2201\n")
    env = {"OMPI_MCA_plm_rsh_args": "-q -o User=me -p 2200"}
    result = here.call("mpirun", "--dry-run", "--hostfile", "hosts", "true", env=env)
    assert "as me to n1 port 2200" in result.stdout
    assert "as me to n2 port 2201" in result.stdout
    assert "ssh's argument -q has no effect" in result.stderr


def test_the_real_mpirun_tells_its_version(here):
    assert "Open MPI" in here.call(tool("mpirun.openmpi"), "--version").stdout.replace("OpenRTE", "Open MPI")


@pytest.mark.parametrize("ring", ["openmpi4", pytest.param("openmpi5", marks=pytest.mark.slow)], indirect=True)
def test_ranks_that_would_fetch_addresses_late_get_them_at_the_start(lab, ring):
    line = "-H n1:2,n2:2 --mca pmix_base_async_modex 1 --mca pmix_base_collect_data 0"
    result = lab.call("mpirun", *line.split(), ring, "--steps", "5")
    assert result.stdout == "[n1:0] step 5 sum 26\n"
    assert "pmix_base_async_modex" in result.stderr


def test_slurms_library_finds_its_peers_through_pmi2(lab):
    if not ctypes.util.find_library("pmi2"):
        lacking("Slurm's PMI-2 library is not installed")
    run = lab.run("-H n1:2,n2:2 --mpi pmi1", sys.executable, lab.jobs / "pmi2_client.py")
    assert run.lines == [
        f"[n{rank // 2 + 1}:{rank}] port={(rank + 1) % 4} of a rank, {rank // 2 * 2}, (vector,(0,2,2))"
        for rank in range(4)
    ]


def test_standard_input_goes_to_rank_0_alone(lab):
    source = lab.script("input", "line\n" * 400000)
    with source.open() as file:
        output = lab.call("mpirun", "-H", "n1,n2", "wc", "-l", stdin=file).stdout
    assert sorted(output.splitlines()) == ["[n1:0] 400000", "[n2:1] 0"]


def test_flags_are_refused_or_noted_by_name(here):
    def errors(line, status):
        return here.call("mpirun", *line.split(), "true", status=status).stderr

    assert "--rankfile cannot be honoured" in errors("--rankfile x", 125)
    assert "`mpirun OPTIONS rankwatch watch -- PROGRAM`" in errors("--map-by ppr:1:l3cache", 125)
    assert "Open MPI would refuse" in errors("--dry-run -np 4 -N 2 -H n1,n2", 0)
    assert errors("--dry-run --output tag --display map --cpu-bind depth -d 8", 0).count("has no effect") == 4
    assert "no option --colour" in errors("--colour", 125)
    assert "3 ranks are asked for, and the hosts have 2 free slots" in errors("-np 3 -H localhost:2", 125)
    assert errors("--hang-timeout 5s -np 1 --tag-output --tag-output", 0).count("--tag-output has no effect") == 1


def test_the_result_of_nccl_tests_is_in_the_report(here):
    table = here.script(
        "table",
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
        "  1024  256  float  sum  -1  20.0  0.05  0.09  0  20.0  0.05  0.09  0\n"
        "  8388608  2097152  float  sum  -1  80.0  104.86  183.50  2  80.0  104.00  182.00  1\n"
        "# Avg bus bandwidth    : 91.42\n",
    )
    errors = here.call("mpirun", "--out", "run", "-np", "1", "cat", table).stderr
    assert "183.50 GB/s bus bandwidth at 8388608 bytes (91.42 over all sizes); 3 wrong results" in errors
    assert json.loads((here.work / "run/report.json").read_text())["nccl_tests"]["wrong"] == 3
