"""Runs the CUDA PyTorch jobs of tests/virtual_gpu on a lab's two nodes."""

import json
import os

from lab import UID
from runs import BUILD, ROOT, TOOLS

SOURCE = ROOT / "tests/virtual_gpu"
PYTHON = TOOLS / "cuda-torch/bin/python"
CASES = {case["name"]: case for case in json.loads((SOURCE / "truth.json").read_text())["cases"]}


def why_missing():
    if PYTHON.exists() and (BUILD / "tests/parts/virtual-gpu/lib/libvgpu-nccl.so").exists():
        return None
    return "the virtual GPU is not built; `scripts/deps --test` gets what it needs"


def line_of(function):
    """The number of the last line of a function of train.py, which is where the stuck ones wait."""
    lines = (SOURCE / "train.py").read_text().splitlines()
    return lines.index("", lines.index(f"def {function}():"))


def verdict_so_far(run):
    return run.verdict if (run.directory / "report.json").exists() else {"class": "none"}


class VirtualGpus:
    """Two GPUs on each of n1 and n2, for one job."""

    def __init__(self, lab):
        self.lab = lab
        self.prefix = lab.jobs.parent / "parts/virtual-gpu"
        self.state = lab.work / "gpus"
        self.state.mkdir()
        os.chown(self.state, UID, UID)
        for name in ("run", "train.py", "patterns.py"):
            lab.script(name, (SOURCE / name).read_text())

    def start(self, name, options=""):
        """Starts a case of truth.json. The case's own options come last."""
        case = CASES[name]
        options = " ".join([options, *case.get("options", [])])
        return self.start_job(options, PYTHON, self.lab.work / case["program"], *case["args"])

    def start_job(self, options, *command):
        variables = f"-x VGPU_STATE={self.state} -x VGPU_WAIT=yield -x LD_LIBRARY_PATH={self.prefix}/lib/nvml"
        return self.lab.start(f"-H n1:2,n2:2 {variables} {options}", self.lab.work / "run", self.prefix, *command)

    def fault_time(self):
        """When the case's fault struck, as time.time() counts, or None."""
        mark = self.state / "fault"
        return mark.stat().st_mtime if mark.exists() else None
