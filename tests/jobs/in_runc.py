"""Runs a command with runc, as `docker run --network host --read-only --cap-drop ALL --tmpfs /tmp` would.

It needs no root. The command is the container's first process.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

# As with `docker run -e`, only these reach the container.
VARIABLES = ("PATH", "RANK", "WORLD_SIZE", "MASTER_", "GLOO_", "OMP_", "SLURM_", "TEST_MARK", "RANKWATCH_SECRET")
# Docker's default filter refuses these, among others, to a process without capabilities.
REFUSED_CALLS = ["bpf", "kcmp", "mount", "perf_event_open", "pidfd_getfd", "setns", "syslog", "unshare"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runc", required=True)
parser.add_argument("--root", required=True)
parser.add_argument("--bind", action="append", default=[], metavar="SOURCE:TARGET:ro|rw")
parser.add_argument("command", nargs="+")
arguments = parser.parse_args()

mounts = [{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs"}]
mounts += [{"destination": path, "type": "tmpfs", "options": ["noexec", "mode=1777"]} for path in ("/tmp", "/dev/shm")]
for bind in arguments.bind:
    source, target, mode = bind.split(":")
    mounts.append({"destination": target, "source": source, "type": "bind", "options": ["rbind", mode]})
configuration = {
    "ociVersion": "1.0.2",
    "root": {"path": arguments.root, "readonly": True},
    "mounts": [{"source": mount["type"], **mount} for mount in mounts],
    "process": {
        "args": arguments.command,
        "cwd": os.getcwd(),
        "env": [f"{name}={value}" for name, value in os.environ.items() if name.startswith(VARIABLES)],
        "user": {"uid": 0, "gid": 0},
        "capabilities": {},
        "noNewPrivileges": True,
    },
    "linux": {
        "namespaces": [{"type": kind} for kind in ("user", "pid", "mount", "ipc")],
        "uidMappings": [{"containerID": 0, "hostID": os.getuid(), "size": 1}],
        "gidMappings": [{"containerID": 0, "hostID": os.getgid(), "size": 1}],
        "seccomp": {
            "defaultAction": "SCMP_ACT_ALLOW",
            "syscalls": [{"names": REFUSED_CALLS, "action": "SCMP_ACT_ERRNO"}],
        },
    },
}
bundle = tempfile.mkdtemp(prefix="bundle-", dir=".")
Path(bundle, "config.json").write_text(json.dumps(configuration))
os.execv(arguments.runc, ["runc", "--root", f"{bundle}/state", "run", "--bundle", bundle, f"job-{os.getpid()}"])
