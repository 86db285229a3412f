"""Real PyTorch jobs on two nodes, with known faults and healthy look-alikes."""

import json

import pytest

from cases import cases_of, marks_of, run_case


def each(suite):
    return pytest.mark.parametrize("case", cases_of(suite), ids=lambda case: case["name"])


def check(run, case):
    wrong = [part for part, is_right in marks_of(run, case).items() if not is_right]
    assert not wrong, run.errors
    assert run.verdict["hosts"] == sorted({f"n{rank // 2 + 1}" for rank in run.verdict["ranks"]})
    if case["class"] == ["none"]:
        assert "Verdict:" not in run.errors
    else:
        assert run.verdict["advice"]
        assert run.errors[run.errors.rindex("Verdict:") :].count("\n") <= 45
    told = json.loads(run.site.call("explain", run.files[1], "--format", "json").stdout)["verdict"]
    assert (told["class"], bool(told["ranks"])) == (run.verdict["class"], bool(run.verdict["ranks"])), run.errors
    assert set(told["ranks"]) <= set(run.verdict["ranks"])


@each("zoo")
def test_the_zoo(lab, case):
    check(run_case(lab, case, "10s"), case)


@pytest.mark.parametrize("fault", ["sleep", "never-joins"])
def test_a_time_out_of_the_jobs_own_is_blamed_on_the_awaited_rank(lab, fault):
    run = lab.run(
        "-H n1,n2", "python3", lab.jobs / "zoo/train.py", f"--fault={fault}", "--at-rank=1", "--timeout=20", status=1
    )
    assert (run.verdict["class"], run.verdict["ranks"]) == ("hang" if fault == "sleep" else "rendezvous", [1])


@each("pipeline")
def test_the_pipeline(lab, case):
    check(run_case(lab, case, "5s"), case)
