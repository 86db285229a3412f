"""Hangs and their look-alikes, without PyTorch."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from cases import stacks_were_read
from runs import ROOT, stat_of, until

KILL = "--hang-timeout 3s --on-hang kill"
SAMPLES = Path(os.environ.get("RANKWATCH_SHARED", ROOT.parent / "shared")) / "gpu-samples"


def culprit(run):
    return run.verdict["class"], run.verdict["ranks"], run.verdict["location"]["function"]


def test_in_a_ring_the_end_of_the_chain_is_blamed(lab):
    run = lab.run(f"-H n1:2,n2:2 {KILL}", "python3", lab.jobs / "ring.py", "--at-rank", "1", status=124)
    assert culprit(run) == ("hang", [1], "evict_old_entries")
    assert run.verdict["chain"].startswith("0 → recv → 3 → recv → 2 → recv → 1 → a lock")
    location = run.verdict["location"]
    assert Path(location["file"]).read_text().splitlines()[location["line"] - 1].strip() == "with cache_lock:"


def test_the_verdict_is_the_last_word_even_if_ranks_speak_as_they_are_ended(here):
    job = f"trap 'echo farewell >&2; exit' TERM; python3 {here.jobs}/ring.py & wait"
    run = here.run(f"-N 4 {KILL}", "bash", "-c", job, status=124)
    assert f"rankwatch: hang: {run.verdict['summary']}\n" in run.errors.rsplit("farewell", 1)[1]


def test_connections_over_ipv6_are_seen_as_well(lab):
    ring = (lab.jobs / "ring.py").read_text().replace('os.environ["MASTER_ADDR"]', '"::1"')
    ring = ring.replace("listener.getsockname()", "listener.getsockname()[:2]")
    ring = ring.replace("backlog=", "family=socket.AF_INET6, backlog=").replace(
        ", 0))", ", 0), family=socket.AF_INET6)"
    )
    run = lab.run(f"-H n1:4 {KILL}", "python3", lab.script("ring6.py", ring), status=124)
    assert run.verdict["chain"].startswith("1 → recv → 0 → recv → 3 → recv → 2 → a lock")


def test_a_wrapper_script_does_not_hide_the_rank(here):
    run = here.run(f"-N 4 {KILL}", "bash", "-c", f"python3 {here.jobs}/ring.py | cat; echo after", status=124)
    assert culprit(run) == ("hang", [2], "evict_old_entries")


@pytest.mark.parametrize(
    "waiting", [[], pytest.param(["--spin"], marks=pytest.mark.heavy)], ids=["napping", "spinning"]
)
class TestSharedMemory:
    def test_a_stuck_rank_is_named(self, here, waiting):
        run = here.run(
            f"-N 3 {KILL}", "python3", here.jobs / "shared_memory.py", "--stuck-rank=1", *waiting, status=124
        )
        assert culprit(run) == ("hang", [1], "load_shard")

    @pytest.mark.parametrize(
        "case", [[], pytest.param(["--busy-rank=0"], marks=pytest.mark.heavy)], ids=["in-step", "one-computes"]
    )
    def test_a_healthy_job_finishes(self, here, waiting, case):
        run = here.run(f"-N 3 {KILL}", "python3", here.jobs / "shared_memory.py", "--seconds=8", *waiting, *case)
        assert run.verdict["class"] == "none"
        assert stacks_were_read(run)


@pytest.mark.parametrize(
    "command",
    [
        ["sleep", "8"],
        ["python3", "-c", "import time\nfor step in range(80): time.sleep(0.1)"],
        [
            "python3",
            "-c",
            "import threading, time; t = threading.Thread(target=time.sleep, args=[8]); t.start(); t.join()",
        ],
    ],
    ids=["one-sleep", "many-sleeps", "joins"],
)
def test_silence_is_no_hang(here, command):
    run = here.run(f"-N 2 {KILL}", *command)
    assert run.verdict["class"] == "none"
    assert stacks_were_read(run)


def test_a_stuck_job_of_one_rank_is_a_hang(here):
    run = here.run(KILL, "python3", "-c", "import os\ndef load(): os.read(os.pipe()[0], 1)\nload()", status=124)
    assert culprit(run) == ("hang", [0], "load")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("threading.Thread(target=time.sleep, args=[3600]).start(); parse()", ("exception", [1], "parse")),
        ("threading.Thread(target=parse).start(); take()", ("hang", [1], "take")),
    ],
    ids=["that-does-not-end-the-rank", "in-a-thread-that-it-needs"],
)
def test_a_hang_after_an_exception_names_the_exception(here, fault, expected):
    helpers = "import queue, threading\ndef parse(): int('cat')\ndef take(): queue.Queue().get()\n"
    monitor = "def monitor():\n    while True: time.sleep(0.1)\nthreading.Thread(target=monitor, daemon=True).start()\n"
    here.script("do-1", helpers + monitor + fault)
    run = here.run(f"-N 2 {KILL}", "python3", here.jobs / "lockstep.py", status=124)
    assert culprit(run) == expected
    assert run.verdict["log_line"].startswith("ValueError")


@pytest.fixture
def busy_core():
    core = min(os.sched_getaffinity(0))
    with subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]) as loop:
        yield core
        loop.kill()


@pytest.mark.parametrize("kind", ["threading.Thread", "multiprocessing.get_context('fork').Process"])
def test_a_monitor_that_waits_for_a_processor_is_not_taken_for_the_one_that_fills_a_queue(here, busy_core, kind):
    job = f"""
import multiprocessing, queue, threading
def monitor():
    os.sched_setaffinity(0, [{busy_core}])
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # it does not get the core as soon as it wakes
    while True: time.sleep(0.005)
def take(): queue.Queue().get()
for _ in range(3): {kind}(target=monitor, daemon=True).start()
take()
"""
    here.script("do-1", job)
    run = here.run(f"-N 2 {KILL}", "python3", here.jobs / "lockstep.py", status=124)
    assert culprit(run) == ("hang", [1], "take")


def test_by_default_a_hang_is_reported_and_withdrawn_when_the_job_moves(lab):
    run = lab.start("-H n1,n2:2 --hang-timeout 2s", "python3", lab.jobs / "lockstep.py").await_text("in step", 3)
    lab.script("do-2", "while os.path.exists('do-2'): time.sleep(0.5)")
    run.await_text("the job runs on")
    assert until(lambda: run.verdict["ranks"]) == run.ask("report")["verdict"]["ranks"] == [2]
    (lab.work / "do-2").unlink()
    run.await_text("withdrawn")
    (lab.work / "finish").touch()
    assert run.wait(0).verdict["class"] == "none"


def test_a_stopped_rank_is_reported_long_before_the_time_out(here):
    run = here.start("-N 2 --hang-timeout 1h --on-hang kill", "python3", here.jobs / "lockstep.py")
    os.kill(run.await_text("in step", 2).pid_of(1), signal.SIGSTOP)
    run.await_text(f"kill -CONT {run.pid_of(1)}")
    assert stat_of(run.pid_of(1))[1] == "T"
    (here.work / "finish").touch()
    os.kill(run.pid_of(1), signal.SIGCONT)
    run.wait(0)


@pytest.mark.heavy
def test_a_rank_that_computes_is_ended_only_at_the_busy_time_out(here):
    here.script("do-1", "while step > 5: pass")
    run = here.run(
        "-N 2 --hang-timeout 2s --busy-timeout 6s --on-hang kill", "python3", here.jobs / "lockstep.py", status=124
    )
    assert "That counts as a hang after 6s" in run.errors
    assert "over 6s in recv for rank 1 on localhost, which is computing" in run.verdict["summary"]


def test_ranks_that_keep_calling_one_that_has_left_are_hung_at_the_busy_time_out(here):
    wrapper = here.script("wrapper", '#!/bin/sh\n[ "$RANK" = 0 ] || exec python3 "$@"\n')
    options = "-N 3 --hang-timeout 2s --busy-timeout 5s --on-hang kill"
    verdict = here.run(options, wrapper, ROOT / "examples/ring.py", status=124).verdict
    assert (verdict["class"], verdict["ranks"]) == ("hang", [1, 2])
    assert "rank 0 had exited with status 0" in " ".join(verdict["evidence"])
    assert "raise --busy-timeout" in verdict["advice"]


def hang_with_tool(lab, tool):
    lab.script("bin/nvidia-smi", f"#!/bin/sh\n{tool}\n")
    path = {"PATH": f"{lab.work}/bin:{lab.environment['PATH']}"}
    run = lab.run(f"-H n1:2,n2:2 {KILL}", "python3", lab.jobs / "ring.py", env=path, status=124)
    assert run.verdict["ranks"] == [2]
    return run


def replaying(lab, xml, table):
    files = [lab.script(name, text) for name, text in (("xml", xml), ("table", table))]
    return f'if [ "$1" = -q ]; then cat {files[0]}; else cat {files[1]}; fi'


def test_each_nodes_gpu_state_is_saved_raw_and_parsed(lab):
    xml = (ROOT / "tests/data/nvidia-smi.xml").read_text()
    run = hang_with_tool(lab, replaying(lab, xml, "the table"))
    assert [
        (node["host"], node["driver_version"], node["gpus"][0]["memory_used_mib"]) for node in run.report["nodes"]
    ] == [
        ("n1", "550.90.07", 19818),
        ("n2", "550.90.07", 19818),
    ]
    assert "n1, n2: 2 x Example GPU, 100% busy" in run.errors
    assert "GPU 1: 2 uncorrected ECC errors, hw_slowdown" in run.errors
    saved = {path.name.split(".", 2)[2]: path.read_text() for path in run.directory.glob("blobs/*node-1.*")}
    assert (saved["nvidia-smi.xml"], saved["nvidia-smi.txt"]) == (xml, "the table")
    assert json.loads(saved["gpus.json"]) == {"format_version": 1, **run.report["nodes"][1]}


@pytest.mark.skipif(not SAMPLES.exists(), reason="the samples of real nvidia-smi output are absent")
def test_real_output_is_replayed(lab):
    xml, table = ((SAMPLES / name).read_text() for name in ("smi-xml/a100-sxm4-v12.xml", "smi-table/h100-590.txt"))
    assert "A100-SXM4" in hang_with_tool(lab, replaying(lab, xml, table)).report["nodes"][0]["gpus"][0]["name"]


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ("exec sleep 1000", "nvidia-smi did not answer"),
        ("echo 'Failed to initialize NVML'; exit 18", "initialize NVML"),
    ],
)
def test_a_broken_gpu_tool_is_a_line_in_the_report(lab, tool, words):
    assert words in hang_with_tool(lab, tool).errors


@pytest.mark.heavy
def test_the_polling_of_pytorchs_store_is_no_work(here):
    # The thread polls as often as the heartbeat monitors of some thousands of ranks would.
    program = """import os, threading, time, torch.distributed as dist
dist.init_process_group("gloo")
def poll():
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    while not store.check(["exception_dump" * 200]): time.sleep(0.01)
def load(): os.read(os.pipe()[0], 1)
if dist.get_rank() == 0: load()
threading.Thread(target=poll).start()
dist.barrier()
"""
    run = here.run(f"-N 2 {KILL}", "python3", here.script("job.py", program), status=124)
    assert culprit(run) == ("hang", [0], "load")
