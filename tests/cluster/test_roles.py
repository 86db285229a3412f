"""Jobs of several roles, and ranks under a profiler."""

import json
import shutil

import pytest

from peers import seen, tool
from runs import TOOLS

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


def test_ranks_under_wrappers_are_found_read_and_ended_and_their_profiles_come_back(lab):
    nsys = shutil.which("nsys") or tool(next(TOOLS.glob("nsys/*/host/target-linux-x64/nsys"), "nsys"))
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
