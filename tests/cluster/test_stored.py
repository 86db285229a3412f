"""Stored runs are judged again, with no cluster. tests/unit/verdicts/stored_runs_test.cc has more verdicts.

To add a run that got a wrong verdict, see tests/bench/score.py. Never regenerate a stored run: each also shows that
what an earlier release has stored still opens.
"""

import json
import subprocess
import sys
import tarfile
from itertools import groupby

import pytest

from cases import STORED, check_findings, stored_cases, verdict_marks, wrong_parts
from runs import ROOT

ARCHIVES = sorted(STORED.glob("*.tar.xz"))


def replay(site, archive, name):
    subprocess.run(["tar", "-xf", archive, name], cwd=site.work, check=True)
    return json.loads(site.call("report", name, "--format", "json").stdout)


@pytest.mark.parametrize(
    ("archive", "case"),
    [
        pytest.param(archive, case, id=f"{archive.name.split('.')[0]}-{case['name']}")
        for archive in ARCHIVES
        for case in stored_cases(archive)
    ],
)
def test_a_stored_run_gets_the_right_verdict(here, archive, case):
    report = replay(here, archive, case["name"])
    assert not wrong_parts(verdict_marks(report["verdict"], case)), json.dumps(report["verdict"], indent=2)
    assert case["class"] == ["none"] or report["verdict"]["advice"]
    check_findings(report)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_every_stored_run_has_an_answer(archive):
    with tarfile.open(archive) as runs:
        assert {name.split("/")[0] for name in runs.getnames()} == {case["name"] for case in stored_cases(archive)}


def test_one_command_stores_a_run_with_its_answer_and_without_this_machines_paths(here):
    run = here.run("", "python3", here.script("job.py", "def parse(): int('cat')\nparse()"), status=1)
    archive = here.work / "mine.tar.xz"
    for name in ("first", "second", "first"):
        command = ["--store", archive, "--from", run.directory, "--expect", "exception:0:parse", name]
        subprocess.run([sys.executable, ROOT / "tests/bench/score.py", *command], check=True)
    assert [case["name"] for case in stored_cases(archive)] == ["first", "second"]
    for case in stored_cases(archive):
        verdict = replay(here, archive, case["name"])["verdict"]
        assert not wrong_parts(verdict_marks(verdict, case))
        assert verdict["location"]["file"] == "/work/job.py"


def test_a_version_1_run_with_a_cut_log_and_like_ranks_opens_whole(here):
    # 72 ranks queue for a file lock that rank 40 holds. Its paths are shortened. Never regenerate it.
    subprocess.run(["tar", "-xf", ROOT / "tests/data/runs/crowd.tar.xz"], cwd=here.work, check=True)
    stored = json.loads((here.work / "crowd/report.json").read_text())["verdict"]
    report = json.loads(here.call("report", "crowd", "--format", "json").stdout)
    for verdict in (stored, report["verdict"]):
        assert (verdict["class"], verdict["ranks"], verdict["location"]["function"]) == ("hang", [40], "write_index")
    assert report["warnings"] == []

    assert '"rank":71,"processes_like"' in (here.work / "crowd/blobs/snapshot-1.node-0.stacks.json").read_text()
    [like] = json.loads(here.call("stacks", "crowd", "--rank", "71", "--format", "json").stdout)["ranks"]
    assert "take_turn" in [frame["function"] for frame in like["threads"][0]["stack"]]

    lines = here.call("logs", "crowd", "--rank", "5").stdout.splitlines()
    assert [line.split()[0] for line, _ in groupby(lines)] == ["first", "one", "[rankwatch:", "one", "last"]
    assert len(lines) == sum(path.read_text().count("\n") for path in (here.work / "crowd/logs").glob("rank-5.out*"))
