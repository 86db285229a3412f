"""GPU health during a job, through a stand-in for NVML."""

import re

import pytest

from gpus import Gpus
from runs import ROOT, until

JOB = (
    'until [ -e "fail-$RANK" ] || [ -e finish ]; do sleep 0.05; done; '
    '[ -e finish ] || { cat "fail-$RANK" >&2; exit 1; }'
)
LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure"


@pytest.fixture
def gpus(lab):
    return Gpus(lab)


def start(gpus):
    """Ranks 0 to 3, each on a GPU of its own."""
    run = gpus.lab.start(f"-H n1:2,n2:2 --hang-timeout 2s {gpus.options}", "sh", "-c", JOB)
    for rank in range(4):
        gpus.script(f"n{rank // 2 + 1}", f"process {rank % 2} {run.pid_of(rank)} 9000")
    until(lambda: [gpu["ranks"] for node in run.ask("status")["nodes"] for gpu in node["gpus"]] == [[0], [1], [2], [3]])
    return run


def fail(run, rank, message):
    run.site.script("message", message + "\n").rename(run.site.work / f"fail-{rank}")
    verdict = run.wait(1).verdict
    assert run.ask("report") == run.report
    return verdict


def finish(run):
    (run.site.work / "finish").touch()
    return run.wait(0).verdict


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (["xid 1 48"], "Xid 48 (an uncorrectable ECC error)"),
        (["ecc 1 7"], "has failed: 2 uncorrected ECC errors"),
        (["lost 1 1"], "the driver has lost it"),
        (["unknown-error 1 1"], "the driver has lost it"),
        (["recovery 1 5"], "the driver asks for: Recover the IMEX domain"),
        (["recovery 1 2"], "the driver asks for: Reboot"),
        (["nvlinks 1 3"], "1 NVLink went down"),
        (["remap-failed 1 1"], "row remapping failed"),
    ],
)
def test_a_faulty_gpu_is_blamed_for_another_ranks_cuda_error(gpus, script, words):
    gpus.script("n2", "ecc 1 5", "nvlinks 1 4")
    run = start(gpus)
    gpus.script("n2", *script)
    verdict = fail(run, 0, LAUNCH_FAILURE)
    assert (verdict["class"], verdict["ranks"], verdict["hosts"]) == ("gpu-fault", [3], ["n2"])
    assert words in verdict["summary"]


def test_old_faults_and_the_programs_own_xids_leave_a_cuda_error(gpus):
    log = gpus.kernel_log("n1")
    log.write_text("4,1,1,-;NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.\n")
    gpus.script("n1", "ecc 1 5", "xid 1 79")
    run = start(gpus)
    with log.open("a") as file:
        file.write("4,2,2,-;NVRM: Xid (PCI:0000:11:00): 31, pid=7, name=python, MMU Fault\n")
    verdict = fail(run, 1, "RuntimeError: CUDA error: an illegal memory access was encountered")
    assert (verdict["class"], verdict["ranks"]) == ("cuda-error", [1])
    assert "Xid 31 (a kernel accessed an illegal address)" in " ".join(verdict["evidence"])
    assert [(xid["pci"], xid["xid"]) for xid in run.report["nodes"][0]["xids"]] == [("0000:11:00", 31)]


def test_an_xid_does_not_excuse_an_error_of_another_kind(gpus):
    run = start(gpus)
    gpus.script("n1", "xid 0 48")
    assert fail(run, 0, "OSError: No space left on device")["class"] == "storage"


def test_an_xid_that_a_job_survives_is_a_warning(gpus):
    run = start(gpus)
    gpus.script("n1", "xid 0 94")
    run.await_text("warning: GPU 0000:10:00 on n1 reports Xid 94")
    assert finish(run)["class"] == "none"


def test_out_of_memory_names_who_holds_it(gpus):
    other = gpus.lab.daemons["n2"].pid
    gpus.script("n2", f"process 0 {other} 70000")
    verdict = fail(start(gpus), 2, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    assert (verdict["class"], verdict["ranks"]) == ("gpu-oom", [2])
    holders = f"process {other} (sshd), which is not of this job, holds 70000 MiB; rank 2 holds 9000 MiB"
    assert holders in " ".join(verdict["evidence"])
    assert f"End process {other} on n2" in verdict["advice"]


def test_a_hung_driver_is_a_finding_and_freezes_nothing(gpus):
    run = start(gpus)
    gpus.script("n2", "hang")
    assert "NVML has not answered" in run.ask("stacks")["nodes"][1]["gpu_problem"]
    assert [rank["state"] for rank in run.ask("status")["ranks"]] == ["running"] * 4
    run.await_text("the GPU driver on n2 does not answer")
    verdict = fail(run, 2, LAUNCH_FAILURE)
    assert (verdict["class"], verdict["hosts"]) == ("gpu-fault", ["n2"])
    assert "the GPU driver on n2 hangs" in verdict["summary"]


def test_a_driver_that_is_only_slow_to_answer_is_not_blamed(gpus):
    run = start(gpus)
    gpus.script("n2", "hang")
    assert fail(run, 2, LAUNCH_FAILURE)["class"] == "cuda-error"


def test_amds_gpus_are_counted_and_their_variables_forwarded(gpus):
    nodes = gpus.folder / "class/kfd/kfd/topology/nodes"
    for number, units in enumerate([0, 1216, 1216, 1216]):
        (nodes / str(number)).mkdir(parents=True)
        (nodes / f"{number}/properties").write_text(f"cpu_cores_count 0\nsimd_count {units}\n")
    gpus.lab.start_sshd("n1", mounts=[f"--bind {gpus.folder}/class /sys/class"])
    variables = {"HSA_XNACK": "1", "CUDA_VISIBLE_DEVICES": "GPU-0a1b"}
    run = gpus.lab.run("-H n1", "sh", "-c", "echo $HSA_XNACK ${CUDA_VISIBLE_DEVICES-unset}", env=variables)
    assert run.lines == [f"[n1:{rank}] 1 unset" for rank in range(3)]


def test_status_shows_ranks_and_gpus_to_people_and_dashboards(gpus):
    gpus.script("n2", "hot 1 1", "busy 1 100", "width 1 8", "remap-pending 1 1", "nvlinks 1 4", "crc 1 12")
    run = start(gpus)
    until(lambda: run.ask("status")["ranks"][3]["cpu_percent"] is not None)
    table = gpus.lab.call("status").stdout
    assert re.search(rf"^3 +n2 +{run.pid_of(3)} +running +\d+% +\d+ MiB +1\b", table, re.M)
    problems = "a bad row of memory awaits a reset, hw_thermal_slowdown, its PCIe link is x8 of x16, 12 NVLink errors"
    assert re.search(rf"^n2 +1 +Stand-in GPU +3 +100% +9004/80000 MiB +130 W +41 C +{problems}$", table, re.M)
    metrics = gpus.lab.call("status", "--format", "prometheus").stdout.splitlines()
    form = r'# (HELP|TYPE) rankwatch_\w+ .+|rankwatch_\w+\{(\w+="[^"]*",?)+\} [\d.e+-]+'
    assert all(re.fullmatch(form, line) for line in metrics)
    assert sum(bool(re.fullmatch(r'rankwatch_gpu_problems.*"n2",gpu="1".*ranks="3"} 4', line)) for line in metrics) == 1
    assert sum(line.startswith("rankwatch_rank_up") and line.endswith(" 1") for line in metrics) == 4
    finish(run)


def test_without_nvml_status_falls_back_on_nvidia_smi(here):
    here.script("bin/nvidia-smi", f"#!/bin/sh\ncat {ROOT}/tests/data/nvidia-smi.xml\n")
    run = here.start("-N 1", "sh", "-c", JOB, env={"PATH": f"{here.work}/bin:/usr/bin:/bin"})
    run.pid_of(0)
    assert until(lambda: run.ask("status")["nodes"][0]["gpus"])[0]["memory_used_mib"] == 19818
    finish(run)
