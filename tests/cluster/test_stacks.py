"""Reading stacks: every Python version, threads, children and native code, and never at a rank's expense."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import lacking
from lab import system
from runs import OTHER_PYTHONS, TOOLS, parent_of, stat_of, until
from waits import has_all_waits

PROGRAM = """import os, threading, time
def größe():
    time.sleep(1000)
def in_child():
    os.read(os.pipe()[0], 1)
def spin():
    while True: pass
def through_c(_):
    print("ready")
    größe()
if os.fork() == 0:
    in_child()
threading.Thread(target=spin).start()
sorted([1], key=through_c)
"""


def python_frames(run):
    [rank] = run.ask("stacks")["ranks"]
    return sorted(
        [(frame["function"], frame["line"]) for frame in thread["stack"] if (frame["file"] or "").endswith("job.py")]
        for thread in rank["threads"]
    )


@pytest.mark.parametrize("version", [*OTHER_PYTHONS, "ours", "the distribution's"])
def test_python_frames_of_all_threads_and_children(here, version):
    interpreters = {"ours": sys.executable, "the distribution's": "/usr/bin/python3"}
    python = interpreters.get(version, TOOLS / f"python{version}/bin/python")
    if not os.path.exists(python):
        lacking(f"Python {version} comes from conda-forge")
    run = here.start("", python, here.script("job.py", PROGRAM)).await_text("ready")
    expected = [[("größe", 3), ("through_c", 10), ("<module>", 14)], [("in_child", 5), ("<module>", 12)], [("spin", 7)]]
    until(lambda: python_frames(run) == expected, 30)
    run.ask("stop")


def test_a_python_of_an_unknown_version_is_said_to_be_so(here):
    source = """
        #include <unistd.h>
        char _PyRuntime[4096];
        const unsigned long Py_Version = 3 << 24 | 99 << 16;
        int main(void) { int ends[2]; return pipe(ends) || read(ends[0], ends, 1); }
    """
    system("cc", "-rdynamic", "-o", here.work / "python3.99", here.script("python.c", source))
    run = here.run("--hang-timeout 1s --on-hang kill", "./python3.99", status=124)
    assert "this is Python 3.99" in run.errors
    assert "this is Python 3.99" in here.call("stacks", run.directory).stdout


def test_the_packages_of_a_free_threaded_python_are_listed(here):
    python = TOOLS / "python3.14t/bin/python3.14"
    if not python.exists():
        lacking("a free-threaded Python comes from conda-forge")
    system(python, "-m", "venv", "--without-pip", here.work / "venv")
    here.script("venv/lib/python3.14t/site-packages/kernels-1.2.dist-info", "")
    run = here.run("", here.work / "venv/bin/python", "-c", "import time; time.sleep(1); exit(1)", status=1)
    assert any(one["event"]["facts"].get("package kernels") == "1.2" for one in run.events("inventory"))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_native_stacks_are_whole_in_every_kind_of_wait(here, level):
    system("cc", "-g", level, "-pthread", "-o", here.work / "waits", here.jobs / "waits.c")
    run = here.start("", "./waits").await_text("ready")
    until(lambda: has_all_waits(run, here.jobs / "waits.c"), 30)
    run.ask("stop")


def test_native_frames_are_merged_between_python_frames(here):
    program = """import ctypes, time
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(a, b):
    print("ready")
    time.sleep(1000)
ctypes.CDLL(None).qsort(ctypes.create_string_buffer(2), 2, 1, compare)
"""
    run = here.start("", "python3", here.script("job.py", program)).await_text("ready")
    names = [frame["function"] for frame in run.ask("stacks")["ranks"][0]["threads"][0]["stack"]]
    run.ask("stop")
    assert names.index("compare") < next(place for place, name in enumerate(names) if "qsort" in name)
    assert names[-1] == "<module>"


def test_looking_does_not_cut_a_ranks_system_calls_short(here):
    program = """import ctypes, select
nothing = select.epoll()
print("ready")
print("woke", ctypes.CDLL(None).epoll_wait(nothing.fileno(), bytes(64), 1, -1))
"""
    run = here.start("", "python3", "-c", program).await_text("ready")
    for _ in range(5):
        assert run.ask("stacks")["ranks"]
    assert run.ask("stop")["exit_status"] == 143
    assert "woke" not in run.wait().output


def test_a_rank_runs_on_when_its_probes_are_killed(here):
    run = here.start("", "python3", "-c", "print('ready')\nwhile True: pass").await_text("ready")
    rank = run.pid_of(0)
    agent = parent_of(rank)
    killed = 0
    while killed < 5:
        request = here.spawn(["stacks", run.directory], stdout=subprocess.DEVNULL)
        # A probe lives for milliseconds, so only the newest processes are looked at.
        while request.poll() is None:
            newest = int(Path("/proc/loadavg").read_text().split()[-1])
            for pid in range(newest, newest - 8, -1):
                if (stat := stat_of(pid)) and stat[0] == "rankwatch-probe" and int(stat[2]) == agent:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                        killed += 1
        assert request.returncode == 0
    until(lambda: stat_of(rank)[1] == "R")
    until(lambda: run.ask("stacks")["ranks"][0]["threads"][0]["stack"])
    run.ask("stop")
