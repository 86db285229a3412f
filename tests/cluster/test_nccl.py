"""The real libnccl across two nodes, on a CUDA runtime without a GPU."""

import subprocess

import pytest

from gpus import Gpus
from runs import until

VERSIONS = ["installed", "2.26", "2.27", "2.29"]
# The class, the exit status, and words of the summary.
FAULTS = {
    "lag": ("hang", 124, "in AllReduce for rank 2 on n2, which is blocked in"),
    "wrong-op": ("collective-mismatch", 124, "called AllGather as collective #7"),
    "wrong-size": ("collective-mismatch", 124, "AllReduce of Float32 [32768] as collective #7"),
    "stop": ("hang", 124, "stopped by a signal"),
    "die": ("killed", 137, "SIGKILL"),
    "leave": ("early-exit", None, "exited with status 0"),
}


@pytest.fixture
def gpus(lab):
    gpus = Gpus(lab)
    gpus.use_nccl("installed")
    return gpus


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_its_class_and_rank(gpus, version, fault):
    kind, status, words = FAULTS[fault]
    gpus.use_nccl(version)
    run = gpus.start(f"--fault {fault} --at-rank 2").wait(status)
    assert (run.verdict["class"], run.verdict["ranks"]) == (kind, [2]), run.errors
    assert words in run.verdict["summary"]
    assert run.ask("report") == run.report
    if fault == "lag":
        assert "load_next_batch" in run.verdict["location"]["function"]
        assert run.verdict["chain"].startswith("0-1,3 → AllReduce #7 → 2")
    ras = {
        "lag": "rank 2 behind",
        "wrong-op": "rank 2 in another",
        "wrong-size": "all counts",
        "stop": "no answer from rank 2",
    }
    assert fault not in ras or f"NCCL's RAS finds {ras[fault]}" in " ".join(run.verdict["evidence"])


@pytest.mark.parametrize("version", VERSIONS)
def test_a_healthy_job_moves_by_its_calls_alone(gpus, version):
    gpus.use_nccl(version)
    run = gpus.start("--steps 60 --pause-ms 100", "-x NCCL_DEBUG=INFO").wait(0)
    assert run.verdict["class"] == "none"
    assert "Verdict" not in run.errors
    assert "NET/Socket" in run.report["nodes"][0]["nccl_transports"]
    assert [gpu["ranks"] for node in run.report["nodes"] for gpu in node["gpus"]] == [[0], [1], [2], [3]]
    assert {one["event"]["communicators"][0]["launched"] for one in run.events("last_calls")} == {61}
    assert not run.events("ras_answer")


def test_replays_of_a_graph_are_no_hang(gpus):
    run = gpus.start("--graph --steps 400 --pause-ms 0").wait(0)
    assert {one["event"]["communicators"][0]["launched"] for one in run.events("last_calls")} == {2}
    assert "Verdict" not in run.errors


def test_a_call_that_all_launched_and_that_never_ends_blames_no_rank(gpus):
    (gpus.folder / "kernels-hang").touch()
    run = gpus.start().wait(124)
    assert (run.verdict["class"], run.verdict["ranks"]) == ("hang", [])
    assert "all 4 ranks have launched the same calls, up to AllReduce #5" in run.verdict["summary"]
    assert "rankwatch check" in run.verdict["advice"]


def start_and_await_health(gpus, options=""):
    (gpus.folder / "kernels-hang").touch()
    run = gpus.start("", f"--hang-timeout 6s {options}")
    until(lambda: len({one["node"] for one in run.events("health")}) == 2)
    # A job that moves on after a fault has survived it, so the fault must come after the last call.
    until(lambda: all((rank["nccl_calls"] or 0) >= 5 for rank in run.ask("status")["ranks"]))
    return run


def test_an_xid_explains_that_call(gpus):
    run = start_and_await_health(gpus)
    gpus.script("n2", "xid 1 79")
    run.wait(124)
    assert (run.verdict["class"], run.verdict["ranks"], run.verdict["hosts"]) == ("gpu-fault", [3], ["n2"])
    assert "GPU 1 (0000:11:00) on n2 reported Xid 79 (the GPU has fallen off the bus)" in run.verdict["summary"]


def test_a_port_that_went_down_explains_that_call(gpus):
    port = gpus.rdma_port("n2")
    run = start_and_await_health(gpus, "-x NCCL_DEBUG=INFO")
    run.await_text("NCCL uses TCP sockets on n2, though its RDMA port mlx5_0:1 is up")
    (port / "counters/link_downed").write_text("4\n")
    run.wait(124)
    assert (run.verdict["class"], run.verdict["hosts"]) == ("network", ["n2"])
    assert "mlx5_0:1 on n2: link_downed +1" in run.verdict["summary"]


def test_the_users_own_profiler_is_kept_and_ras_then_names_the_rank(gpus):
    run = gpus.start("--fault wrong-op --at-rank 2", "-x NCCL_PROFILER_PLUGIN=none --busy-timeout 6s").wait(124)
    assert not any("nccl_calls" in rank for one in run.events("sample") for rank in one["event"]["ranks"])
    assert (run.verdict["class"], run.verdict["ranks"]) == ("collective-mismatch", [2])
    assert "RAS" in run.verdict["summary"]


@pytest.mark.parametrize(("version", "interface"), [("2.27", 4), ("2.29", 4), ("2.29", 5)])
def test_the_users_own_profiler_gets_its_events_beside_ours(gpus, version, interface):
    library = gpus.folder / "libmine.so"
    source = gpus.lab.jobs / "other_profiler.c"
    subprocess.run(["gcc", "-shared", "-fPIC", f"-DVERSION={interface}", "-o", library, source], check=True)
    gpus.use_nccl(version)
    run = gpus.start("--steps 9 --pause-ms 0", f"-x NCCL_PROFILER_PLUGIN={library}").wait(0)
    # NCCL 2.29 gives no event of a collective for the job's one broadcast.
    events = 9 if version == "2.29" else 10
    assert run.output.count(f"profiler: {events} started, {events} stopped, 0 foreign") == 4
    assert {one["event"]["communicators"][0]["launched"] for one in run.events("last_calls")} == {10}


def test_a_profiler_that_is_not_found_is_warned_of(gpus):
    run = gpus.start("--steps 20 --pause-ms 100", "-x NCCL_PROFILER_PLUGIN=mine").wait(0)
    assert "the NCCL profiler mine was not found" in run.errors
