"""An emulated aarch64 node beside one of this machine's kind: stacks, verdicts, Yama and cgroup v2.

`scripts/bench aarch64` makes the build that these need, and runs them.
"""

import contextlib
import json
import shutil

import pytest

from conftest import folder, lacking
from emulated_node import SYSTEM, EmulatedNode
from lab import USER, Lab, system
from runs import BUILD, ROOT, until
from waits import has_all_waits

pytestmark = [pytest.mark.slow, pytest.mark.heavy]
KILL = "--hang-timeout 10s --on-hang kill"
BLOCK = "def never_answered():\n    os.read(os.pipe()[0], 1)\nnever_answered()"


@pytest.fixture(scope="module")
def machine(installed):
    if not SYSTEM.exists() or "build-aarch64" not in (BUILD / "CMakeCache.txt").read_text():
        lacking("these tests need the build of `scripts/bench aarch64`")
    with folder() as path, contextlib.closing(Lab(installed, path).open()) as lab:
        shutil.copy(ROOT / "build-aarch64/bin/rankwatch", path / "rankwatch-aarch64")
        with contextlib.closing(EmulatedNode(lab, "n2")) as node:
            yield node.await_boot()


@pytest.fixture
def node(machine):
    """Yama is set as Ubuntu sets it."""
    assert machine.shell("rm -f do-* finish; echo 1 > /proc/sys/kernel/yama/ptrace_scope").returncode == 0
    yield machine
    until(lambda: USER not in machine.shell("ps -o user").stdout)


def compiled(lab, source, *flags, name=None, compiler="gcc"):
    program = lab.work / (name or source.stem)
    system(f"aarch64-linux-gnu-{compiler}", "-g", "-pthread", *flags, "-o", program, source)
    return program


def test_a_hang_on_the_aarch64_node_of_a_mixed_job_is_named_with_its_variables(node):
    lab = node.lab
    run = lab.start(f"-H n1:2,n2:2 {KILL}", "/usr/bin/python3", lab.jobs / "lockstep.py").await_text("in step", 4)
    lab.script("do-3", BLOCK)
    verdict = run.wait(124).verdict
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("hang", [3], ["n2"])
    assert (verdict["location"]["function"], verdict["location"]["line"]) == ("never_answered", 2)


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -mbranch-protection=standard"])
def test_native_stacks_are_whole_in_every_kind_of_wait(node, flags):
    run = node.lab.start("-H n2", compiled(node.lab, node.lab.jobs / "waits.c", *flags.split())).await_text("ready")
    try:
        until(lambda: has_all_waits(run, node.lab.jobs / "waits.c"), 60)
    finally:
        run.ask("stop")


@pytest.mark.parametrize(
    ("way", "function"), [("null", "write_through_null"), ("overflow", "descend"), ("abort", "main")]
)
def test_a_crash_is_placed(node, way, function):
    run = node.lab.start("-H n2", compiled(node.lab, node.lab.jobs / "crash.c", "-O1"), way).wait()
    assert (run.verdict["class"], run.verdict["location"]["function"]) == ("crash", function)


def test_reading_stacks_changes_the_result_of_no_system_call(node):
    lab = node.lab
    run = lab.start("-H n2", compiled(lab, lab.jobs / "checks_calls.c")).await_text("up\n")
    seen = "".join(lab.call("stacks", run.directory).stdout for _ in range(30) if run.process.poll() is None)
    (lab.work / "finish").touch()
    assert (run.wait().lines, run.status) == (["[n2:0] up"], 0)
    assert "read_random_bytes" in seen


@pytest.mark.parametrize("source", ["throwing_torch.cc", "backend_recorders.cc"])
def test_the_flight_recorder_is_called_and_its_exception_is_caught(node, source):
    lab = node.lab
    flags = ["-shared", "-fPIC", "-Wl,-soname,libtorch_cpu.so"]
    compiled(lab, lab.jobs / source, *flags, name="libtorch_cpu.so", compiler="g++")
    program = "import ctypes, os, threading; ctypes.CDLL('./libtorch_cpu.so'); threading.Thread().start()"
    run = lab.run(f"-H n2 {KILL}", "/usr/bin/python3", "-c", f"{program}\n{BLOCK}", status=124)
    stacks = min((run.directory / "blobs").glob("*.stacks.json")).read_text()
    assert "unwound" in run.errors if source.startswith("throwing") else '"sequence":7,"call":"all_reduce"' in stacks


def test_the_aarch64_file_launches_and_watches_there(node):
    lab = node.lab
    lab.script("do-1", BLOCK)
    job = f"python3 {lab.jobs}/lockstep.py"
    both = f"for r in 0 1; do RANK=$r WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29400 {job} & done; wait"
    for verb, command in (("run -N 2", job), ("watch", f"sh -c '{both}'")):
        out = verb.split()[0]
        result = node.shell(f"../rankwatch-aarch64 {verb} {KILL} --out {out} -- {command}", USER)
        assert result.returncode == 124, result.stderr
        verdict = json.loads(lab.call("report", lab.work / out, "--format", "json").stdout)["verdict"]
        assert (verdict["class"], verdict["ranks"], verdict["location"]["function"]) == ("hang", [1], "never_answered")


def test_yama_is_named_where_it_forbids_stacks(node):
    lab = node.lab
    lab.script("sleeper.py", "import time; open('started', 'w'); time.sleep(1000)")
    pid = node.shell("RANK=0 WORLD_SIZE=1 python3 sleeper.py > /dev/null 2>&1 & echo $!", USER).stdout.strip()
    try:
        until((lab.work / "started").exists)
        attached = lab.call("attach", "-H", "n2", "--match", "sleeper.py")
        assert "ptrace_scope is 1" in attached.stdout + attached.stderr
    finally:
        node.shell(f"kill {pid}")
    node.shell("echo 2 > /proc/sys/kernel/yama/ptrace_scope")
    run = lab.start("-H n2", "sh", "-c", "echo ready; sleep 1000").await_text("ready")
    assert "ptrace_scope is 2" in lab.call("stacks", run.directory).stdout
    run.ask("stop")


def test_the_oom_kill_of_cgroup_v2_is_named(node):
    lab = node.lab
    group = "/sys/fs/cgroup/job"
    setup = f"echo +memory > /sys/fs/cgroup/cgroup.subtree_control && mkdir {group} && echo 100M > {group}/memory.max"
    assert node.shell(f"{setup} && chown {USER} {group}/cgroup.procs /sys/fs/cgroup/cgroup.procs").returncode == 0
    grow = f"open('{group}/cgroup.procs', 'w').write('0')\nsys.heap = [*getattr(sys, 'heap', []), b'x' * (1 << 20)]"
    lab.script("do-1", grow)
    run = lab.run("-H n1,n2", "/usr/bin/python3", lab.jobs / "lockstep.py", status=137)
    assert (run.verdict["class"], run.verdict["ranks"]) == ("host-oom", [1])
    assert run.verdict["confidence"] != "possible"
