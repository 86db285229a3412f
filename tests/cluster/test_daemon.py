"""The resident daemon, on nodes without sshd."""

import json
import signal

import pytest

from detached import Detached
from gpus import Gpus
from peers import spawn_on
from runs import until


def start_daemon(lab, node, env=None):
    daemon = spawn_on(lab, node, [lab.program, "agent"], env=env)
    assert "listening on port 7717" in daemon.stderr.readline()
    return daemon


def stop(*daemons):
    for daemon in daemons:
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait() == 0


@pytest.fixture
def keyed(lab):
    for sshd in lab.daemons.values():
        sshd.kill()
    lab.call("agent", "keygen")
    return lab


def test_jobs_run_as_the_daemons_user_and_outlive_its_restart(keyed):
    daemons = [start_daemon(keyed, node) for node in keyed.nodes]
    script = "id -un; until [ -e finish ]; do sleep 0.05; done; echo done"
    run = keyed.start("-H n1,n2 --via daemon", "sh", "-c", script).await_text("trainer", 2)
    stop(daemons[0])
    daemons[1].kill()
    daemons[1].wait()
    daemons = [start_daemon(keyed, node) for node in keyed.nodes]
    assert len(run.ask("stacks")["ranks"]) == 2
    (keyed.work / "finish").touch()
    assert run.wait(0).output.count("done") == 2
    keyed.call("check", "-H", "n1,n2", "--via", "daemon")
    stop(*daemons)


def test_only_authorised_keys_are_served_and_trusted(keyed):
    other = {"XDG_CONFIG_HOME": str(keyed.work / "other")}
    line = keyed.call("agent", "keygen", env=other).stdout
    daemon = start_daemon(keyed, "n1")

    def attempt(status):
        return keyed.run("-H n1 --via daemon", "touch", "started", env=other, status=status).errors

    assert "did not accept our key" in attempt(125)
    assert "refused 10.77.0.254" in daemon.stderr.readline()
    (keyed.home / ".config/rankwatch/authorized_keys").write_text(line)
    assert "its key is not an authorised one" in attempt(125)
    assert not (keyed.work / "started").exists()
    (keyed.work / "other/rankwatch/authorized_keys").write_text(keyed.call("agent", "keygen").stdout)
    attempt(0)
    assert "start `rankwatch agent` there" in keyed.run("-H n2 --via daemon", "true", status=125).errors
    stop(daemon)


def test_a_launcher_that_nodes_cannot_reach_is_served_through_the_daemon(keyed):
    daemon = start_daemon(keyed, "n1")
    keyed.drop("head", "tcp flags == syn")
    assert keyed.run("-H n1 --via daemon", "hostname").lines == ["[n1:0] n1"]
    stop(daemon)


def test_an_xid_between_jobs_is_logged_and_check_finds_it(keyed):
    gpus = Gpus(keyed)
    daemon = start_daemon(
        keyed, "n1", env={"STAND_INS": str(gpus.folder), "LD_LIBRARY_PATH": str(gpus.parts / "driver")}
    )
    assert "2 GPUs, no problem" in daemon.stderr.readline()
    gpus.script("n1", "xid 1 79")
    assert "GPU 0000:11:00 reports Xid 79" in daemon.stderr.readline()
    until(lambda: any(path.read_text() for path in keyed.home.glob(".local/state/rankwatch/xids-*")))
    [node] = json.loads(
        keyed.call("check", "-H", "n1", "--via", "daemon", "--format", "json", *gpus.options.split()).stdout
    )["nodes"]
    assert [xid["xid"] for xid in node["xids"]] == [79]
    stop(daemon)


def test_the_systemd_unit_runs_the_daemon_and_spares_its_jobs(installed):
    unit = (installed / "prefix/lib/systemd/system/rankwatch-agent@.service").read_text().splitlines()
    assert {"ExecStart=/usr/bin/env rankwatch agent", "KillMode=process", "User=%i"} <= set(unit)


def test_idle_connections_keep_no_launch_out_and_a_job_is_resumed_through_the_daemon(keyed):
    daemon = start_daemon(keyed, "n1")
    hold = "import socket, time; held = [socket.create_connection(('n1', 7717)) for _ in range(70)]; print(flush=True)"
    idle = spawn_on(keyed, "head", ["python3", "-c", f"{hold}; time.sleep(100)"])
    idle.stdout.readline()
    run = Detached(keyed, "-H n1 --via daemon --detach", "sh", "-c", "until [ -e finish ]; do sleep 0.1; done")
    idle.kill()
    idle.wait()
    run.kill_coordinator()
    (keyed.work / "finish").touch()
    keyed.call("resume", run.directory)
    stop(daemon)
