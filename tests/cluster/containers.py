"""Real containers for a lab's user: bubblewrap, Apptainer and runc. Each method gives the words before a command.

A container has its own PID and mount namespaces, no capabilities, a read-only root and a private /tmp. It shares its
node's network. Its image is this machine's /usr and /etc and the tests' Python. It sees the jobs and the working
directory, but neither the agent's folder nor the home.
"""

import sys

import pytest

from lab import UID, system
from peers import tool
from runs import TOOLS

PROGRAM_INSIDE = "/opt/rankwatch/bin/rankwatch"
# Only bubblewrap is installed for CI.
RUNTIMES = ["bubblewrap", *(pytest.param(name, marks=pytest.mark.slow) for name in ("apptainer", "runc"))]


def make_root(root, folders=()):
    """An image that is empty but for the places where this machine's folders will be mounted."""
    for name in ("usr", "etc", "proc", "sys", "dev", "tmp", "var/tmp", *folders):
        (root / str(name).lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")


class Containers:
    def __init__(self, lab):
        self.lab = lab
        self.root = lab.folder / "image"
        shown = dict.fromkeys(["/usr", "/etc", str(TOOLS), sys.prefix, str(lab.jobs)])
        self.mounts = [*((path, path, "ro") for path in shown), (lab.work, lab.work, "rw")]
        make_root(self.root, ["opt/rankwatch", *(target for _, target, _ in self.mounts)])
        system("chown", "-R", f"{UID}:{UID}", self.root)
        # Apptainer makes a mount point in its private /tmp only if the image has none there.
        self.bare_root = lab.folder / "bare-image"
        make_root(self.bare_root)

    def mount_rankwatch(self):
        """Puts the installed program at PROGRAM_INSIDE."""
        self.mounts.append((self.lab.program.parents[1], "/opt/rankwatch", "ro"))
        return self

    def binds(self):
        return [word for mount in self.mounts for word in ("--bind", ":".join(map(str, mount)))]

    def bubblewrap(self, *options, temporary=("--tmpfs", "/tmp", "--tmpfs", "/dev/shm")):
        words = [tool("bwrap"), "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--ro-bind", self.root, "/"]
        words += ["--proc", "/proc", "--dev", "/dev", *temporary]
        for source, target, mode in self.mounts:
            words += ["--ro-bind" if mode == "ro" else "--bind", source, target]
        return [*words, "--setenv", "TMPDIR", "/tmp", *options]

    def apptainer(self, options=("--contain", "--pid")):
        words = [tool("containers/bin/apptainer"), "--silent", "exec", *options, "--cwd", self.lab.work]
        return [*words, *self.binds(), "--env", f"PATH={self.lab.environment['PATH']},TMPDIR=/tmp", self.bare_root]

    def runc(self):
        script = self.lab.jobs / "in_runc.py"
        return ["python3", script, "--runc", tool("containers/bin/runc"), "--root", self.root, *self.binds(), "--"]
