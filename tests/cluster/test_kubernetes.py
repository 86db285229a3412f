"""examples/platforms/job.yaml on a real Kubernetes."""

import contextlib
import json
import secrets
import shlex
import shutil
import sys

import pytest

from conftest import folder, lacking
from kubernetes_lab import Kubernetes, why_no_kubernetes
from lab import why_unavailable
from runs import ROOT, until
from test_platforms import RECIPES

pytestmark = [pytest.mark.slow, pytest.mark.heavy]


@pytest.fixture
def kubernetes():
    if reason := why_unavailable() or why_no_kubernetes():
        lacking(reason)
    with folder() as path, contextlib.closing(Kubernetes(path)) as cluster:
        yield cluster.open()


def submit(kubernetes, installed, *arguments):
    """Applies the manifest without its GPUs, with short time-outs, and with mounts for what an image would hold."""
    text = (ROOT / "examples/platforms/job.yaml").read_text()
    text = text.replace("--hang-timeout=5m", "--hang-timeout=5s, --grace=2s").replace("per-node=8", "per-node=2")
    service, job = (
        json.loads(kubernetes.kubectl("create", "--dry-run=client", "--output=json", "--filename=-", input=part))
        for part in text.split("\n---\n")
    )
    work = kubernetes.folder / "work"
    work.mkdir()
    work.chmod(0o755)
    shutil.copy(installed / "jobs/recipe_job.py", work / "train.py")
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    mounts = {"/usr": "/usr", sys.prefix: sys.prefix, "/opt/rankwatch": installed / "prefix", "/work": work}
    for number, (target, source) in enumerate(mounts.items()):
        pod["volumes"].append({"name": f"image-{number}", "hostPath": {"path": str(source)}})
        container["volumeMounts"].append({"name": f"image-{number}", "mountPath": target, "readOnly": True})
    container["env"].append({"name": "PATH", "value": f"{sys.prefix}/bin:/usr/bin"})
    container.update(workingDir="/work", resources={}, args=[*container["args"], *arguments])
    kubernetes.kubectl("create", "secret", "generic", "rankwatch", f"--from-literal=secret={secrets.token_hex(24)}")
    for item in (service, job):
        kubernetes.kubectl("apply", "--filename=-", input=json.dumps(item))


def first_endings(kubernetes):
    """How the first container of each index has ended. Kubernetes deletes a pod soon after its Job has failed."""
    endings = {}

    def have_ended():
        for pod in kubernetes.get("pods")["items"]:
            for status in pod["status"].get("containerStatuses", []):
                if "terminated" in status["state"]:
                    endings.setdefault(pod["spec"]["hostname"], status["state"]["terminated"])
        return len(endings) == 2

    until(have_ended)
    return [endings["train-0"], endings["train-1"]]


def failures_of_job(kubernetes):
    conditions = kubernetes.get("job/train")["status"].get("conditions", [])
    return [condition["reason"] for condition in conditions if condition["type"] == "Failed"]


def test_a_hang_is_each_pods_termination_message_and_fails_the_job_by_its_policy(kubernetes, installed):
    submit(kubernetes, installed)
    for ending in first_endings(kubernetes):
        assert ending["exitCode"] == 124, ending
        assert ending["message"].startswith("hang ")
        assert "rank 3 on train-1" in ending["message"]
        assert "load_shard (train.py:" in ending["message"]
    assert until(lambda: failures_of_job(kubernetes)) == ["PodFailurePolicy"]
    assert "load_shard" in kubernetes.kubectl(*shlex.split(RECIPES["Indexed Job"])[1:])


def test_an_exception_is_each_pods_termination_message_and_leaves_the_job_its_retries(kubernetes, installed):
    submit(kubernetes, installed, "--raises")
    for ending in first_endings(kubernetes):
        assert ending["exitCode"] == 1, ending
        assert ending["message"].startswith("exception ")
        assert "rank 3 on train-1 raised KeyError in load_shard" in ending["message"]
    until(lambda: len(kubernetes.get("pods")["items"]) > 2)
    assert not failures_of_job(kubernetes)
