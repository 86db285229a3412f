"""`rankwatch selftest` without a GPU. test_virtual_gpu.py runs it on the virtual one."""

import json
import subprocess
import tarfile

import pytest

# It stands in for a Python with PyTorch, whose every job ends well at once.
IDLE_PYTHON = """#!/bin/sh
[ "$3" != survey ] || echo '{"torch": "2.9.0", "gpus": 0}'
"""


def test_a_python_without_pytorch_is_named_as_the_reason(here):
    python = here.script("python", '#!/bin/sh\nexec python3 -I -S "$@"\n')
    errors = here.call("selftest", "--python", python, status=2).stderr
    assert "No module named 'torch'" in errors and "--python" in errors


def test_a_wrong_verdict_gives_status_1_and_a_bundle_that_opens(here):
    text = here.call("selftest", "--python", here.script("python", IDLE_PYTHON), "--out", "out", status=1).stdout
    assert "the jobs run on gloo" in text and "2 of 10 verdicts are right" in text
    assert "expected: hang, rank 1, in wait_for_data" in text
    with tarfile.open(here.work / "out/selftest.tgz") as bundle:
        assert not any(name.endswith(".state") for name in bundle.getnames())
    subprocess.run(["tar", "-xf", "out/selftest.tgz"], cwd=here.work, check=True)
    assert "Verdict: none" in here.call("report", "selftest/stuck-rank").stdout
    here.call("status", status=2)  # none of those runs has become the latest


@pytest.mark.slow
@pytest.mark.heavy
def test_every_verdict_is_right_on_gloo_across_two_hosts(lab):
    process = lab.spawn(["selftest", "-H", "n1,n2", "--format", "json"], stdout=subprocess.PIPE)
    result = json.loads(process.communicate(timeout=600)[0])["selftest"]
    assert [case for case in result["cases"] if case["result"] != "right"] == []
    assert (process.returncode, result["backend"], result["ranks"]) == (0, "gloo", 4)
    assert result["evidence"]["stacks"] and result["step_seconds"] > 0.01
