"""Copies of `watch` on several nodes, which form one run."""

import contextlib
import json
import os
import signal

import pytest

from cases import check_report, culprit
from copies import RAISES, SLEEPS, Copy, finish, kill_all_on, launcher, start_copies, start_copy, tell
from peers import finish as finish_process
from peers import spawn_on, tool
from runs import stat_of, until
from slurm import Slurm

KILL = "--hang-timeout 3s --on-hang kill --grace 1s"
AS_LOCKSTEP = "RANK=${0} WORLD_SIZE=4 MASTER_ADDR=n1 MASTER_PORT=29500 exec python3 -u {1}/lockstep.py"


def verdicts_in(*copies):
    return sum(copy.errors.count("Verdict:") for copy in copies)


def own_home(lab, name):
    """As in containers, which share neither a home nor a run directory."""
    return {"HOME": str(lab.work / name)}


def test_a_healthy_job_has_one_run_and_each_copy_shows_its_own_output(lab):
    head, other = start_copies(lab)
    assert [rank["host"] for rank in head.ask("status")["ranks"]] == ["n1", "n1", "n2", "n2"]
    finish(lab)
    assert head.wait(0).output == other.wait(0).output == "in step\n" * 2
    assert (head.verdict["class"], head.verdict["confidence"], other.errors) == ("none", "certain", "")
    assert not list(lab.folder.rglob(".meeting-*"))
    check_report(head)


def test_a_hang_on_the_other_node_is_told_once_and_ends_every_copy(lab):
    head, other = start_copies(lab, KILL)
    tell(lab, 3, SLEEPS)
    other.wait(124)
    assert (*culprit(head.wait(124).verdict), head.verdict["hosts"]) == ("hang", [3], "load_shard", ["n2"])
    assert verdicts_in(head, other) == 1
    check_report(head)


def test_an_exception_on_the_other_node_is_out_before_that_copy_exits(lab):
    head, other = start_copies(lab)
    tell(lab, 2, RAISES)
    other.wait(1)
    assert culprit(head.verdict) == ("exception", [2], "look_up_label")
    assert culprit(head.wait(1).verdict) == ("exception", [2], "look_up_label") and verdicts_in(head, other) == 1
    assert (head.directory / "retry").read_text() == "class=exception\nretry=no\nexclude=\n"
    check_report(head)


def test_the_head_cannot_end_a_copy_that_was_not_told_to_kill(lab):
    head = start_copy(lab, 0, KILL)
    other = Copy(
        lab,
        "--nodes 2 --node-rank 1 --head n1",
        "sh",
        "-c",
        f"{launcher(lab)} 2 3; echo went on",
        host="n2",
        env={"MASTER_ADDR": "n1", "MASTER_PORT": "29500"},
    )
    until(lambda: head.found_ranks() == {0, 1, 2, 3})
    tell(lab, 1, SLEEPS)
    assert culprit(head.wait(124).verdict) == ("hang", [1], "load_shard")
    assert other.wait(0).output.endswith("went on\n")


def test_copies_come_in_any_order_with_only_a_secret_and_one_that_has_another_gets_nothing(lab):
    def start(number, secret):
        env = {**own_home(lab, secret + str(number)), "RANKWATCH_SECRET": secret * 8}
        options = f"--nodes 3 --node-rank {number} --head n1 --hang-timeout 3s"
        return Copy(
            lab,
            options,
            "sh",
            "-c",
            f"echo from {number}; until [ -e finish ]; do sleep 0.05; done",
            host="n2" if number else "n1",
            env=env,
        )

    stranger, early = start(2, "wrong"), start(1, "right").await_text("from 1")
    head = start(0, "right")
    until(lambda: len(head.events("rank_started")) == 2)
    until(lambda: head.ask("logs")["ranks"][1]["stdout"] == "from 1\n")
    head.await_text("only 2 of 3 copies have joined")
    finish(lab)
    assert "nothing on port" in stranger.wait(0).errors and early.wait(0).errors == ""
    head.wait(0)
    assert {record["node"] for record in head.events("joined")} == {0, 1}


def test_without_a_secret_a_shared_run_directory_is_enough_and_with_neither_each_copy_gives_its_own_verdict(lab):
    head = start_copy(lab, 0, env=own_home(lab, "a"))
    other = start_copy(lab, 1, directory=head.directory, env=own_home(lab, "b"))
    until(lambda: head.found_ranks() == {0, 1, 2, 3})
    finish(lab)
    head.wait(0)
    other.wait(0)
    (lab.work / "finish").unlink()
    head, alone = start_copy(lab, 0, env=own_home(lab, "a")), start_copy(lab, 1, env=own_home(lab, "b"))
    alone.await_text("in step", 2)
    tell(lab, 3, RAISES)
    assert "there is no RANKWATCH_SECRET" in alone.wait(1).errors and "KeyError" in alone.errors.split("Verdict:")[1]
    head.wait(1)


def test_if_the_heads_node_dies_another_copy_names_it(lab):
    head, other = start_copies(lab, "--hang-timeout 3s --node-timeout 6s --on-hang report")
    head.ask("stacks")
    lab.cut("n1")
    kill_all_on(lab, "n1")
    other.await_text("Verdict: node-lost")
    verdict = other.report_of_copy(1)["verdict"]
    assert (verdict["class"], verdict["hosts"], verdict["ranks"]) == ("node-lost", ["n1"], [0, 1])
    assert (head.directory / "copy-1/retry").read_text() == "class=node-lost\nretry=yes\nexclude=n1\n"
    os.killpg(other.process.pid, signal.SIGTERM)
    assert verdicts_in(other.wait()) == 1


@pytest.mark.slow
def test_a_head_that_was_only_paused_gets_its_copies_back(lab):
    head, other = start_copies(lab, KILL)
    head.ask("stacks")
    os.kill(head.helper("rankwatch-coord"), signal.SIGSTOP)
    other.await_text("takes over")
    successor = other.helper("rankwatch-coord")
    os.kill(head.helper("rankwatch-coord"), signal.SIGCONT)
    until(lambda: not stat_of(successor))
    tell(lab, 2, SLEEPS)
    other.wait(124)
    assert culprit(head.wait(124).verdict) == ("hang", [2], "load_shard") and verdicts_in(head, other) == 1


@pytest.mark.slow
def test_a_job_that_goes_on_when_all_of_rankwatch_is_gone_from_a_node_has_not_lost_it(lab):
    head, other = start_copies(lab, f"{KILL} --node-timeout 4s")
    os.kill(other.helper("rankwatch-keep"), signal.SIGKILL)
    head.await_text("those ranks are not watched")
    finish(lab)
    other.wait(0)
    assert head.wait(0).verdict["class"] == "none" and verdicts_in(head, other) == 0


def test_a_copy_that_returns_with_a_new_command_begins_another_attempt(lab):
    def start(number, script):
        return Copy(lab, f"--nodes 2 --node-rank {number} --head n1", "sh", "-c", script, host=f"n{number + 1}")

    waits = "until [ -e finish ]; do sleep 0.05; done"
    head = start(0, waits)
    until(lambda: head.events("rank_started"))
    start(1, "until [ -e fail ]; do sleep 0.05; done; exit 3")
    until(lambda: len(head.events("rank_started")) == 2)
    (lab.work / "fail").touch()
    head.await_text("Verdict:")
    again = start(1, waits)
    head.await_text("attempt 2")
    finish(lab)
    again.wait(0)
    assert head.wait(0).verdict["class"] == "none"
    assert [(attempt["ranks"], attempt["hosts"]) for attempt in head.report["attempts"]] == [([1], ["n2"])]
    check_report(head)


def test_a_pod_that_is_evicted_is_named_and_every_pod_gets_the_verdict(lab):
    def start(number):
        log = lab.script(f"termination-{number}", "")
        log.chmod(0o666)
        mounts = ["-t tmpfs none /mnt", "--rbind /dev /mnt", "-t tmpfs none /dev"]
        setup = (
            "for f in null urandom shm; do ln -s /mnt/$f /dev; done; " + f'ln -s {log} /dev/termination-log; exec "$@"'
        )
        env = {
            "LWS_WORKER_INDEX": str(number),
            "LWS_GROUP_SIZE": "2",
            "LWS_LEADER_ADDRESS": "n1",
            "KUBERNETES_SERVICE_HOST": "10.77.0.9",
            "MASTER_ADDR": "n1",
            "MASTER_PORT": "29500",
        }
        return Copy(
            lab,
            "",
            lab.work / "launch.sh",
            2 * number,
            2 * number + 1,
            host=f"n{number + 1}",
            env=env,
            mounts=mounts,
            as_root=["sh", "-c", setup, "sh"],
        )

    launcher(lab)
    head, other = start(0), start(1)
    until(lambda: head.found_ranks() == {0, 1, 2, 3})
    other.await_text("in step", 2)
    os.killpg(other.process.pid, signal.SIGTERM)
    other.wait(-signal.SIGTERM)
    assert head.wait(1).verdict["class"] == "preempted"
    for number in range(2):
        assert (
            (lab.work / f"termination-{number}")
            .read_text()
            .startswith("preempted (likely): Kubernetes ended the job on n2")
        )


def once_for_each_rank(lab, variable):
    line = AS_LOCKSTEP.format(variable, lab.jobs)
    return [lab.program, "watch", "--out", "run", *KILL.split(), "--", "sh", "-c", line]


def check_hang_of_rank_2(lab, text):
    verdict = json.loads((lab.work / "run/report.json").read_text())["verdict"]
    assert (*culprit(verdict), verdict["hosts"]) == ("hang", [2], "load_shard", ["n2"]), text
    assert text.count("Verdict:") == 1


@pytest.mark.parametrize(
    ("launch", "variable"),
    [
        ("mpirun.openmpi -np 4 -H n1:2,n2:2 -x PATH -x HOME -x TEST_MARK", "OMPI_COMM_WORLD_RANK"),
        ("mpiexec.hydra -n 4 -ppn 2 -hosts n1,n2", "PMI_RANK"),
    ],
)
def test_under_mpirun_the_copies_need_no_option(lab, launch, variable):
    for node in lab.nodes:
        lab.start_sshd(node, sees_program=True)
    tell(lab, 2, SLEEPS)
    program, *options = launch.split()
    result = finish_process(spawn_on(lab, "head", [tool(program), *options, *once_for_each_rank(lab, variable)]), None)
    assert result.returncode != 0
    check_hang_of_rank_2(lab, result.stdout + result.stderr)


def test_under_slurm_nothing_is_set_up_and_the_verdict_is_the_jobs_comment(lab):
    with contextlib.closing(Slurm(lab)) as slurm:
        tell(lab, 2, SLEEPS)
        watch = once_for_each_rank(lab, "SLURM_PROCID")
        watch.insert(2, "--slurm-comment")
        result = slurm.call("srun", "-N2", "--ntasks-per-node=2", "-K1", *watch, status=None)
        assert result.returncode != 0
        check_hang_of_rank_2(lab, result.stderr)
        assert "Comment=rankwatch: hang (" in slurm.call("scontrol", "show", "job").stdout


@pytest.mark.slow
def test_scancel_is_told_as_slurms_doing(lab):
    with contextlib.closing(Slurm(lab)) as slurm:
        script = lab.script(
            "node.sh", f"#!/bin/sh\nexec {launcher(lab)} $((2 * SLURM_PROCID)) $((2 * SLURM_PROCID + 1))\n"
        )
        job = slurm.submit("-N2", f"MASTER_ADDR=n1 MASTER_PORT=29500 srun {lab.program} watch --out run -- {script}")
        until(lambda: (lab.work / "job.out").exists() and (lab.work / "job.out").read_text().count("in step") == 4)
        until(lambda: (lab.work / "run/events.jsonl").read_text().count('"is_found":true') == 4)
        slurm.call("scancel", job)
        slurm.await_end(job)
        assert json.loads((lab.work / "run/report.json").read_text())["verdict"]["class"] == "preempted"
