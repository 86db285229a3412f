"""`compare`, on runs and on logs."""

import json


def compare(site, *paths):
    result = json.loads(site.call("compare", "--format", "json", *paths).stdout)
    return {(one["topic"], one["name"]): (one["a"], one["b"]) for one in result["differences"]}, result[
        "output_parts_at"
    ]


def test_two_runs(here):
    job = here.script(
        "job", '#!/bin/sh\necho "$(date +%T.%N) pid $$ starts"\necho "mode $NCCL_ALGO"\n[ $NCCL_ALGO = Ring ]\n'
    )
    good = here.run("-N 1 -x NCCL_ALGO=Ring -x HF_TOKEN=first-secret", job).directory
    again = here.run("-N 1 -x NCCL_ALGO=Ring -x HF_TOKEN=first-secret", job).directory
    bad = here.run("-N 1 -x NCCL_ALGO=Tree -x HF_TOKEN=other-secret", job, "--fast", status=1).directory
    differences, parting = compare(here, good, bad)
    assert differences["variables", "NCCL_ALGO"] == ("Ring", "Tree")
    assert differences["verdict", "exit status"] == ("0", "1")
    assert differences["command", "command"] == (str(job), f"{job} --fast")
    assert parting == {"speaker": "rank 0", "line": 2, "a": "mode Ring", "b": "mode Tree"}
    assert "-secret" not in str(differences)
    differences, parting = compare(here, good, again)
    assert ({key for key in differences if key[0] != "pace"}, parting) == (set(), None)
    assert "NCCL_ALGO: Ring in A, Tree in B" in here.call("compare", good, bad).stdout


def test_two_logs(here):
    def log(name, torch, pid, last):
        lines = [
            "Package Version",
            "------- -------",
            f"torch   {torch}",
            "numpy   2.1.0",
            "",
            f"[rank1]: 10:00:{pid} pid={pid} ready",
            f"[rank1]: {last}",
        ]
        return here.script(name, "\n".join(lines) + "\n")

    differences, _ = compare(
        here, log("a", "2.4.0", 11, "step 1"), log("b", "2.5.1", 22, "RuntimeError: CUDA out of memory")
    )
    assert differences["packages", "torch"] == ("2.4.0", "2.5.1")
    assert ("packages", "numpy") not in differences
    assert differences["verdict", "verdict"][1].startswith("gpu-oom")
    _, parting = compare(here, "a", log("c", "2.4.0", 33, "step 2"))
    assert parting == {"speaker": "rank 1", "line": 2, "a": "step 1", "b": "step 2"}
    assert "cannot read nothing" in here.call("compare", "a", "nothing", status=2).stderr
