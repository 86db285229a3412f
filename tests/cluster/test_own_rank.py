"""Reading from outside what a process knows of its rank: its variables as they are now, and its group in PyTorch."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from conftest import lacking
from lab import system
from runs import OTHER_PYTHONS, TOOLS

LOADER = "/lib64/ld-linux-x86-64.so.2"


@pytest.fixture
def read(installed):
    return lambda pid: json.loads(system(installed / "parts/own-rank", pid))


@contextlib.contextmanager
def started(*command, env=None):
    """The process says "ready" after each step, and takes the next when it gets a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env or {}, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def step(process):
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "ready\n"


SETS_VARIABLES = r"""
#include <stdio.h>
#include <stdlib.h>
extern char** environ;
static void pause_for_line(void) { puts("ready"); fflush(stdout); getchar(); }
int main(void) {
  setenv("RANK", "5", 1);
  unsetenv("GONE");
  pause_for_line();
#ifdef BREAKS_LIST
  environ[1] = (char*)8;
#endif
  pause_for_line();
}
"""


@pytest.mark.parametrize(
    ("options", "before"), [("", []), ("", [LOADER]), ("-DBREAKS_LIST -no-pie -Wl,--hash-style=sysv", [])]
)
def test_variables_that_were_set_after_exec_are_seen(read, tmp_path, options, before):
    system("cc", "-x", "c", "-", "-o", tmp_path / "job", *options.split(), input=SETS_VARIABLES)
    with started(*before, tmp_path / "job", env={"RANK": "0", "GONE": "1", "LONG": "a=b" * 9000}) as process:
        assert read(process.pid)["environment"] == {"RANK": "5", "LONG": "a=b" * 9000}
        assert read(process.pid)["group"] is None
        step(process)
        assert (read(process.pid)["environment"] is None) == ("BREAKS_LIST" in options)
    assert read(process.pid)["environment"] is None


# It lays out what PyTorch has. A float keeps its value where an instance of pybind11's has the pointer to its object.
IMITATES_TORCH = """import ctypes, os, struct, sys, types
group = (ctypes.c_int * 16)(0, 0, 1, 1, 0, 0, 6, 8)
[instance] = struct.unpack("d", struct.pack("P", ctypes.addressof(group)))
module = sys.modules["torch.distributed.distributed_c10d"] = types.ModuleType("c10d")
module._pg_group_ranks = {"destroyed": {}, instance: dict.fromkeys(range(8))}
del module._pg_group_ranks["destroyed"]
os.environ["RANK"] = "6"
input("ready\\n")
"""


@pytest.mark.parametrize("version", [*OTHER_PYTHONS, "the distribution's"])
def test_the_modules_of_every_python_are_found(read, version):
    python = "/usr/bin/python3" if version == "the distribution's" else TOOLS / f"python{version}/bin/python"
    if not os.path.exists(python):
        lacking(f"Python {version} comes from conda-forge")
    with started(python, "-c", IMITATES_TORCH) as process:
        found = read(process.pid)
        assert (found["group"], found["environment"]["RANK"]) == ([6, 8], "6")


# PyTorch's own stand-in for a backend makes a real ProcessGroup without peers.
JOINS_GROUPS = """import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
input("ready\\n")
dist.init_process_group("fake", store=FakeStore(), rank=5, world_size=7)
dist.new_group([4, 5])
input("ready\\n")
dist.destroy_process_group()
input("ready\\n")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
input("ready\\n")
"""


@pytest.mark.heavy
def test_a_rank_that_was_only_an_argument_is_read_from_pytorch(read):
    with started(sys.executable, "-c", JOINS_GROUPS, env={"GLOO_SOCKET_IFNAME": "lo"}) as process:
        assert read(process.pid)["group"] is None
        for expected in ([5, 7], None, [0, 1]):
            step(process)
            assert read(process.pid)["group"] == expected
