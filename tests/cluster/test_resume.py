"""A detached job outlives its coordinator, and `resume` takes it over."""

import os
import shutil
import signal
import stat
import tarfile

import pytest

from cases import culprit
from detached import Detached
from lab import system
from links import allow_shaping, state_of
from peers import finish, spawn_on
from runs import until

UNTIL_FINISH = ["sh", "-c", "echo up; until [ -e finish ]; do sleep 0.1; done; echo down"]
# It prints much more than an agent may send without an acknowledgement.
COUNTS = "for line in range(200 * step - 199, 200 * step + 1): print(line, 'x' * 200)"


def lockstep(site, options, do="print(step)"):
    for rank in range(4):
        site.script(f"do-{rank}", f"{do}\nPath(f'at-{{rank}}-{{step // 20}}').touch()")
    return Detached(site, options, "python3", site.jobs / "lockstep.py")


def await_steps(site, rounds=2):
    """Waits until rank 0 has made about twenty more steps for each round."""
    before = len(list(site.work.glob("at-0-*")))
    until(lambda: len(list(site.work.glob("at-0-*"))) >= before + rounds)


@pytest.mark.parametrize("tunnelled", [False, True])
def test_no_line_is_lost_or_doubled_however_often_the_coordinator_dies(lab, tunnelled):
    if tunnelled:
        lab.drop("head", "tcp sport != 22")
    run = lockstep(lab, "-H n1:2,n2:2 --detach", COUNTS)
    for number in (signal.SIGKILL, signal.SIGTERM):
        await_steps(lab)
        run.kill_coordinator(number)
        await_steps(lab)
        status = lab.call("status", run.directory)
        assert "interrupted" in status.stdout
        assert "no sign of trouble" not in status.stdout
        assert f"rankwatch resume {run.directory}" in status.stderr
        lab.call("resume", run.directory, "--detach")
        assert run.ask("status")["state"] == "running"
    run.kill_coordinator()
    (lab.work / "finish").touch()
    until(lambda: not lab.pids_on("n1", "python") and not lab.pids_on("n2", "python"))
    lab.call("resume", run.directory)
    assert run.verdict["class"] == "none"
    logs = [[int(line.split()[0]) for line in run.log(rank) if line != "in step"] for rank in range(4)]
    assert len(logs[0]) > 10000
    assert logs == [list(range(1, len(logs[0]) + 1))] * 4
    assert len(run.events("rank_ended")) == 4
    assert not run.report["warnings"]


def test_another_machine_takes_over_and_finds_a_hang(lab):
    run = lockstep(lab, "-H n1:2,n2:2 --detach --hang-timeout 3s --on-hang kill")
    await_steps(lab)
    run.kill_coordinator()
    resuming = spawn_on(lab, "n2", [lab.program, "resume", run.directory])
    until(lambda: run.events("resumed"))
    assert "has a coordinator, on n2" in lab.call("resume", run.directory, status=125).stderr
    await_steps(lab, 10)  # longer than the hang time-out
    lab.script("do-3", "def load_shard(): time.sleep(3600)\nload_shard()")
    finish(resuming, 124)
    assert culprit(run.verdict) == ("hang", [3], "load_shard")


@pytest.mark.parametrize(
    ("fault", "status", "expected"),
    [("import ctypes; ctypes.string_at(0)", 139, "crash"), ("int('cat')", 1, "exception")],
)
def test_a_failure_without_a_coordinator_gets_its_rank_and_line(lab, fault, status, expected):
    run = lockstep(lab, "-H n1:2,n2:2 --keep-running")
    await_steps(lab)
    run.kill_coordinator()
    lab.script("do-3", f"def decode():\n    {fault}\ndecode()")
    until(lambda: not lab.pids_on("n1", "python") and not lab.pids_on("n2", "python"))
    lab.call("resume", run.directory, status=status)
    assert culprit(run.verdict) == (expected, [3], "decode")
    assert run.ask("report")["verdict"] == run.verdict


def test_an_error_from_before_the_takeover_stays_survived_and_lines_keep_their_numbers(here):
    logs = "import traceback\ntry: {}[step]\nexcept KeyError: step == 3 and traceback.print_exc()\nprint('step', step)"
    run = lockstep(here, "-N 2 --detach", logs)
    await_steps(here, 3)
    run.kill_coordinator()
    here.script("do-1", "sys.exit('cannot save: No space left on device')")
    here.call("resume", run.directory, status=1)
    assert culprit(run.verdict)[:2] == ("storage", [1])
    place = run.verdict["log_place"]
    assert "No space left" in (run.directory / place["file"]).read_text().splitlines()[place["line"] - 1]


def test_without_keep_running_the_nodes_give_up_after_the_node_timeout(lab):
    run = Detached(lab, "-H n1,n2 --detach --node-timeout 3s", *UNTIL_FINISH)
    run.kill_coordinator()
    until(lambda: not lab.processes())
    lab.call("resume", run.directory, status=125)
    assert (run.verdict["class"], run.verdict["hosts"]) == ("node-lost", [])
    assert "was not resumed within 3s" in run.verdict["summary"]


@pytest.mark.parametrize("loss", ["killed", "cut off"])
def test_with_keep_running_the_job_outlasts_the_node_timeout(lab, loss):
    run = lockstep(lab, "-H n1,n2 --keep-running --node-timeout 3s")
    run.kill_coordinator() if loss == "killed" else lab.cut("head")
    await_steps(lab, 16)  # over twice the time-out
    (lab.work / "finish").touch()
    lab.call("resume", run.directory) if loss == "killed" else lab.mend("head")
    assert until(lambda: run.events("ended"))[0]["event"]["exit_status"] == 0


def test_a_resumed_job_restarts_with_its_secret_which_is_stored_only_while_it_runs(lab):
    script = 'echo "$TORCHELASTIC_RESTART_COUNT ${#API_TOKEN}"; until [ -e finish ]; do sleep 0.1; done'
    script += "; [ $TORCHELASTIC_RESTART_COUNT = 1 ]"
    run = Detached(lab, "-H n1,n2 --detach --max-restarts 1 -x API_TOKEN=hunter2hunter2", "sh", "-c", script)

    def holders():
        return [path for path in run.directory.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]

    assert [stat.S_IMODE(path.stat().st_mode) for path in holders()] == [0o600]
    lab.call("report", run.directory, "--bundle", "run.tgz")
    with tarfile.open(lab.work / "run.tgz") as bundle:
        assert not any(b"hunter2" in bundle.extractfile(member).read() for member in bundle)
    run.kill_coordinator()
    (lab.work / "finish").touch()
    lab.call("resume", run.directory)
    assert run.log(1) == ["1 14"]
    assert not holders()
    assert "has ended" in lab.call("resume", run.directory).stderr


def test_limits_that_fell_due_meanwhile_apply_and_all_are_undone(lab):
    allow_shaping(lab)
    before = state_of(lab)
    run = lockstep(lab, "-H n1,n2 --detach --shape 500mbit --shape 200mbit,at=3s")
    run.kill_coordinator()
    await_steps(lab, 8)
    lab.call("resume", run.directory, "--detach")
    until(lambda: "200mbit" in lab.call("shape", "show", "-H", "n1").stdout)
    assert run.ask("stop")["exit_status"] == 143
    assert state_of(lab) == before


@pytest.mark.parametrize("hosts", ["", "-H n1,n2"])
def test_stop_needs_no_resume_and_keeps_the_last_output(lab, hosts):
    script = "trap 'echo saved; exit' TERM; touch up-$RANK; while :; do sleep 0.1; done"
    run = Detached(lab, f"{hosts} --keep-running --max-restarts 2", "sh", "-c", script)
    until((lab.work / "up-0").exists)
    run.kill_coordinator()
    status = run.ask("stop")
    assert (status["state"], status["exit_status"]) == ("ended", 143)
    assert run.log(0) == ["saved"]


def test_stop_clears_up_after_every_process_of_ours_was_killed(lab):
    run = Detached(lab, "-H n1,n2 --detach", "sh", "-c", "sleep 1000 & touch up-$RANK; wait")
    until(lambda: len(list(lab.work.glob("up-*"))) == 2)
    ours = [pid for host in ("head", *lab.nodes) for pid in lab.pids_on(host, "rankwatch")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in ours:
            os.kill(pid, number)
    assert lab.pids_on("n2", "sleep")
    lab.call("stop", run.directory)
    assert not lab.pids_on("n1", "sleep") + lab.pids_on("n2", "sleep")


def test_a_resume_that_reaches_no_node_changes_nothing(lab):
    run = Detached(lab, "-H n1,n2 --detach", *UNTIL_FINISH)
    run.kill_coordinator()
    keys = (lab.ssh / "authorized_keys").read_text()
    (lab.ssh / "authorized_keys").write_text("")
    assert "the job is as it was" in lab.call("resume", run.directory, status=125).stderr
    (lab.ssh / "authorized_keys").write_text(keys)
    shutil.copytree(run.directory, lab.work / "copy", ignore=shutil.ignore_patterns("*.sock"))
    system("chown", "-R", f"--reference={run.directory}", lab.work / "copy")
    assert "is a copy" in lab.call("resume", "copy", status=125).stderr
    (lab.work / "finish").touch()
    lab.call("resume", run.directory)
    assert run.log(1) == ["up", "down"]


def test_without_file_locks_the_agents_still_obey_only_one_coordinator(lab):
    run = Detached(lab, "-H n1,n2 --detach", *UNTIL_FINISH)
    [first] = lab.pids_on("head", "rankwatch-coord")
    # A new file under the name has no lock, as on a file system that keeps none.
    (run.directory / "coordinator.lock").unlink()
    assert "still answers" in lab.call("resume", run.directory, status=125).stderr
    os.kill(first, signal.SIGSTOP)
    resuming = spawn_on(lab, "n1", [lab.program, "resume", run.directory])
    until(lambda: run.events("resumed"))
    os.kill(first, signal.SIGCONT)
    until(lambda: not lab.pids_on("head", "rankwatch-coord"))
    (lab.work / "finish").touch()
    finish(resuming)
    assert not run.events("node_silent")


def test_a_run_without_detach_stores_no_job_and_is_not_resumed(here):
    run = here.start("", *UNTIL_FINISH).await_text("up")
    assert not (run.directory / "job.state").exists()
    assert "without --detach" in here.call("resume", run.directory, status=125).stderr
    (here.work / "finish").touch()
    run.wait(0)
