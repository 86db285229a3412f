"""Jobs of several roles, and ranks under a profiler."""

import json
import os
import shutil

import pytest

from peers import seen, tool
from runs import TOOLS, stat_of, until

KILL = "--hang-timeout 3s --on-hang kill"


def run_example(lab, name, options="", status=0):
    return lab.run(f"--job {lab.jobs}/roles/{name}.json --chdir {lab.jobs}/roles {options}", status=status)


def test_an_idle_server_is_no_hang_and_is_ended_with_the_workers(lab):
    run = run_example(lab, "ps-lite", f"{KILL} -x PAUSE=8")
    assert run.lines == ["[n1:2] worker 0 is done", "[n2:3] worker 1 is done"]
    assert "Verdict" not in run.errors
    assert [rank["role"] for rank in run.ask("status")["ranks"]] == ["scheduler", "server", "worker", "worker"]


def test_a_stuck_server_is_named(lab):
    verdict = run_example(lab, "ps-lite", f"{KILL} -x FAULT=server", 124).verdict
    assert (verdict["class"], verdict["ranks"], verdict["location"]["function"]) == ("hang", [1], "apply_gradient")
    assert "rank 1 (server) on n1" in verdict["summary"]


def test_an_rpc_parameter_server_runs(lab):
    assert sum("has weights near 1" in line for line in run_example(lab, "rpc").lines) == 3


def test_byteps_gets_its_variables(lab):
    show = ["python3", f"{lab.jobs}/show.py"]
    roles = [
        {"name": "worker", "hosts": "n1:2,n2:1", "command": show, "env": {"OWN": 1}},
        {"name": "server", "hosts": "n2", "command": show},
    ]
    lab.script("job.json", json.dumps({"preset": "byteps", "roles": roles}))
    lab.run("--job job.json --master-port 1234")
    names = ["DMLC_ROLE", "host", "DMLC_WORKER_ID", "BYTEPS_LOCAL_RANK", "BYTEPS_LOCAL_SIZE", "OWN"]
    common = ["DMLC_NUM_WORKER", "DMLC_NUM_SERVER", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT", "DMLC_INTERFACE"]
    ranks = seen(lab, names + common)
    assert {tuple(rank[len(names) :]) for rank in ranks} == {("2", "1", "10.77.0.2", "1234", "eth0")}
    assert [rank[: len(names)] for rank in ranks] == [
        ["scheduler", "n2", None, None, None, None],
        ["server", "n2", None, None, None, None],
        ["worker", "n1", "1", "0", "2", "1"],
        ["worker", "n1", "1", "1", "2", "1"],
        ["worker", "n2", "0", "0", "1", "1"],
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("roles:", "job.json is not JSON"),
        ('{"roles": [{"name": "a", "hosts": "n1"}]}', 'role 1: it needs a "command"'),
        ('{"roles": [{"name": "a", "host": "n1"}]}', '"host" is none of name, hosts'),
        ('{"roles": [], "roles": []}', '"roles" is given twice'),
        ('{"roles": [{"name": "a", "hosts": "n1", "command": "x", "must_finish": false}]}', "no role must finish"),
        ("[" * 100, "nested too deeply"),
    ],
)
def test_a_bad_job_file_is_refused_with_its_cause(here, text, words):
    here.script("job.json", text)
    assert words in here.call("run", "--job", "job.json", status=125).stderr


@pytest.fixture
def nsys():
    return shutil.which("nsys") or tool(next(TOOLS.glob("nsys/*/host/target-linux-x64/nsys"), "nsys"))


def test_ranks_under_wrappers_are_found_read_and_ended_and_their_profiles_come_back(lab, nsys):
    path = {"PATH": f"{lab.environment['PATH']}:{nsys.rsplit('/', 1)[0]}"}
    wrapper = lab.script("wrapper", '#!/bin/sh\nnice python3 "$@"\n')
    run = lab.run(
        "-H n1:2,n2:2 --hang-timeout 8s --on-hang kill --nsys 0,2", wrapper, lab.jobs / "ring.py", env=path, status=124
    )
    assert (run.verdict["ranks"], run.verdict["location"]["file"].endswith("ring.py")) == ([2], True)
    reports = sorted((run.directory / "profiles").iterdir())
    assert [report.name for report in reports] == ["rank-0.nsys-rep", "rank-2.nsys-rep"]
    assert all(report.read_bytes().startswith(b"NVIDIA Tegra Profiler Report") for report in reports)
    assert "--nsys needs nsys" in lab.run("-H n1 --nsys 0", "true", status=127).errors


def path_with_nsys(site, nsys, first):
    """The job's variables for an nsys that runs the shell's command `first`, and then is the real one."""
    script = site.script("bin/nsys", f'#!/bin/bash\n{first}\nexec {nsys} "$@"\n')
    return {"PATH": f"{script.parent}:{site.environment['PATH']}"}


def test_a_rank_under_nsys_keeps_its_status_and_its_last_words(here, nsys):
    path = path_with_nsys(here, nsys, f'{nsys} "$@"; exit 0')
    run = here.run("-N 1 --nsys 0", "sh", "-c", "echo the input is missing; exit 3", env=path, status=3)
    assert run.verdict["summary"].endswith("exited with status 3: the input is missing")
    assert (run.directory / "profiles/rank-0.nsys-rep").exists()


def test_a_job_fails_if_nsys_never_starts_its_rank(here, nsys):
    run = here.run("-N 2 --nsys 1", "true", env=path_with_nsys(here, nsys, "exit 0"), status=126)
    assert run.verdict["ranks"] == [1]
    assert "nsys has ended without running this rank to its end" in run.verdict["summary"]


@pytest.mark.parametrize("words", ["Failed to connect to Agent: Connection refused", "End of file"])
def test_the_daemon_of_nsys_is_not_taken_for_a_peer(here, nsys, words):
    path = path_with_nsys(here, nsys, f"echo {words} >&2; exit 0")
    run = here.run("-N 2 --nsys 1", "true", env=path, status=126)
    assert (run.verdict["class"], run.verdict["ranks"]) == ("environment", [1])


def test_a_rank_runs_on_after_nsys_has_finished_its_report(here, nsys):
    variables = {
        **path_with_nsys(here, nsys, f'{nsys} "$@"; echo nsys is done; exit'),
        "RANKWATCH_NSYS_OPTIONS": "--duration=1",
    }
    os.mkfifo(here.work / "gate")
    run = here.start("-N 1 --nsys 0", "sh", "-c", "cat gate; exit 3", env=variables).await_text("nsys is done")
    (here.work / "gate").write_text("still at work\n")
    assert "still at work" in run.wait(3).output


def test_a_rank_under_nsys_starts_again_after_a_failure(here, nsys):
    job = "echo attempt $TORCHELASTIC_RESTART_COUNT; [ $TORCHELASTIC_RESTART_COUNT = 1 ]"
    run = here.run("-N 1 --nsys 0 --max-restarts 1", "sh", "-c", job, env=path_with_nsys(here, nsys, ""))
    assert "attempt 1" in run.output


def test_a_rank_that_dies_with_nsys_has_failed(here, nsys):
    run = here.run(
        "-N 1 --nsys 0",
        "sh",
        "-c",
        "kill -KILL $PPID $$",
        env=path_with_nsys(here, nsys, f'{nsys} "$@"; exit 0'),
        status=126,
    )
    assert "nsys has ended without running this rank to its end" in run.errors


def test_nsys_does_not_start_a_rank_of_a_job_that_was_stopped(here, nsys):
    path = path_with_nsys(here, nsys, "printf nsys > /proc/self/comm; echo waiting; read < gate")
    os.mkfifo(here.work / "gate")
    run = here.start("-N 2 --nsys 1 --grace 10m", "sh", "-c", "touch ran-$RANK; exec sleep 600", env=path)
    other = run.await_text("waiting").pid_of(0)
    run.process.terminate()
    until(lambda: not stat_of(other))
    (here.work / "gate").write_text("\n")
    run.wait(143)
    assert not (here.work / "ran-1").exists()


def test_a_rank_under_nsys_keeps_its_exported_functions(here, nsys):
    variables = {**path_with_nsys(here, nsys, ""), "BASH_FUNC_module%%": "() { echo loaded $1; }"}
    assert "loaded cuda" in here.run("-N 1 --nsys 0", "bash", "-c", "module cuda", env=variables).output
