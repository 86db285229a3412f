"""Getting the agent onto a node, and its way back to the launcher."""

import os
import re
import shutil
import signal
import stat
import subprocess

import pytest

from conftest import lacking
from lab import system
from peers import tool
from runs import TOOLS, until


def test_the_agent_is_uploaded_once_to_a_private_place_and_mended_when_damaged(lab):
    lab.run("-H n1", "true")
    [agent] = lab.scratch("n1").glob("rankwatch-*/*/rankwatch-agent")
    assert stat.S_IMODE(agent.parents[1].stat().st_mode) == 0o700
    inode = agent.stat().st_ino
    lab.run("-H n1", "true")
    assert agent.stat().st_ino == inode
    (agent.parent / "libm.so.6").unlink()
    lab.run("-H n1", "true")
    assert (agent.parent / "libm.so.6").exists()


def old_node(lab, tmp_options):
    """Makes n2 a machine with glibc 2.17, busybox and nothing else."""
    libraries = next((TOOLS / "sysroot").glob("*/sysroot/lib64"), None)
    if not libraries:
        lacking("the old glibc comes from conda-forge")
    root = lab.folder / "old"
    for name in ("bin", "lib64", "proc", "dev", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    for name in ("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libpthread.so.0"):
        shutil.copy(libraries / name, root / "lib64")
    shutil.copy(shutil.which("busybox"), root / "bin")
    system("chroot", root, "/bin/busybox", "--install", "-s", "/bin")
    (root / "bin/bash").write_text('#!/bin/sh\nexec /bin/sh "$@"\n')
    (root / "bin/bash").chmod(0o755)
    system("gcc", "-g", f"--sysroot={libraries.parent}", "-o", root / "crash", lab.jobs / "crash.c", "-nostdlib",
           *(next(libraries.parent.glob(f"**/{name}")) for name in ("crt1.o", "crti.o", "libc_nonshared.a", "crtn.o")),
           libraries / "libc.so.6", "-no-pie")  # fmt: skip
    mounts = [f"--rbind /{name} {root}/{name}" for name in ("proc", "dev")]
    mounts += [f"-t tmpfs -o {tmp_options} none {root}/tmp", f"-t tmpfs none {root}/var/tmp"]
    lab.start_sshd(
        "n2", "ChrootDirectory=/mnt", mounts=["-t tmpfs -o mode=755 none /mnt", *mounts, f"--rbind {root} /mnt"]
    )


def test_a_bare_node_with_an_old_glibc_runs_the_agent_and_gives_crash_stacks(lab):
    old_node(lab, "exec")
    run = lab.run("-H n2 --chdir /", "/crash", status=139)
    assert run.verdict["location"]["function"] == "write_through_null"


@pytest.mark.parametrize("options", ["noexec", "size=1m"])
def test_a_place_that_cannot_hold_the_agent_is_passed_over(lab, options):
    old_node(lab, options)
    assert "/var/tmp/rankwatch-" in lab.run("-H n2 --chdir /", "sh", "-c", "echo $LD_PRELOAD").output


def test_banners_and_chatty_start_up_files_do_no_harm(lab):
    (lab.home / ".bashrc").write_text("echo Welcome; echo 10.0.0.9 >&2; printf 'no line end'\n")
    for node in lab.nodes:
        lab.start_sshd(node, f"Banner={lab.script('banner', 'Authorised use only')}")
    run = lab.run("-H n1,n2", "sh", "-c", "echo $MASTER_ADDR")
    assert run.lines == ["[n1:0] 10.77.0.1", "[n2:1] 10.77.0.1"]
    assert "Welcome" not in run.errors


def connections_to_launcher(lab, node):
    lines = system(*lab.on(node, ["ss", "-Htn", "state", "established", "dst", lab.address("head")])).splitlines()
    return [line for line in lines if not re.search(r":22\s", line)]


def test_a_node_that_cannot_reach_the_launcher_talks_through_ssh(lab):
    lab.drop("head", "ip saddr 10.77.0.2 tcp sport != 22")
    program = f"seq 200000; exec python3 {lab.jobs}/lockstep.py"
    run = lab.start("-H n1,n2", "sh", "-c", program).await_text("in step", 2)
    # An agent that can connect has its stream and its idle connection.
    assert [len(connections_to_launcher(lab, node)) for node in lab.nodes] == [2, 0]
    (lab.work / "finish").touch()
    assert len(run.wait(0).lines) == 400002


@pytest.mark.parametrize("tunnelled", [False, True])
def test_a_dropped_ssh_connection_ends_nothing(lab, tunnelled):
    if tunnelled:
        lab.drop("head", "tcp sport != 22")
    run = lab.start("-H n1,n2", "python3", lab.jobs / "lockstep.py").await_text("in step", 2)
    for pid in lab.pids_on("n2", "sshd"):
        os.kill(pid, signal.SIGKILL)
    until(lambda: len(run.ask("stacks")["ranks"]) == 2)
    (lab.work / "finish").touch()
    assert run.wait(0).verdict["class"] == "none"


def test_a_node_with_few_tools_gets_the_very_files_that_are_installed(lab):
    tools = lab.work / "tools"
    tools.mkdir()
    for name in ("sh", "ls", "mkdir", "chmod", "head", "cat", "wc", "rm", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    lab.start_sshd("n2", variables=f"PATH={tools}")
    assert lab.run("-H n1,n2", "/bin/echo", "here").lines == ["[n1:0] here", "[n2:1] here"]
    installed = {path.name: path.read_bytes() for path in (lab.program.parents[1] / "libexec/rankwatch").iterdir()}
    del installed["id"], installed["upload"]
    for node in lab.nodes:
        assert {path.name: path.read_bytes() for path in lab.scratch(node).glob("*/*/*")} == installed


def test_a_node_of_another_architecture_is_named(lab):
    lab.start_sshd("n2", mounts=["-t tmpfs none /proc/sys/kernel"], variables=f"PATH={lab.work}/tools:/usr/bin:/bin")
    lab.script("tools/uname", "#!/bin/sh\necho Linux ppc64le\n")
    errors = lab.run("-H n1,n2", "true", status=125).errors
    assert "n2" in errors and "it is ppc64le, and this rankwatch has agents only for Linux on x86_64" in errors


def test_an_upload_that_is_cut_short_leaves_no_partial_file(here):
    bundle = here.program.parents[1] / "libexec/rankwatch"
    upload = here.script("upload", "")
    upload.write_bytes((bundle / "upload").read_bytes()[:-100000])
    for name in ("drafts", "whole"):
        (here.work / name).mkdir()
    assert subprocess.run([upload, "drafts", "whole"], cwd=here.work).returncode == 1
    whole = {path.name: path.read_bytes() for path in (here.work / "whole").iterdir()}
    assert "libc.so.6" in whole
    assert "rankwatch-agent" not in whole
    assert all(content == (bundle / name).read_bytes() for name, content in whole.items())


@pytest.mark.parametrize("line", ["read -r answer", "exec zsh"])
def test_a_start_up_file_may_read_a_line_or_start_zsh(lab, line):
    (lab.home / ".bashrc").write_text(line + "\n")
    assert lab.run("-H n1", "hostname").lines == ["[n1:0] n1"]


def test_a_start_up_file_that_starts_tcsh_is_named(lab):
    (lab.home / ".bashrc").write_text(f"exec {tool('tcsh')}\n")
    assert "a start-up file there replaces the shell with" in lab.run("-H n1", "true", status=125).errors


def test_only_a_bundle_that_was_not_used_for_months_is_removed(lab):
    lab.run("-H n1", "true")
    [agent] = lab.scratch("n1").glob("rankwatch-*/*/rankwatch-agent")
    for name, days in (("old", 100), ("recent", 30)):
        system("cp", "-a", agent.parent, agent.parents[1] / name)
        system("touch", "-d", f"{days} days ago", agent.parents[1] / name / agent.name)
    lab.run("-H n1", "true")
    assert {path.name for path in agent.parents[1].iterdir()} == {agent.parent.name, "recent"}


def test_a_tunnelled_job_outlasts_a_restart_of_sshd(lab):
    lab.drop("head", "tcp sport != 22")
    run = lab.start("-H n1,n2", "python3", lab.jobs / "lockstep.py").await_text("in step", 2)
    lab.daemons["n2"].kill()
    for pid in lab.pids_on("n2", "sshd"):
        os.kill(pid, signal.SIGKILL)
    run.await_text("n2 does not answer")
    assert "a hang could go unseen" in run.ask("status")["verdict"]["summary"]
    lab.start_sshd("n2")
    run.await_text("n2 is back")
    (lab.work / "finish").touch()
    assert run.wait(0).verdict["class"] == "none"
