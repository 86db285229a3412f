"""The debug log of --verbose."""

import re

import pytest

SECRETS = {"HF_TOKEN": "hunter2", "RANKWATCH_SECRET": "hunter3" * 5}


def steps_in(errors):
    return re.findall(r"^rankwatch: debug \d+\.\d{3} \[\d+\] (.*)", errors, re.M)


def test_the_log_follows_a_launch_over_ssh_and_holds_no_secret(lab):
    run = lab.run("--verbose -H n1,n2 -x KEY=hunter4", "sh", "-c", "seq 1000", env={**SECRETS, "RANKWATCH_GRACE": "3s"})
    steps = steps_in(run.errors)
    expected = [
        "default: --grace 3s, from RANKWATCH_GRACE",
        "node 1 is n2",
        "node 1: logging in to n2 port 22 as trainer, with libssh2",
        "node 1: its start-up says: send x86_64",
        "node 1: received ready",
        "node 1: sent start",
        "node 1: received rank_ended",
        "the coordinator ends with status 0",
    ]
    assert [step for step in steps if step in expected] == expected
    assert len(run.lines) == 2000
    assert len(steps) < 100
    assert "hunter" not in run.errors


def test_the_log_says_why_the_systems_ssh_is_used(lab):
    (lab.ssh / "id_ed25519").unlink()
    steps = steps_in(lab.run("--verbose -H n1", "true", status=125).errors)
    assert any(step.startswith("node 0: n1 is left to the system's ssh: you have no Ed25519") for step in steps)
    assert any(step.startswith("node 0: its channel has ended: ") for step in steps)


def test_under_watch_the_commands_output_and_status_stay(here):
    result = here.call("watch", "--verbose", "--", "sh", "-c", "echo out; exit 3", status=3, env=SECRETS)
    assert result.stdout == "out\n"
    assert "node 0: received join" in steps_in(result.stderr)
    assert "warning" not in result.stderr
    assert "hunter" not in result.stderr


@pytest.mark.parametrize("line", ["torchrun --verbose --no-python true", "mpirun -v -np 1 true", "check --verbose"])
def test_other_commands_have_the_log(here, line):
    assert "node 0: received hello" in steps_in(here.call(*line.split()).stderr)


def test_it_is_off_unless_a_flag_or_a_default_asks(here):
    assert steps_in(here.run("", "true").errors) == []
    assert "node 0: sent start" in steps_in(here.run("", "true", env={"RANKWATCH_VERBOSE": "1"}).errors)


def test_a_front_end_keeps_its_own_verbose(here):
    assert here.call("--dry-run", "uv", "--verbose", "run", "a.py").stdout.endswith(" watch -- uv --verbose run a.py\n")
    assert here.call("--dry-run", "--verbose", "uv", "run", "a.py").stdout.endswith(" watch --verbose -- uv run a.py\n")
