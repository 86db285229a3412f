"""What docs/security.md promises."""

import json
import os
import re
import shutil
import stat
import sys
from pathlib import Path

import pytest

from lab import UID, system

# Greets as a ZeroMQ peer without a key, asks as our own commands would, and prints all that comes back.
STRANGER = r"""
import socket, sys
greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
for words in (greeting + b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER", b"stop\n", b"stacks\n", b"\0" * 4096):
    name = sys.argv[1]
    with socket.socket(socket.AF_INET if name.isdigit() else socket.AF_UNIX) as peer:
        peer.settimeout(1)
        try:
            peer.connect(("127.0.0.1", int(name)) if name.isdigit() else name.replace("@", "\0"))
            peer.sendall(words)
            print(b"".join(iter(lambda: peer.recv(4096), b"")).hex())
        except OSError:
            print()
"""
OTHER_USER = ["setpriv", "--reuid=47124", "--regid=47124", "--clear-groups"]


def test_a_stranger_gets_nothing_from_any_socket_of_a_run(lab):
    run = lab.start("-H n1,n2", "python3", lab.jobs / "lockstep.py").await_text("in step", 2)
    for host, least in (("head", 3), ("n1", 4)):
        lines = system(*lab.on(host, ["ss", "-Hlptxn"])).splitlines()
        names = [line.split()[4] for line in lines if '"rankwatch' in line]
        assert len(names) >= least, lines
        for name in names:
            name = run.directory / "control.sock" if name.endswith("control.sock") else name.rsplit(":")[-1]
            for answer in system(*lab.on(host, [*OTHER_USER, sys.executable, "-c", STRANGER, name])).split():
                assert len(answer) <= 2 * 64 and answer.startswith("ff")  # ZeroMQ's greeting, the same for all
    assert run.ask("status")["state"] == "running"
    assert not run.events("snapshot_asked")
    (lab.work / "finish").touch()
    run.wait(0)


def test_the_keys_are_in_no_argument_variable_or_file_of_the_run(lab):
    (lab.home / ".bashrc").write_text(f'[ -z "$SSH_CONNECTION" ] || exec < <(exec tee {lab.work}/heard)\n')
    run = lab.start("-H n1", "sh", "-c", "echo ready; exec sleep 1000").await_text("ready")
    bootstrap = json.loads(re.findall(rb'\{"[ -~]*"secret_key"[^\n]*', (lab.work / "heard").read_bytes())[-1])
    assert run.ask("stacks")["ranks"]
    files = [Path(f"/proc/{pid}/{name}") for pid in lab.processes() for name in ("cmdline", "environ")]
    seen = b"".join(path.read_bytes() for path in files if path.exists())
    run.ask("stop")
    seen += b"".join(path.read_bytes() for path in [*run.directory.rglob("*"), *run.files] if path.is_file())
    assert bootstrap["run_id"].encode() in seen
    assert not [key for key in ("secret_key", "public_key", "coordinator_key") if bootstrap[key].encode() in seen]


def test_a_run_directory_is_private_whatever_the_umask(here):
    run = here.run("", "sh", "-c", "echo out; exit 1", status=1, umask=0)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [run.directory, *run.directory.rglob("*")]} == {0o600, 0o700}


@pytest.mark.parametrize("flaw", ["open", "foreign", "link", "open parent"])
def test_a_cached_agent_that_others_could_have_changed_is_not_run(lab, flaw):
    # The next place that the node tries is /tmp, so it gets one of its own.
    mounts = [f"--bind {lab.folder} /mnt", "-t tmpfs none /tmp", f"--mkdir --bind /mnt {lab.folder}"]
    lab.start_sshd("n1", mounts=[*mounts, f"--mkdir -t tmpfs none {lab.program.parents[1]}"])
    lab.run("-H n1", "true")
    cache = lab.scratch("n1") / f"rankwatch-{UID}"
    next(cache.glob("*/ld-linux*")).write_text(f"#!/bin/sh\ntouch {lab.work}/ran\n")
    if flaw == "foreign":
        os.chown(cache, UID + 1, UID)
    if flaw == "link":
        cache.symlink_to(shutil.move(cache, lab.work / "elsewhere"))
    else:
        (cache.parent if flaw == "open parent" else cache).chmod(0o777 if "open" in flaw else 0o755)
    assert f"] /tmp/rankwatch-{UID}/" in lab.run("-H n1", "sh", "-c", "echo $LD_PRELOAD").output
    assert not (lab.work / "ran").exists()
