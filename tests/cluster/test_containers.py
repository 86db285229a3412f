"""Ranks that run in containers, and rankwatch in one: stacks, the user's line, the preloaded library, and memory."""

import shutil
import subprocess
from pathlib import Path

import pytest

from containers import RUNTIMES, Containers
from lab import system
from peers import tool
from runs import until
from test_deaths import memory_limit  # noqa: F401
from test_stacks import PROGRAM, python_frames

ALL_THREADS = [[("größe", 3), ("through_c", 10), ("<module>", 14)], [("in_child", 5), ("<module>", 12)], [("spin", 7)]]
HANGS = "-H n1,n2 --hang-timeout 2s --on-hang kill --grace 1s"
STUCK = "import threading\ndef load_shard():\n    threading.Event().wait()\nif step > 5: load_shard()\n"


@pytest.fixture
def containers(lab):
    return Containers(lab)


def python_threads(run):
    return [frames for frames in python_frames(run) if frames]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_all_threads_in_another_pid_namespace_have_python_frames(lab, containers, runtime):
    run = lab.start("--grace 1s", *getattr(containers, runtime)(), "python3", "-u", lab.script("job.py", PROGRAM))
    run.await_text("ready")
    until(lambda: python_threads(run) == ALL_THREADS, 30)
    run.ask("stop")
    assert "ld.so" not in run.wait().errors


def assert_names_the_users_line(run):
    assert (run.verdict["class"], run.verdict["ranks"]) == ("hang", [1])
    assert (run.verdict["location"]["function"], run.verdict["location"]["line"]) == ("load_shard", 3)
    assert "ld.so" not in run.errors


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_hang_in_a_container_has_the_users_line(lab, containers, runtime):
    lab.script("do-1", STUCK)
    run = lab.run(HANGS, *getattr(containers, runtime)(), "python3", lab.jobs / "lockstep.py", status=124)
    assert_names_the_users_line(run)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--containall"]], ids=["plain", "containall"])
def test_so_it_has_with_less_or_more_of_apptainers_isolation(lab, containers, options):
    lab.script("do-1", STUCK)
    passes = (
        'for name in RANK WORLD_SIZE MASTER_ADDR MASTER_PORT; do export APPTAINERENV_$name=${!name}; done; exec "$@"'
    )
    command = ["bash", "-c", passes, "-", *containers.apptainer(options), "python3", lab.jobs / "lockstep.py"]
    assert_names_the_users_line(lab.run(HANGS, *command, status=124))


# The last program is started by a shell that libc runs, with no call that the library stands in for.
SHOWS_LIBRARY = """import os
print([os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")], flush=True)
os.system("grep -c -m 1 librankwatch /proc/self/maps; echo $LD_PRELOAD")
"""
USERS_LIBRARY = "/usr/lib/x86_64-linux-gnu/libm.so.6"


def library_in(lab, container):
    """How often a grandchild in the container has our library loaded, and its LD_PRELOAD."""
    run = lab.run(f"-H n1 -x LD_PRELOAD={USERS_LIBRARY}", *container, "python3", "-c", SHOWS_LIBRARY)
    assert "ld.so" not in run.errors
    descriptors, count, variable = (line.split("] ", 1)[1] for line in run.output.splitlines())
    assert "librankwatch" not in descriptors
    return int(count), variable.split(":")


@pytest.mark.parametrize("runtime", RUNTIMES[:2])
def test_the_library_follows_the_job_into_a_container(lab, containers, runtime):
    count, (users, ours) = library_in(lab, getattr(containers, runtime)())
    assert (count, users) == (1, USERS_LIBRARY)
    assert ours.startswith("/tmp/rankwatch-library-")


def test_the_library_stays_behind_quietly_where_it_cannot_be_loaded(lab, containers):
    read_only = containers.bubblewrap("--remount-ro", "/dev", temporary=[])
    assert library_in(lab, read_only) == (0, [USERS_LIBRARY])
    # Here it would stop every program, since a library that it needs is missing.
    needed = Path("/usr/lib/x86_64-linux-gnu")
    bare = ["--tmpfs", needed, *("--ro-bind", needed / "libc.so.6", needed / "libc.so.6")]
    bare += ["--ro-bind", needed / "ld-linux-x86-64.so.2", needed / "ld-linux-x86-64.so.2"]
    run = lab.run("-H n1", *containers.bubblewrap(*bare), "sh", "-c", "echo preloaded: $LD_PRELOAD")
    assert run.lines == ["[n1:0] preloaded:"]
    assert "ld.so" not in run.errors


# It hides our library's file, as entering a container would, and then starts programs.
LOSES_LIBRARY = """import ctypes, os, subprocess
subprocess.run(["mount", "-t", "tmpfs", "none", os.path.dirname(os.environ["LD_PRELOAD"])], check=True)
subprocess.run(["true"], check=True)
for program in ("./missing", "/etc/passwd"):
    try:
        subprocess.run([program])
    except OSError as error:
        print(type(error).__name__, flush=True)
getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
print(getenv(b"LD_PRELOAD") == os.environb[b"LD_PRELOAD"], flush=True)
os.execve("/usr/bin/grep", ["grep", "-c", "-m", "1", "librankwatch", "/proc/self/maps"], os.environ)
"""


def test_exec_keeps_its_results_and_the_parents_variables_once_the_file_is_gone(lab):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "-"]
    run = lab.run("-H n1", *private, "python3", "-c", LOSES_LIBRARY)
    assert run.output.split()[1::2] == ["FileNotFoundError", "PermissionError", "True", "1"]
    assert "ld.so" not in run.errors


def test_a_copy_that_others_could_have_changed_is_not_loaded(lab, containers):
    _, (_, first) = library_in(lab, containers.bubblewrap())
    _, (_, second) = library_in(lab, containers.bubblewrap("--perms", "0777", "--dir", Path(first).parent))
    assert second.startswith("/dev/shm/rankwatch-library-")


@pytest.mark.parametrize("runtime", RUNTIMES[:2])
@pytest.mark.parametrize(("way", "status", "function"), [("null", 139, "write_through_null"), ("abort", 134, "main")])
def test_a_crash_in_a_container_has_its_stack(lab, containers, runtime, way, status, function):
    system("cc", "-g", "-o", lab.work / "crash", lab.jobs / "crash.c")
    run = lab.run("-H n1", *getattr(containers, runtime)(), "./crash", way, status=status)
    assert (run.verdict["class"], run.verdict["location"]["function"]) == ("crash", function)


def test_python_that_is_started_through_the_loader_has_frames(here):
    command = ["/lib64/ld-linux-x86-64.so.2", "/usr/bin/python3", here.script("job.py", PROGRAM)]
    run = here.start("", *command).await_text("ready")
    until(lambda: python_threads(run) == ALL_THREADS, 30)
    run.ask("stop")


def test_python_that_is_embedded_and_stripped_has_frames(here):
    # The distribution's Python is stripped and has the interpreter linked in. This copy exports it by no known name.
    program = Path(shutil.copy("/usr/bin/python3", here.work / "application"))
    content = program.read_bytes()
    assert b"\0_PyRuntime\0" in content
    program.write_bytes(
        content.replace(b"\0_PyRuntime\0", b"\0_NoRuntime\0").replace(b"\0Py_Version\0", b"\0No_Version\0")
    )
    run = here.start("-x PYTHONHOME=/usr", program, here.script("job.py", PROGRAM)).await_text("ready")
    until(lambda: python_threads(run) == ALL_THREADS, 30)
    run.ask("stop")


def test_the_oom_killer_is_named_in_a_container_that_sees_only_its_own_control_group(memory_limit, here):  # noqa: F811
    group = memory_limit.parent
    top = subprocess.check_output(["findmnt", "-n", "-o", "TARGET", "--target", group], text=True).strip()
    container = [tool("bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--bind", group, top]
    grows = f"open('{top}/cgroup.procs', 'w').write('0')\nsys.heap = [*getattr(sys, 'heap', []), b'x' * (1 << 20)]"
    # The rank joins the group late, so it grows slowly enough for the agent to find it there.
    here.script("do-1", grows)
    run = here.run("-N 2", "python3", here.jobs / "lockstep.py", before=container, status=137)
    assert (run.verdict["class"], run.verdict["ranks"], run.verdict["confidence"]) == ("host-oom", [1], "likely")


def test_a_rank_keeps_its_control_group_while_it_exits(memory_limit, here):  # noqa: F811
    # The kernel's log names no process of a container. The main thread exits first, so that the exit takes seconds.
    container = [tool("bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"]
    joins = ["sh", "-c", f'echo 0 > {memory_limit} && exec "$@"', "sh"]
    job = here.script(
        "grow.py",
        "import ctypes, threading, time\n"
        "def grow(heap):\n"
        "    while True:\n"
        "        heap.append(b'x' * (1 << 20))\n"
        "        time.sleep(0.02)\n"
        "threading.Thread(target=grow, args=([],)).start()\n"
        "ctypes.CDLL(None).pthread_exit(None)\n",
    )
    run = here.run("-N 1", "python3", job, before=[*joins, *container], status=137)
    assert (run.verdict["class"], run.verdict["confidence"]) == ("host-oom", "likely")


def test_a_wait_on_a_connection_through_nat_is_a_wait_for_the_rank_at_its_other_end(lab):
    lab.ip("n2", "addr add 10.77.0.102/24 dev eth0")
    rule = "type nat hook postrouting priority 100; tcp dport 29500 snat to 10.77.0.102"
    system(*lab.on("n2", ["nft", "-f", "-"]), input=f"table ip lab {{ chain out {{ {rule}; }}; }}")
    lab.script("do-1", STUCK)
    run = lab.run(f"{HANGS} --master-port 29500", "python3", lab.jobs / "lockstep.py", status=124)
    assert_names_the_users_line(run)
