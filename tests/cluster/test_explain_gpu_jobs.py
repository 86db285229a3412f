"""`explain`, on what torchrun printed for cases of the virtual GPU, with a time-out of 10 s for NCCL's calls."""

import tarfile
from pathlib import Path

import pytest

from cases import explained
from runs import ROOT
from virtual_gpu import CASES

ARCHIVE = ROOT / "tests/data/gpu-logs.tar.xz"
with tarfile.open(ARCHIVE) as listed:
    NAMES = [Path(name).stem for name in listed.getnames()]
# In these logs every rank times out, and `explain` finds nothing that tells the ranks apart.
WITHOUT_CULPRIT = {"endless-kernel", "group-order", "lost-gpu", "pipeline", "type-mismatch"}


@pytest.mark.parametrize("name", NAMES)
def test_the_log_of_a_gpu_job_gets_its_verdict(here, name):
    with tarfile.open(ARCHIVE) as logs:
        (here.work / "job.log").write_bytes(logs.extractfile(f"{name}.log").read())
    verdict = explained(here, "job.log")
    if name in WITHOUT_CULPRIT:
        assert (verdict["class"], verdict["ranks"], verdict["confidence"]) == ("hang", [], "possible")
    else:
        assert verdict["class"] in CASES[name]["class"]
        assert verdict["ranks"] == CASES[name]["culprit_ranks"]
