"""A trainer that is installed in site-packages is the user's own code. The libraries beside it are not."""

import shutil
import subprocess
import sys

import pytest

from cases import await_class, check_report, culprit

PACKAGES = {
    "acme/__init__.py": "",
    "acme/train.py": """import logging, sys, time
import mesh
from acme import data

def main():
    fault, history = sys.argv[1:]
    mesh.join()
    if history == "handled-traceback":
        try:
            data.read_cache()
        except KeyError:
            logging.exception("the cache is cold")
    for step in range(100):
        mesh.meet()
        print(f"step {step} loss 0.5")
        time.sleep(0.02)
    data.load_shard(fault if mesh.RANK == 1 else "none")
    mesh.meet()

if __name__ == "__main__":
    main()
""",
    "acme/data.py": """import blobstore

def load_shard(fault):
    return blobstore.fetch(fault)

def read_cache():
    raise KeyError("no cached index")
""",
    "blobstore/__init__.py": """import time

def fetch(fault):
    if fault == "exception":
        raise ValueError("the shard has no header")
    for _ in range(50 if fault == "slow" else 0):
        time.sleep(0.02)
    if fault == "hang":
        time.sleep(3600)
""",
}
# As pip writes it.
CONSOLE_SCRIPT = """#!{python}
import sys
from acme.train import main
if __name__ == "__main__":
    sys.exit(main())
"""
pytestmark = pytest.mark.parametrize("history", ["clean", "handled-traceback"])


@pytest.fixture(params=["module", "console-script"])
def trainer(request, here):
    """The command that starts it, in a virtual environment of its own."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", here.work / "venv"], check=True)
    [packages] = here.work.glob("venv/lib/python3.*/site-packages")
    for name, text in PACKAGES.items():
        here.script(packages / name, text)
    shutil.copy(here.jobs / "mesh.py", packages)
    python = here.work / "venv/bin/python3"
    if request.param == "module":
        return [python, "-m", "acme.train"]
    return [here.script("venv/bin/acme-train", CONSOLE_SCRIPT.format(python=python))]


def check_own_line(verdict, kind):
    assert culprit(verdict) == (kind, [1], "load_shard")
    assert verdict["location"]["file"].endswith("site-packages/acme/data.py")
    assert verdict["location"]["line"] == 4


def test_a_hang_gives_the_trainers_own_line(here, trainer, history):
    run = here.start("-N 2 --hang-timeout 2s", *trainer, "hang", history)
    live = await_class(run, "hang", "exception")
    here.call("stop", run.directory)
    for verdict in (live, run.wait(143).verdict):
        check_own_line(verdict, "hang")
    check_report(run)


def test_an_exception_gives_the_trainers_own_line(here, trainer, history):
    run = here.run("-N 2", *trainer, "exception", history, status=1)
    check_own_line(run.verdict, "exception")
    assert run.verdict["log_line"] == "ValueError: the shard has no header"
    check_report(run)


def test_a_healthy_trainer_is_healthy(here, trainer, history):
    run = here.run("-N 2 --hang-timeout 3s", *trainer, "slow", history)
    assert run.verdict["class"] == "none"
    assert "Verdict:" not in run.errors
    check_report(run)
