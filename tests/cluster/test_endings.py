"""What ends a job is not why it stood still. All of these run with the default, `--on-hang report`."""

import contextlib
import json
import os
import signal
import time

import pytest

from cases import await_class, check_findings, check_report, culprit
from runs import until
from slurm import Slurm

# Rank 1 of lockstep.py sleeps in line 3 for as long as the file `stuck` exists.
LOAD_SHARD = """def load_shard():
    while os.path.exists('stuck'):
        time.sleep(0.5)
if step >= 50: load_shard()
"""
ALARM = """import signal
def give_up(*_):
    raise TimeoutError('the step timed out')
signal.signal(signal.SIGALRM, give_up)
"""
THE_HANG = ("hang", [1], "load_shard")
# How to end a run, and its exit status then.
REQUESTS = {
    "stop": (lambda run: run.site.call("stop", run.directory), 143),
    "sigterm": (lambda run: run.process.send_signal(signal.SIGTERM), 143),
    "sigint": (lambda run: run.process.send_signal(signal.SIGINT), 130),
}


def make_stuck(site):
    site.script("do-1", LOAD_SHARD)
    site.script("stuck", "")


def start(site, hang_timeout):
    run = site.start(f"-N 3 --hang-timeout {hang_timeout}", "python3", site.jobs / "lockstep.py")
    return run.await_text("in step", 3)


def start_hung(site):
    make_stuck(site)
    run = start(site, "2s")
    assert culprit(await_class(run, "hang")) == THE_HANG
    return run


def end(run, how):
    request, status = REQUESTS[how]
    request(run)
    return run.wait(status)


def later_findings(report, role):
    return [finding for finding in report["findings"][1:] if finding["role"] == role]


def await_standstill(site, directory):
    def status():
        time.sleep(0.5)  # Each question starts a process.
        text = site.call("status", directory).stdout
        return "stood still for" in text and text

    assert "rank 1" in until(status)


def check_standstill(site, directory):
    """The report tells of a standstill at rank 1, whose stack was taken while it lived."""
    text = site.call("report", directory).stdout
    assert "stood still for" in text
    assert "rank 1" in text
    findings = json.loads((directory / "report.json").read_text())["findings"]
    assert [1] in [finding["ranks"] for finding in findings if finding["role"] == "context"]
    [rank] = json.loads(site.call("stacks", directory, "--rank", "1", "--format", "json").stdout)["ranks"]
    assert "load_shard" in [frame["function"] for thread in rank["threads"] for frame in thread["stack"]]


class TestAHangThatRunsOn:
    @pytest.mark.parametrize("how", REQUESTS)
    def test_it_stays_the_verdict_when_the_user_ends_the_job(self, here, how):
        run = end(start_hung(here), how)
        assert culprit(run.verdict) == THE_HANG
        assert run.verdict["location"]["line"] == 3
        check_report(run)
        assert later_findings(run.report, "context")

    @pytest.mark.parametrize("rank", [1, 2], ids=["the-culprit", "a-waiting-rank"])
    def test_it_stays_the_verdict_when_a_rank_is_killed(self, here, rank):
        run = start_hung(here)
        os.kill(run.pid_of(rank), signal.SIGKILL)
        assert culprit(run.wait().verdict) == THE_HANG
        assert run.status != 0
        check_report(run)
        assert ("killed", [rank]) in [(one["class"], one["ranks"]) for one in later_findings(run.report, "context")]

    @pytest.mark.parametrize("rank", [1, 2], ids=["the-culprit", "a-waiting-rank"])
    def test_it_stays_the_verdict_when_an_alarm_handler_raises(self, here, rank):
        here.script("stuck", "")
        here.script("do-1", LOAD_SHARD)
        here.script(f"do-{rank}", LOAD_SHARD + ALARM if rank == 1 else ALARM)
        run = start(here, "2s")
        await_class(run, "hang")
        os.kill(run.pid_of(rank), signal.SIGALRM)
        assert culprit(run.wait(1).verdict) == THE_HANG
        check_report(run)
        assert any(rank in finding["ranks"] for finding in later_findings(run.report, "context"))

    @pytest.mark.parametrize(("how", "expected"), [("stop", ("none", [])), ("sigkill", ("killed", [2]))])
    def test_it_explains_nothing_once_the_job_has_moved_again(self, here, how, expected):
        run = start_hung(here)
        (here.work / "stuck").unlink()
        await_class(run, "none")
        if how == "sigkill":
            os.kill(run.pid_of(2), signal.SIGKILL)
            run.wait(137)
        else:
            end(run, how)
        assert culprit(run.verdict)[:2] == expected
        check_report(run)


def gloo(*values, name, has_twin=False):
    """One that has a twin on plain sockets runs only with the whole case sets."""
    marks = [pytest.mark.heavy, pytest.mark.slow] if has_twin else [pytest.mark.heavy]
    return pytest.param("gloo", *values, id=f"gloo-{name}", marks=marks)


class TestTheJobsOwnTimeOut:
    def run(self, site, backend, parts):
        command = ["python3", site.jobs / "gives_up.py", backend, *parts.split()]
        return site.run(f"-N {len(parts.split())} --hang-timeout 2s -x GLOO_SOCKET_IFNAME=lo", *command, status=1)

    @pytest.mark.parametrize(
        ("backend", "parts"),
        [
            gloo("all stuck", name="collective"),
            gloo("1 stuck idle", name="beside-an-idle-rank", has_twin=True),
            pytest.param("sockets", "1 stuck idle 0", id="sockets-chain-beside-an-idle-rank"),
        ],
    )
    def test_only_the_awaited_rank_is_blamed(self, here, backend, parts):
        run = self.run(here, backend, parts)
        assert culprit(run.verdict) == THE_HANG
        check_report(run)
        assert later_findings(run.report, "symptom")

    @pytest.mark.parametrize(
        ("backend", "parts"),
        [gloo("1 0 idle", name="cycle", has_twin=True), pytest.param("sockets", "1 0 idle", id="sockets-cycle")],
    )
    def test_a_deadlock_is_blamed_on_its_cycle(self, here, backend, parts):
        run = self.run(here, backend, parts)
        assert culprit(run.verdict)[:2] == ("hang", [0, 1])
        check_report(run)
        assert later_findings(run.report, "symptom")


class TestAStandstillBeforeTheHangTimeOut:
    @pytest.mark.parametrize("how", REQUESTS)
    def test_it_is_told_with_stacks_from_before_the_signal(self, here, how):
        make_stuck(here)
        run = start(here, "2m")
        await_standstill(here, run.directory)
        assert end(run, how).verdict["class"] == "none"
        check_standstill(here, run.directory)
        check_report(run)
        first_end = min(record["time"] for record in run.events("rank_ended"))
        taken = {record["event"]["snapshot"] for record in run.events("stacks") if record["time"] <= first_end}
        assert taken & {record["event"]["snapshot"] for record in run.events("snapshot_asked")}

    def test_a_job_that_moves_has_none(self, here):
        run = start(here, "2m")
        until(lambda: len(run.events("sample")) >= 3)
        assert "stood still" not in here.call("status", run.directory).stdout
        assert end(run, "stop").verdict["class"] == "none"
        assert "stood still" not in here.call("report", run.directory).stdout
        check_report(run)


class TestUnderSlurm:
    @pytest.fixture
    def slurm(self, lab):
        with contextlib.closing(Slurm(lab)) as slurm:
            yield slurm

    def submit(self, slurm, hang_timeout):
        lab = slurm.lab
        make_stuck(lab)
        script = f"{lab.program} run --out run --hang-timeout {hang_timeout} -- python3 {lab.jobs}/lockstep.py"
        job = slurm.submit("-N 2 -n 3 -t 5", script)
        self.await_output(slurm, "in step")
        return job

    def await_output(self, slurm, text):
        output = slurm.lab.work / "job.out"
        until(lambda: output.exists() and text in output.read_text())

    def final_report(self, slurm, job):
        slurm.await_end(job)
        report = json.loads((slurm.lab.work / "run/report.json").read_text())
        assert json.loads(slurm.lab.call("report", "run", "--format", "json").stdout) == report
        return report

    # Slurm looks at time limits only twice a minute.
    @pytest.mark.parametrize("how", ["scancel", pytest.param("time-limit", marks=pytest.mark.slow)])
    def test_a_hang_stays_the_verdict(self, slurm, how):
        job = self.submit(slurm, "2s")
        self.await_output(slurm, "the job runs on")
        if how == "scancel":
            slurm.call("scancel", job)
        else:
            slurm.call("scontrol", "update", f"JobId={job}", "EndTime=now+1", status=None)
        report = self.final_report(slurm, job)
        assert culprit(report["verdict"]) == THE_HANG
        check_findings(report)
        assert "preempted" in [finding["class"] for finding in later_findings(report, "context")]

    def test_a_hang_that_was_withdrawn_is_not_the_verdict(self, slurm):
        job = self.submit(slurm, "2s")
        self.await_output(slurm, "the job runs on")
        (slurm.lab.work / "stuck").unlink()
        self.await_output(slurm, "withdrawn")
        slurm.call("scancel", job)
        report = self.final_report(slurm, job)
        assert culprit(report["verdict"]) == ("preempted", [], None)
        check_findings(report)

    def test_a_standstill_is_told_when_the_job_is_cancelled(self, slurm):
        job = self.submit(slurm, "2m")
        await_standstill(slurm.lab, slurm.lab.work / "run")
        slurm.call("scancel", job)
        report = self.final_report(slurm, job)
        assert report["verdict"]["class"] == "preempted"
        check_standstill(slurm.lab, slurm.lab.work / "run")
        check_findings(report)


@pytest.mark.heavy
def test_a_loader_worker_that_gets_a_plain_sigkill_was_not_out_of_memory(here):
    program = """import os, time, torch
class Images(torch.utils.data.Dataset):
    def __len__(self): return 1000
    def __getitem__(self, index):
        if index == 5: os.symlink(str(os.getpid()), 'worker')
        time.sleep(0.2)
        return index
for batch in torch.utils.data.DataLoader(Images(), num_workers=1): pass
"""
    run = here.start("", "python3", here.script("job.py", program))
    until((here.work / "worker").is_symlink)
    os.kill(int(os.readlink(here.work / "worker")), signal.SIGKILL)
    assert culprit(run.wait(1).verdict)[:2] == ("killed", [0])
    check_report(run)
    assert "host-oom" not in [finding["class"] for finding in run.report["findings"]]
