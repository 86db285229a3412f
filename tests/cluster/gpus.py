"""Gives a lab's nodes stand-ins for GPUs, a kernel log and RDMA ports. tests/stand_ins has the libraries."""

import os
from pathlib import Path

from conftest import lacking
from lab import UID
from runs import TOOLS


class Gpus:
    def __init__(self, lab):
        self.lab = lab
        self.parts = lab.jobs.parent / "parts"
        if not (self.parts / "allreduce").exists():
            lacking("the stand-ins need the CUDA Toolkit, NCCL and nvml.h")
        self.folder = lab.work / "stand-ins"
        self.folder.mkdir()
        os.chown(self.folder, UID, UID)
        self.use_nccl("stand-in")

    def use_nccl(self, version):
        folder = {
            "stand-in": self.parts / "nccl",
            "installed": Path((self.parts / "installed-nccl").read_text().strip()),
        }
        folder = folder.get(version, TOOLS / f"nccl{version}/lib")
        if not folder.exists():
            lacking(f"NCCL {version} is not installed")
        self.options = f"-x STAND_INS={self.folder} -x LD_LIBRARY_PATH={self.parts}/driver:{folder}"

    def script(self, node, *lines):
        """Adds lines to what the node's GPUs do."""
        with (self.folder / node).open("a") as file:
            file.write("".join(f"{line}\n" for line in lines))

    def start(self, arguments="", options=""):
        options = f"-H n1:2,n2:2 --hang-timeout 4s --on-hang kill {self.options} {options}"
        return self.lab.start(options, self.parts / "allreduce", *arguments.split())

    def kernel_log(self, node):
        """Returns a file whose lines the node finds in /dev/kmsg."""
        log = self.folder / f"kmsg-{node}"
        log.write_text("")
        self.lab.start_sshd(node, mounts=[f"--bind {log} /dev/kmsg"])
        return log

    def rdma_port(self, node):
        """Returns the folder of an active port in the node's sysfs."""
        port = self.folder / f"class-{node}/infiniband/mlx5_0/ports/1"
        (port / "counters").mkdir(parents=True)
        for name, text in {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "counters/link_downed": "3"}.items():
            (port / name).write_text(text + "\n")
        self.lab.start_sshd(node, mounts=[f"--bind {port.parents[3]} /sys/class"])
        return port
