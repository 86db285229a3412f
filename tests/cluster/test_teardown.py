"""Ending a job, whole. Every test also fails if its site has a process left at the end."""

import os
import signal

import pytest

from runs import parent_of, stat_of, until

# One child leaves the session, and one also clears its environment and ignores SIGTERM.
TREE = """setsid sleep 1000 & (env -i setsid sh -c 'trap "" TERM; exec sleep 1000' &) ; echo ready; """
FOREVER = TREE + "exec sleep 1000"


def started(lab, options=""):
    return lab.start(f"-H n1:2,n2:2 --grace 1s {options}", "sh", "-c", FOREVER).await_text("ready", 4)


def is_clean(lab):
    return not any(lab.pids_on(node, "sleep") for node in lab.nodes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_every_process_before_the_launcher_returns(lab, number):
    run = started(lab)
    run.process.send_signal(number)
    assert run.wait(128 + number).verdict["class"] == "none"
    assert is_clean(lab)


@pytest.mark.parametrize("victims", [["rankwatch"], ["rankwatch-coord"], ["rankwatch", "rankwatch-coord"]])
def test_a_killed_launcher_ends_the_job(lab, victims):
    run = started(lab, "--grace 1h")
    for pid in [pid for pid in lab.pids_on("head") if stat_of(pid)[0] in victims]:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not lab.processes())
    run.wait(-9 if "rankwatch" in victims else 125)


@pytest.mark.parametrize("victim", ["agent", "keeper"])
def test_a_killed_agent_ends_the_job(lab, victim):
    run = started(lab)
    agent = parent_of(run.pid_of(2))
    os.kill(agent if victim == "agent" else parent_of(agent), signal.SIGKILL)
    verdict = run.wait(125).verdict
    assert (verdict["class"], verdict["hosts"], verdict["ranks"]) == ("node-lost", ["n2"], [2, 3])
    assert is_clean(lab)


def test_agent_and_keeper_killed_together_are_cleared_up_after(lab):
    run = lab.start("-H n1,n2", "sh", "-c", "setsid sleep 1000 & echo ready; wait").await_text("ready", 2)
    agent = parent_of(run.pid_of(1))
    both = [parent_of(agent), agent]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in both:
            os.kill(pid, number)
    assert run.wait(125).verdict["hosts"] == ["n2"]
    assert is_clean(lab)


def test_a_failed_rank_ends_all_nodes_after_a_snapshot_and_gives_its_status(lab):
    run = lab.run("-H n1:2,n2:2 --grace 1s", "sh", "-c", TREE + "[ $RANK = 3 ] && exit 7; sleep 1000", status=7)
    assert is_clean(lab)
    assert (run.verdict["ranks"], run.verdict["hosts"]) == ([3], ["n2"])
    assert [rank["rank"] for rank in run.ask("stacks")["ranks"]] == [0, 1, 2]


def test_leftover_children_do_not_keep_the_launcher(lab):
    lab.run("-H n1,n2 --grace 1s", "sh", "-c", TREE)
    assert is_clean(lab)


def test_no_exit_is_missed_of_ranks_that_end_at_once(here):
    for _ in range(100):
        here.call("run", "-N", "2", "--", "true")


def test_ending_one_job_leaves_its_twin_alone(lab):
    first, second = started(lab), started(lab)
    first.process.send_signal(signal.SIGINT)
    first.wait(130)
    assert len(second.ask("stacks")["ranks"]) == 4
    assert sum(len(lab.pids_on(node, "sleep")) for node in lab.nodes) == 12
    assert second.ask("stop")["exit_status"] == 143
    second.wait(143)


def test_under_nohup_a_closed_terminal_ends_nothing(here):
    program = "trap 'exit 0' USR1; echo ready; while :; do sleep 0.1; done"
    run = here.start("", "sh", "-c", program, before=["nohup"]).await_text("ready")
    run.process.send_signal(signal.SIGHUP)
    run.process.send_signal(signal.SIGUSR1)
    run.wait(0)


def test_user_signals_are_passed_on_and_the_grace_lets_a_checkpoint_finish(lab):
    program = """trap 'echo one' USR1; trap 'echo two' USR2
        trap 'echo saving; until [ -e saved ]; do sleep 0.05; done; echo saved; exit' TERM
        echo ready; while :; do sleep 0.05; done"""
    run = lab.start("-H n1,n2 --grace 1h", "sh", "-c", program).await_text("ready", 2)
    for number, word in ((signal.SIGUSR1, "] one"), (signal.SIGUSR2, "] two"), (signal.SIGTERM, "] saving")):
        run.process.send_signal(number)
        run.await_text(word, 2)
    assert run.ask("status")["state"] == "stopping"
    (lab.work / "saved").touch()
    assert run.wait(143).output.count("] saved") == 2


def test_a_second_interrupt_cuts_the_grace_short(here):
    run = here.start("--grace 1h", "sh", "-c", "trap '' TERM; echo ready; exec sleep 1000").await_text("ready")
    until(lambda: run.process.send_signal(signal.SIGINT) or run.process.poll() is not None)
    run.wait(130)
