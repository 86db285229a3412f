"""Ranks that a launcher starts below the command of `run` or `watch`."""

import json
import os
import signal

import pytest

from cases import EXTRA_OPTIONS, cases_of, check_report, culprit, verdict_marks, wrong_parts
from copies import RAISES, SLEEPS, Copy, finish, launcher, tell
from peers import finish as finish_process
from peers import spawn_on
from runs import until

KILL = "--hang-timeout 3s --on-hang kill --grace 1s"
TORCHRUN = ["python3", "-m", "torch.distributed.run"]


def run_below_script(lab, options="", script="{launch} $((2 * RANK)) $((2 * RANK + 1))"):
    run = lab.start(f"-H n1,n2 {options}", "bash", "-c", script.format(launch=launcher(lab)))
    until(lambda: Copy.found_ranks(run) == {0, 1, 2, 3})
    return run


def test_under_run_the_verdict_has_the_jobs_numbers_and_the_logs_have_the_commands(lab):
    run = run_below_script(lab, KILL).await_text("in step", 4)
    assert "lockstep.py" in lab.call("stacks", run.directory, "--rank", "3").stdout
    tell(lab, 3, SLEEPS)
    assert (*culprit(run.wait(124).verdict), run.verdict["hosts"]) == ("hang", [3], "load_shard", ["n2"])
    assert run.lines == ["[n1:0] in step"] * 2 + ["[n2:1] in step"] * 2
    assert lab.call("logs", run.directory, "--rank", "1").stdout.startswith("in step\n" * 2)
    check_report(run)


@pytest.mark.parametrize(
    ("code", "ending", "status", "expected"),
    [
        (RAISES, " 2>&1 | cat", 0, ("exception", [2], "look_up_label")),
        (RAISES, " > log-$RANK 2>&1", 1, ("exception", [2], "look_up_label")),
        ("def read_null():\n    __import__('ctypes').string_at(0)\nread_null()", "", None, ("crash", [2], "read_null")),
        ("os.kill(os.getpid(), 9)", "", None, ("killed", [2], None)),
    ],
    ids=["hidden-status", "output-in-a-file", "crash", "killed"],
)
def test_a_ranks_failure_is_named_whatever_its_script_makes_of_it(lab, code, ending, status, expected):
    run = run_below_script(lab, script="{launch} $((2 * RANK)) $((2 * RANK + 1))" + ending)
    tell(lab, 2, code)
    assert culprit(run.wait(status).verdict) == expected, run.errors
    check_report(run)


def test_ranks_that_their_launcher_ends_when_all_is_well_have_not_failed(here):
    script = (
        "for r in 0 1 2; do RANK=$r WORLD_SIZE=3 sleep 1000 & done; "
        "until [ -e finish ]; do sleep 0.05; done; kill -9 $(jobs -p); wait"
    )
    copy = Copy(here, "", "bash", "-c", script)
    until(lambda: copy.found_ranks() == {0, 1, 2})
    finish(here)
    assert copy.wait(0).verdict["class"] == "none" and "Verdict:" not in copy.errors


def test_a_failure_of_the_script_itself_after_its_ranks_have_finished_is_the_verdict(here):
    upload = here.script("upload.py", "def upload():\n    raise PermissionError('no token')\nupload()")
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(20000 + os.getpid() % 9000)}
    copy = Copy(here, "", "sh", "-c", f"{launcher(here)} 0 1 2 3 && python3 {upload}", env=env)
    until(lambda: copy.found_ranks() == {0, 1, 2, 3})
    finish(here)
    assert copy.wait(1).verdict["location"]["function"] == "upload"
    check_report(copy)


def test_a_number_that_is_set_after_the_start_counts_and_the_ranks_own_children_do_not(lab):
    worker = lab.script(
        "worker.py",
        "import os, runpy, subprocess, sys\nos.environ.update(RANK=sys.argv.pop(), WORLD_SIZE='4')\n"
        f"helper = subprocess.Popen(['cat'], stdin=subprocess.PIPE)\nrunpy.run_path('{lab.jobs}/lockstep.py')\n",
    )
    script = f"for r in 3 2 1 0; do python3 {worker} $r & done; wait"
    copy = Copy(lab, KILL, "sh", "-c", script, env={"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"})
    until(lambda: copy.found_ranks() == {0, 1, 2, 3})
    tell(lab, 1, SLEEPS)
    assert culprit(copy.wait(124).verdict) == ("hang", [1], "load_shard")
    assert len(copy.events("ranks_found")) == 1


POOL = """import os, subprocess, sys, time
take_task = "def take_task():\\n    input()\\ntake_task()"
workers = [
    subprocess.Popen([sys.executable, "-c", take_task], stdin=-1, env={**os.environ, "RANK": rank, "WORLD_SIZE": "2"})
    for rank in "01"
]
while time.process_time() < 4:
    MEANWHILE
for worker in workers:
    worker.communicate(b"task")
"""


@pytest.mark.heavy
@pytest.mark.parametrize(("meanwhile", "status"), [("pass", 0), ("time.sleep(1000)", 124)], ids=["computes", "sleeps"])
def test_workers_that_wait_for_their_driver_are_hung_only_if_it_stands_still_too(here, meanwhile, status):
    pool = here.script("pool.py", POOL.replace("MEANWHILE", meanwhile))
    copy = Copy(here, "--hang-timeout 2s --on-hang kill --grace 1s", "python3", pool).wait(status)
    assert copy.found_ranks() == {0, 1}


def test_independent_launchers_on_each_node_stay_the_ranks(lab):
    script = "for r in 0 1 2; do RANK=$r WORLD_SIZE=3 sleep 1 & done; wait; exit $RANK"
    run = lab.run("-H n1,n2", "bash", "-c", script, status=1)
    assert (run.verdict["ranks"], run.events("ranks_found")) == ([1], [])


@pytest.mark.heavy
def test_torchruns_restart_is_an_attempt_even_with_the_output_in_files(lab):
    tell(lab, 2, f"if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0' and step > 100:\n    exec({RAISES!r})")
    own_port = "MASTER_ADDR=127.0.0.1 MASTER_PORT=2950$TORCHELASTIC_RESTART_COUNT exec python3 -u " + str(
        lab.jobs / "lockstep.py"
    )
    options = [
        "--standalone",
        "--nproc-per-node=4",
        "--max-restarts=1",
        "--redirects=3",
        "--log-dir=logs",
        "--no-python",
    ]
    copy = Copy(lab, "", *TORCHRUN, *options, "sh", "-c", own_port).await_text("attempt 2")
    finish(lab)
    assert copy.wait(0).verdict["class"] == "none" and copy.errors.count("Verdict:") == 1
    assert [(attempt["class"], attempt["ranks"]) for attempt in copy.report["attempts"]] == [("exception", [2])]
    assert "KeyError" in copy.report["attempts"][0]["summary"]
    check_report(copy)


@pytest.mark.heavy
def test_a_spawned_rank_whose_number_is_only_an_argument_is_named_with_its_exception(lab):
    copy = Copy(lab, "", "python3", lab.jobs / "spawned.py", "raises").wait(1)
    assert culprit(copy.verdict) == ("exception", [1], "look_up_label") and copy.errors.count("Verdict:") == 1
    check_report(copy)


@pytest.mark.slow
@pytest.mark.heavy
def test_spawned_ranks_are_found_without_the_library_and_by_attach(lab):
    copy = Copy(lab, "--no-preload --hang-timeout 5s", "python3", lab.jobs / "spawned.py", "sleeps", host="n1")
    assert culprit(copy.await_text("Verdict:").verdict) == ("hang", [1], "load_shard")
    attach = [lab.program, "attach", "-H", "n1", "--match", r"spawned\.py", "--hang-timeout", "3s", "--format", "json"]
    verdict = json.loads(finish_process(spawn_on(lab, "head", attach)).stdout)["verdict"]
    assert culprit(verdict) == ("hang", [1], "load_shard")
    os.killpg(copy.process.pid, signal.SIGTERM)
    copy.wait()


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize(
    "case", [case for case in cases_of("zoo") if "train" in case["program"]], ids=lambda case: case["name"]
)
def test_the_zoo_gets_its_verdicts_below_torchrun_with_no_option_of_ours_for_joining(lab, case):
    options = f"--hang-timeout 10s --on-hang kill --grace 3s {EXTRA_OPTIONS.get(case['name'], '')}"
    torchrun = [*TORCHRUN, "--nnodes=2", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400"]
    job = [lab.jobs / case["program"], *case["args"]]
    head, other = (
        Copy(lab, options, *torchrun, *job, host=host, env={"GLOO_SOCKET_IFNAME": "eth0"}) for host in lab.nodes
    )
    statuses = {head.wait().status, other.wait().status}
    assert not wrong_parts(verdict_marks(head.verdict, case)), head.errors
    assert case["outcome"] not in ("hangs", "finishes") or statuses == {124 if case["outcome"] == "hangs" else 0}
    assert "Verdict:" not in other.errors
    check_report(head)
