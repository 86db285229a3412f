"""The command line, and the commands that look at a run."""

import json
import re
import shutil
import subprocess

import pytest

from runs import ROOT, until


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run", "the job's command is missing"),
        ("run --hang-timeout soon -- true", "--hang-timeout: "),
        ("run --hang-timeout 0 -- true", "above zero"),
        ("run -N 0 -- true", "'0' is not a whole number"),
        ("run --on-hang panic -- true", "'panic'"),
        ("run --colour -- true", "no option --colour"),
        ("run -x UNSET -- true", "that variable is not set"),
        ("run -H n[2-1] -- true", "reversed"),
        ("run -H n[1-999999999] -- true", "over 100000 hosts"),
        ("run --hostfile /dev/zero -- true", "/dev/zero"),
        ("run --job /dev/zero", "/dev/zero"),
        ("run --max-size 1K -- true", "16M"),
        ("run --hostfile absent -- true", "cannot read the host file absent"),
        ("run -H n1 --hostfile hosts -- true", "both -H and --hostfile"),
        ("run --out /proc/run -- true", "cannot make the run directory"),
    ],
)
def test_bad_arguments_of_run_are_named(here, arguments, words):
    assert words in here.call(*arguments.split(), status=125).stderr
    assert not (here.work / "rankwatch-runs").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [("", "a command is missing"), ("fly", "fly"), ("status", "no run"), ("report .", "not a run directory")],
)
def test_other_commands_exit_2_without_a_result(here, arguments, words):
    assert words in here.call(*arguments.split(), status=2).stderr


def test_a_dry_run_prints_the_plan_and_leaves_nothing(here):
    plan = here.call("run", "-H", "me@n1:2,N[2-3]", "--dry-run", "--format", "json", "--", "true").stdout
    assert json.loads(plan)["nodes"] == [
        {"host": "me@n1", "slots": 2},
        {"host": "n2", "slots": None},
        {"host": "n3", "slots": None},
    ]
    assert not list(here.work.iterdir())


def test_the_jobs_own_options_are_left_to_it(here):
    assert here.call("run", "echo", "--help", "-N", "--", "x").stdout == "[localhost:0] --help -N -- x\n"


def test_a_run_directory_is_never_reused(here):
    run = here.run("", "echo", "first")
    assert "already holds a run" in here.call("run", "--out", run.directory, "--", "true", status=125).stderr
    assert here.call("logs", "--rank", "0").stdout == "first\n"


def test_a_detached_run_answers_status_stacks_logs_and_stop(lab):
    directory = lab.call("run", "--detach", "-H", "n1,n2", "--", "python3", lab.jobs / "lockstep.py").stdout.strip()
    assert re.fullmatch(r"rankwatch-runs/\d{8}-\d{6}-[0-9a-f]{8}", directory)
    follower = lab.spawn(["logs", "-f"], stdout=subprocess.PIPE, text=True)
    assert sorted(follower.stdout.readline() for _ in range(2)) == ["[n1:0] in step\n", "[n2:1] in step\n"]

    status = json.loads(lab.call("status", "--format", "json").stdout)
    assert (status["state"], status["verdict"]["class"]) == ("running", "none")
    assert [(rank["host"], rank["state"]) for rank in status["ranks"]] == [("n1", "running"), ("n2", "running")]
    assert re.search(r"\[0-1\] main thread\n.*<module> \(lockstep.py", lab.call("stacks").stdout)

    assert "exit status 143" in lab.call("stop", directory).stdout
    # A rank may lose its peer, and say so, before its own signal arrives.
    assert "in step" not in follower.communicate()[0] and follower.returncode == 0
    assert "already ended" in lab.call("stop").stderr


def test_a_detached_run_that_cannot_start_says_so(here):
    assert "command not found" in here.call("run", "--detach", "--", "absent", status=127).stderr


def test_a_copy_of_a_run_gets_the_same_verdict_even_when_torn(here):
    run = here.run("-N 4 --hang-timeout 2s --on-hang kill", "python3", here.jobs / "ring.py", status=124)
    copy = shutil.move(run.directory, here.work / "copy")
    live = json.loads((copy / "report.json").read_text())
    with (copy / "events.jsonl").open("a") as events:
        events.write('{"time":1,"event":{"type":"from the future"}}\n{"time":99999,"ev')
    assert json.loads(here.call("report", copy, "--format", "json").stdout) == live
    assert here.call("report", copy).stdout in run.errors

    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps({**manifest, "format_version": 99}))
    assert "newer rankwatch" in here.call("report", copy, status=2).stderr


def test_a_moving_job_does_not_fill_its_record_with_samples(here):
    run = here.start("-N 2 --hang-timeout 2s", "python3", here.jobs / "lockstep.py")
    until(lambda: any(sample["time"] > 12000 for sample in run.events("sample")))
    (here.work / "finish").touch()
    run.wait(0)
    times = [sample["time"] for sample in run.events("sample")]
    assert len(times) < 0.8 * times[-1] / 200


def test_the_manual_names_every_option(here):
    manual = (ROOT / "docs/reference.md").read_text()
    for command in re.findall(r"^  (\w+)  ", here.call("--help").stdout, re.M):
        assert f"`{command}" in manual
        if command in ("torchrun", "mpirun", "deepspeed"):
            continue  # their options are those launchers' own
        for option in set(re.findall(r"--[a-z-]+", here.call(command, "--help").stdout)) - {"--help"}:
            assert option in manual
