"""Trouble of rankwatch's own must not cost a healthy job, nor change how it runs."""

import contextlib
import os
import signal
import subprocess
import time

import pytest

from lab import AS_USER, UID, system
from runs import parent_of, stat_of, until

UNTIL_FINISH = ["sh", "-c", "echo up; until [ -e finish ]; do sleep 0.1; done"]


@contextlib.contextmanager
def paused(pids):
    """Stops the processes, and continues them in the order given."""

    def send(number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


def launcher_of(site):
    """The command and its coordinator, without keepers, agents and probes."""
    names = {pid: stat[0] for pid in site.processes() if (stat := stat_of(pid))}
    on_nodes = ("rankwatch-keep", "rankwatch-agent", "rankwatch-probe")
    return [pid for pid, name in names.items() if name.startswith("rankwatch") and name not in on_nodes]


def test_a_job_that_is_suspended_for_longer_than_the_node_timeout_runs_on(here):
    run = here.start("-N 2 --node-timeout 4s", *UNTIL_FINISH).await_text("up\n", 2)
    agent = parent_of(run.pid_of(0))
    # The agent wakes first, so that no packet can reach it before it looks at the clock.
    with paused(launcher_of(here)):
        with paused([agent, run.pid_of(0), run.pid_of(1)]):
            time.sleep(6)  # the pause itself
        time.sleep(0.5)
    (here.work / "finish").touch()
    run.wait(0)
    assert [(end["event"].get("code", 0), end["event"].get("signal", 0)) for end in run.events("rank_ended")] == [
        (0, 0)
    ] * 2
    assert not run.events("node_lost")


@pytest.mark.parametrize(("where", "hosts"), [("here", ""), ("lab", "-H n1")])
def test_an_agent_that_gives_up_on_a_paused_coordinator_says_why(request, where, hosts):
    site = request.getfixturevalue(where)
    run = site.start(f"{hosts} --node-timeout 5s", *UNTIL_FINISH).await_text("up\n")
    agent = parent_of(run.pid_of(0))
    with paused(launcher_of(site)):
        until(lambda: not stat_of(agent))
    verdict = run.wait(125).verdict
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("node-lost", [], [])
    assert "did not answer for 5s" in verdict["summary"] and "--keep-running" in verdict["advice"]
    assert "heard nothing from rankwatch for 5s" in run.events("node_lost")[0]["event"]["why"]


def test_a_job_that_finishes_while_the_coordinator_is_paused_has_succeeded(here):
    run = here.start("--node-timeout 4s", *UNTIL_FINISH).await_text("up\n")
    agent = parent_of(run.pid_of(0))
    with paused(launcher_of(here)):
        (here.work / "finish").touch()
        until(lambda: not stat_of(agent))
    assert not run.wait(0).events("node_lost")


@pytest.mark.parametrize("status", [0, 3])
def test_an_agent_that_can_start_no_thread_loses_evidence_and_not_the_job(lab, status):
    run = lab.start("-H n1", "sh", "-c", f"{UNTIL_FINISH[-1]}; exit {status}").await_text("up\n")
    agent = parent_of(run.pid_of(0))
    limit = ["prlimit", "--pid", agent]
    before = system(*AS_USER, *limit, "--nproc", "--output=SOFT", "--noheadings").strip()
    system(*AS_USER, *limit, "--nproc=1:")
    assert "cannot start a thread" in lab.call("stacks", run.directory).stdout
    until(lambda: any("cannot start a thread" in str(warning) for warning in run.events("warning")))
    if status == 0:
        system(*AS_USER, *limit, f"--nproc={before}:")
        assert "cannot start a thread" not in lab.call("stacks", run.directory).stdout
    (lab.work / "finish").touch()
    assert not run.wait(status).events("node_lost")


def test_our_interface_for_nccl_yields_to_nccls_own_files(lab):
    def interfaces(options=""):
        run = lab.run(f"-H n1,n2 {options}", "sh", "-c", "echo ${NCCL_SOCKET_IFNAME-unset}")
        return [line.split()[-1] for line in run.lines]

    (lab.home / ".nccl.conf").write_text("NCCL_DEBUG=WARN\n")
    assert interfaces() == ["=eth0", "=eth0"]
    named = lab.script("nccl.conf", "NCCL_SOCKET_IFNAME=ib0\n")
    assert interfaces(f"-x NCCL_CONF_FILE={named}") == ["unset", "unset"]
    (lab.home / ".nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib0\n")
    assert interfaces() == ["unset", "unset"]
    assert interfaces("-x NCCL_SOCKET_IFNAME=mine") == ["mine", "mine"]


def test_a_rank_that_is_caught_in_a_plt_entry_keeps_its_stack(here):
    # The entry is `jmp *slot(%rip)`. With the entry's own address in the slot, the program never leaves it.
    source = """
        #include <stdio.h>
        #include <unistd.h>
        void calls_through_the_plt(void) { getppid(); }
        int main(void) {
          char* entry = (char*)getppid;
          *(char**)(entry + 6 + *(int*)(entry + 2)) = entry;
          puts("up");
          fflush(stdout);
          calls_through_the_plt();
        }
    """
    flags = ["-w", "-no-pie", "-fno-pic", "-fcf-protection=none", "-Wl,-z,lazy"]
    system("cc", *flags, "-o", here.work / "spin", here.script("spin.c", source))
    run = here.start("", here.work / "spin").await_text("up\n")
    stacks = here.call("stacks", run.directory).stdout
    run.process.terminate()
    run.wait()
    assert "calls_through_the_plt" in stacks


@pytest.fixture
def small_disk(lab):
    """A disk for the run directory, and a function that fills it."""
    disk = lab.work / "disk"
    disk.mkdir()
    system("mount", "-t", "tmpfs", "-o", f"size=4m,uid={UID}", "none", disk)

    def fill():
        with contextlib.suppress(OSError):
            (disk / "filler").write_bytes(bytes(4 << 20))

    yield disk, fill
    system("umount", "--lazy", disk)


def test_on_a_full_disk_status_knows_the_hang_and_the_job_restarts(lab, small_disk):
    disk, fill = small_disk
    options = f"-N 2 --out {disk}/run --hang-timeout 2s --max-restarts 1"
    run = lab.start(options, "python3", lab.jobs / "lockstep.py").await_text("in step", 2)
    run.directory = disk / "run"
    fill()
    lab.script("do-1", "while not Path('fail').exists(): time.sleep(1)\nPath('do-1').unlink(); sys.exit(3)")
    until(lambda: run.ask("status")["verdict"]["class"] == "hang")
    (lab.work / "fail").touch()
    run.await_text("in step", 4)
    (disk / "filler").unlink()
    (lab.work / "finish").touch()
    assert len(run.wait(0).report["attempts"]) == 1


def test_nodes_that_fall_silent_together_are_not_blamed(lab):
    run = lab.start("-H n1,n2 --node-timeout 5s --grace 1s", *UNTIL_FINISH).await_text("up\n", 2)
    lab.cut("head")
    verdict = run.wait(125).verdict
    assert (verdict["class"], verdict["hosts"]) == ("network", [])
    assert "the launcher's machine, head" in verdict["summary"]


def test_a_firewall_that_resets_every_connection_is_not_taken_for_the_coordinators_death(lab):
    run = lab.start("-H n1,n2 --grace 1s", *UNTIL_FINISH).await_text("up\n", 2)
    lab.drop("head", "meta l4proto tcp ip saddr 10.77.0.0/24", "reject with tcp reset")
    for pid in lab.pids_on("n1", "sshd"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until(lambda: "do not answer" in run.errors)
    lab.open_firewall("head")
    (lab.work / "finish").touch()
    assert run.wait(0).verdict["class"] == "none"


def test_a_signal_ends_a_launcher_whose_output_nobody_reads(here):
    run = here.start("", "sh", "-c", "seq 300000; sleep 1000", stdout=subprocess.PIPE)
    log = run.directory / "logs/rank-0.out"
    until(lambda: log.exists() and log.stat().st_size > 1 << 20)
    run.process.terminate()
    run.wait(143)


def test_many_processes_under_a_low_limit_on_files_hide_no_hang(here):
    here.script("do-1", "import subprocess\n[subprocess.Popen(['sleep', '999']) for _ in range(70)]\ntime.sleep(999)")
    job = ["python3", here.jobs / "lockstep.py"]
    run = here.run("-N 2 --hang-timeout 3s --on-hang kill", *job, before=["prlimit", "--nofile=64:"], status=124)
    assert run.verdict["ranks"] == [1]
    assert any("over 64 processes" in warning for warning in run.report["warnings"])


STOPS_A_CHILD = """import subprocess, signal, time
helper = subprocess.Popen(["sleep", "100"])
helper.send_signal(signal.SIGSTOP)
end = time.time() + 6
while time.time() < end: pass
helper.kill()
"""
AWAITS_AN_ALARM = "import signal\nsignal.signal(signal.SIGALRM, lambda *_: None)\nsignal.alarm(6)\nsignal.pause()\n"


@pytest.mark.parametrize("source", [STOPS_A_CHILD, AWAITS_AN_ALARM], ids=["stopped child", "alarm"])
def test_a_job_that_will_go_on_by_itself_is_not_ended(here, source):
    assert "Verdict" not in here.run("--hang-timeout 2s --on-hang kill", "python3", "-c", source).errors
