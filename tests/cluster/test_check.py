"""`check`, on real nodes and links, and on stand-ins for GPUs."""

import json
import os
import re
import signal

import pytest

from gpus import Gpus
from lab import system
from links import shell_on
from runs import stat_of, until


def check(lab, options="", status=1):
    return json.loads(
        lab.call("check", "-H", ",".join(lab.nodes), "--format", "json", *options.split(), status=status).stdout
    )


def problems(result):
    found = {node["host"]: " | ".join(node["problems"]) for node in result["nodes"] if node["problems"]}
    return found | ({"all": " | ".join(result["problems"])} if result["problems"] else {})


def test_sound_nodes_pass_and_their_link_is_measured(lab):
    for node in lab.nodes:
        shell_on(lab, node, "tc qdisc add dev eth0 root tbf rate 100mbit burst 32k latency 20ms")
    result = check(lab, status=0)
    assert 4e6 < result["tcp"][0]["bytes_per_second"] < 14e6
    assert [node["clock_offset_ms"] for node in result["nodes"]] == [0, 0]
    # Other tests' jobs share /dev/shm, and may have left files there.
    assert re.fullmatch(r"localhost: .*\n(  note: .*/dev/shm.*\n)?No problem was found.\n", lab.call("check").stdout)


def test_each_nodes_own_problems_are_named(make_lab):
    lab = make_lab(4)
    lab.start_sshd("n1", mounts=["-t tmpfs -o size=64m none /dev/shm", f"-t tmpfs -o size=100m none {lab.work}"])
    hosts = lab.script("hosts", "127.0.1.1 n2\n")
    lab.start_sshd("n2", mounts=[f"--bind {hosts} /etc/hosts"])
    system("prlimit", "--pid", lab.daemons["n3"].pid, "--nofile=256")
    lab.daemons["n4"].kill()
    result = check(lab)
    found = problems(result)
    assert "/dev/shm has 64 MiB free" in found["n1"]
    assert f"{lab.work} has only 100 MiB free" in found["n1"]
    assert "its name n2 resolves to loopback (127.0.1.1)" in found["n2"]
    assert "it cannot resolve n1, n3, n4" in result["nodes"][1]["notes"]
    assert "only 256 files may be open" in found["n3"]
    assert "refused" in found["n4"]


def test_a_slow_node_is_found_by_pairing_anew(make_lab):
    lab = make_lab(5)
    for node in lab.nodes:
        shell_on(
            lab, node, f"tc qdisc add dev eth0 root tbf rate {10 if node == 'n4' else 200}mbit burst 32k latency 20ms"
        )
    found = problems(check(lab))
    assert list(found) == ["n4"]
    assert "with every partner (n3, n5), TCP reaches" in found["n4"]


def test_a_cut_link_is_named_and_run_check_starts_nothing(lab):
    lab.drop("n1", "ip saddr 10.77.0.2")
    run = lab.run("-H n1,n2 --check", "touch", "started", status=125)
    assert "between n1 and n2, TCP fails: on n2, cannot connect to 10.77.0.1" in run.errors
    assert not (lab.work / "started").exists()
    lab.run("-H n1 --check", "touch", "started")
    assert (lab.work / "started").exists()


def test_the_processes_of_a_dead_run_are_found_and_those_of_a_live_one_are_not(lab):
    run = lab.start("-H n1", "sh", "-c", "setsid sleep 1000 & echo started; wait").await_text("started")
    check(lab, status=0)
    ours = [pid for pid in lab.processes() if (stat_of(pid) or [""])[0].startswith("rankwatch")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in ours:
            os.kill(pid, number)
    run.wait()
    [left] = until(lambda: len(lab.pids_on("n1", "s")) == 1 and lab.pids_on("n1", "sleep"))
    assert f"`kill {left}`" in problems(check(lab))["n1"]
    os.kill(left, signal.SIGKILL)


def test_sound_gpus_pass(lab):
    result = check(lab, Gpus(lab).options, status=0)
    tests = [test for node in result["nodes"] for test in node["gpu_tests"]]
    assert [test["uuid"] for test in tests] == [gpu["uuid"] for node in result["nodes"] for gpu in node["gpus"]]
    assert all(test["tested_bytes"] > 200000 and test["gigaflops"] > 0 for test in tests)
    assert result["all_reduce"]["gpus"] == len(tests) == 4
    # 57,344 bytes in at least 30 ms, times 2 (n - 1) / n.
    assert 0 < result["all_reduce"]["bus_bandwidth"] <= 57344 / 0.030 * 1.5 / 1e9


@pytest.mark.parametrize(
    ("line", "where", "words"),
    [
        ("stuck-bit 1 1", "n2", "GPU 1 .* read back 1 word wrong"),
        ("miscounts 1 1", "n2", "GPU 1 .* got 1 element of a matrix product wrong"),
        ("milliseconds 1 120", "n2", r"GPU 1 .* multiplies at \d+% of the speed"),
        ("broken 1 1", "n2", "GPU 1 .* CUDA_ERROR_ECC_UNCORRECTABLE"),
        ("ecc 0 3", "n2", "GPU 0: 3 uncorrected ECC errors"),
        ("process 0 1 50000", "n2", "GPU 0: 50004 MiB are in use, by process 1"),
        ("width 1 8", "n2", "GPU 1: .*x8"),
        ("mismatch", "n2", "NVML cannot start: Driver/library version mismatch"),
        ("driver 0 535", "all", "driver differs: 535.65.06 on n2; 580.65.06 on n1"),
        ("nccl-patch 0 1", "all", "libnccl differs: 2.20.1 on n2; 2.20.5 on n1"),
    ],
)
def test_a_faulty_gpu_is_named(lab, line, where, words):
    gpus = Gpus(lab)
    gpus.script("n2", line)
    found = problems(check(lab, gpus.options))
    assert "n1" not in found
    assert re.search(words, found[where])


def test_old_nvlink_errors_and_links_that_are_narrow_on_all_gpus_are_only_notes(lab):
    gpus = Gpus(lab)
    gpus.script("n2", "nvlinks 0 4", "nvlinks 1 4", "crc 1 12", "width 0 8", "width 1 8")
    notes = " ".join(check(lab, gpus.options, status=0)["nodes"][1]["notes"])
    assert "NVLink" in notes and "x8" in notes


@pytest.mark.parametrize(
    ("line", "words"), [("corrupts 0 1", "fails: .* 1 of 14336 sums wrong"), ("link-milliseconds 0 200", "reaches")]
)
def test_a_bad_all_reduce_is_narrowed_to_its_node(make_lab, line, words):
    lab = make_lab(4)
    gpus = Gpus(lab)
    gpus.script("n3", line)
    result = check(lab, gpus.options)
    assert [host for host, text in problems(result).items() if "an all-reduce" in text] == ["n3"]
    assert re.search(words, problems(result)["n3"])
    assert len(result["all_reduce"]["pairs"]) == 4
