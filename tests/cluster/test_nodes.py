"""Silent nodes, broken links and slow ones."""

import pytest

from lab import system
from runs import until


def in_step(lab, options, *arguments):
    hosts = ",".join(lab.nodes)
    run = lab.start(f"-H {hosts} {options}", "python3", lab.jobs / "lockstep.py", *arguments)
    return run.await_text("in step", len(lab.nodes))


def test_a_node_that_returns_in_time_loses_nothing_and_is_no_hang(lab):
    run = in_step(lab, "--hang-timeout 6s --on-hang kill")
    lab.script("do-1", "print('step', step)")
    run.await_text("] step")
    lab.cut("n2")
    run.await_text("n2 does not answer")
    assert run.events("node_silent")[0]["event"]["silence"] <= 5000
    until(lambda: run.ask("status")["seconds"] > run.events("node_silent")[0]["time"] / 1000 + 3)
    lab.mend("n2")
    (lab.work / "finish").touch()
    assert "n2 is back" in run.wait(0).errors
    steps = [int(line.split()[-1]) for line in run.output.splitlines() if "] step" in line]
    assert steps == list(range(steps[0], steps[-1] + 1))


def test_nodes_that_fall_silent_together_share_a_line(make_lab):
    lab = make_lab(4)
    run = lab.start("-H n[1-4]", "sh", "-c", "echo up; until [ -e finish ]; do sleep 0.1; done").await_text("up\n", 4)
    lab.cut("head")
    run.await_text("not answer; they count as lost")
    lab.mend("head")
    (lab.work / "finish").touch()
    assert "back after" in run.wait(0).errors
    assert run.errors.count("not answer") < len(run.events("node_silent"))


def test_a_node_that_stays_silent_is_lost_and_ends_its_own_ranks(lab):
    run = in_step(lab, "--node-timeout 6s --hang-timeout 2s --on-hang kill")
    lab.cut("n2")
    verdict = run.wait(125).verdict
    assert (verdict["class"], verdict["hosts"], verdict["ranks"]) == ("node-lost", ["n2"], [1])
    until(lambda: not lab.processes())


def test_nodes_that_answer_us_but_not_each_other_are_named_as_a_pair(make_lab):
    lab = make_lab(3)
    run = in_step(lab, "--hang-timeout 4s --on-hang kill")
    lab.drop("n3", "ip saddr 10.77.0.1")
    verdict = run.wait(124).verdict
    assert (verdict["class"], verdict["hosts"], verdict["ranks"]) == ("network", ["n1", "n3"], [])


def test_a_name_that_resolves_to_loopback_is_a_rendezvous_fault(lab):
    hosts = lab.script("hosts", "127.0.0.1 localhost\n127.0.1.1 n1\n127.0.1.1 n2\n")
    for node in lab.nodes:
        lab.start_sshd(node, mounts=[f"--bind {hosts} /etc/hosts"])
    program = "import os, torch.distributed as d; del os.environ['GLOO_SOCKET_IFNAME']; d.init_process_group('gloo')"
    verdict = lab.run("-H n1,n2 --hang-timeout 20s --on-hang kill", "python3", "-c", program, status=None).verdict
    assert verdict["class"] == "rendezvous"
    assert "loopback" in verdict["advice"]


def test_a_slow_link_is_a_straggler_and_stops_nothing(make_lab):
    lab = make_lab(3)
    run = in_step(lab, "--hang-timeout 5s --on-hang kill", "400000")
    system(
        *lab.on(
            "n3",
            ["tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "8mbit", "burst", "16k", "latency", "50ms"],
        )
    )
    run.await_text("the link ")
    (lab.work / "finish").touch()
    assert run.wait(0).verdict["class"] == "straggler"
    assert "n3" in run.verdict["hosts"]
    assert "n2" not in run.verdict["hosts"]


@pytest.mark.slow
def test_a_pace_that_decays_is_reported_and_stops_nothing(here):
    run = here.start("-N 2 --hang-timeout 5s --on-hang kill", "python3", here.jobs / "lockstep.py", "1000")
    until(lambda: len(run.events("pace")) >= 3)
    for rank in (0, 1):
        here.script(f"do-{rank}", "time.sleep(0.2)")
    run.await_text("pace has decayed since")
    (here.work / "finish").touch()
    assert run.wait(0).verdict["class"] == "none"
