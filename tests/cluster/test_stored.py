"""What an earlier release has stored still opens. tests/unit/stored_runs_test.cc has more verdicts."""

import json
import subprocess
from itertools import groupby

from runs import ROOT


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
