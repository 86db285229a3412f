"""`explain`, where a job's script, its scheduler or another stream adds lines that should not change the verdict."""

import re

import pytest

from cases import explained, verdict_of
from job_logs import LABELS, log_of

BAR = "\r 45%|####      | 450/1000 [12:01<14:42,  1.60s/it]"
FULL_BAR = "\r  0%|          | 0/30 [00:00<?, ?it/s]\r100%|##########| 30/30 [01:04<00:00,  2.15s/it]\n"
SHELL = "/var/spool/slurmd/job7/slurm_script: line 4: {}: command not found\n"
LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T10:00:00 DUE TO TIME LIMIT ***\n"
CANCELLED = "slurmstepd: error: *** JOB {} ON n1 CANCELLED AT 2026-01-02T10:00:00 ***\n"
KILLED = "run.sh: line 7:  4242 Killed                  python train.py\n"
CRASHED = "run.sh: line 7:  4242 Segmentation fault      (core dumped) python train.py\n"
FAILED = "srun: error: n1: task 0: Exited with exit code 1\n"
FRAMES = """Traceback (most recent call last):
  File "/job/{}", line 20, in <module>
    main()
  File "/job/data.py", line 8, in main
    {}
"""
KEY_ERROR = FRAMES.format("train.py", "x = row['label']") + "KeyError: 'label'\n"
NO_CHECKPOINT = FRAMES.format("eval.py", "load(path)") + "FileNotFoundError: [Errno 2] No such file or directory: 'a'\n"
CAUGHT = 'Traceback (most recent call last):\n  File "/job/data.py", line 40, in read\nOSError: image is truncated\n'
CHILDS_ERROR = """Process Process-1:
Traceback (most recent call last):
  File "/lib/python3.12/multiprocessing/process.py", line 314, in _bootstrap
    self.run()
  File "/job/train.py", line 8, in work
    x = row['label']
KeyError: 'label'
"""
LOGGING_ERROR = """--- Logging error ---
Traceback (most recent call last):
  File "/lib/python3.12/logging/__init__.py", line 400, in getMessage
    msg = msg % self.args
TypeError: not all arguments converted during string formatting
Call stack:
  File "/job/train.py", line 61, in <module>
    log.info('size', 3)
Message: 'size'
Arguments: (3,)
"""
TIMEOUT = (
    "[rank1]:[E102 10:00:00.000000000 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for 600023 milliseconds\n"
)


def steps(count):
    return "".join(f"step {step} loss 2.5\n" for step in range(count))


def before(text):
    return lambda log: text.encode() + log


def after(text):
    return lambda log: log + text.encode()


CHANGES = {
    "an echo of success": after("Training completed at Fri Jan  2 10:00:00 UTC 2026\n"),
    "a missing deactivate": after(SHELL.format("deactivate")),
    "a missing conda": before(SHELL.format("conda") + "Using the system's Python\n"),
    "set -x": before("+ trap 'echo \"Job failed with exit code 1\"' ERR\n+ grep -q 'CUDA out of memory' last.log\n"),
    "an error in logging": before(BAR + LOGGING_ERROR),
    "another stream": lambda log: re.sub(rb'(?m)^(?=  File "/scratch)', b"Dataset: wiki\n", log, count=1),
    # Ray names its workers' hosts by their addresses, which no tag of a pod agrees with.
    "kubectl's tags": lambda log: (
        log if b" world_rank=" in log else re.sub(rb"(?m)^(?=.)", b"[pod/worker-0/main] ", log)
    ),
}


@pytest.mark.parametrize("name", [name for name, label in LABELS.items() if not label["is_missed"]][::6])
def test_the_log_of_a_real_job_keeps_its_verdict(here, name):
    def verdict_after(change):
        (here.work / "job.log").write_bytes(change(log_of(name)))
        verdict = explained(here, "job.log")
        return verdict["class"], verdict["ranks"], verdict["location"]

    wanted = verdict_after(lambda log: log)
    assert {title: verdict_after(change) for title, change in CHANGES.items()} == dict.fromkeys(CHANGES, wanted)


# Each log, with its class and words from the deciding line.
CASES = {
    "an echo after a child's error": (CHILDS_ERROR + "Training completed\n", "exception", "KeyError"),
    "an echo after a time-out": (TIMEOUT + "Job completed successfully\n", "hang", "Watchdog"),
    "a child's buffer after its error": (CHILDS_ERROR + steps(12), "exception", "KeyError"),
    "an error well after a caught one": (CAUGHT + "loading\n" * 5 + KEY_ERROR, "exception", "KeyError"),
    "an error just after a caught one": (CAUGHT + KEY_ERROR, "exception", "OSError"),
    "a kill well after a caught error": (CAUGHT + "loading\n" * 5 + KILLED, "killed", "Killed"),
    "JAX's note above an error": (
        "jax.errors.SimplifiedTraceback: For simplicity, JAX has removed its internal frames\n\n"
        "The above exception was the direct cause of the following exception:\n\n" + KEY_ERROR,
        "exception",
        "KeyError",
    ),
    "an error after one in logging": (LOGGING_ERROR + KEY_ERROR, "exception", "KeyError"),
    "a kill long after a missing tool": (SHELL.format("ip") + "loading\n" * 200 + KILLED, "killed", "Killed"),
    "a missing program after a missing tool": (
        SHELL.format("--lr") + SHELL.format("python"),
        "environment",
        "python",
    ),
    "a missing program after conda": (SHELL.format("conda") + SHELL.format("python"), "environment", "python"),
    "a missing module that ends the script": (SHELL.format("module") + FAILED, "environment", "module"),
    "a time-out long after a missing conda": (SHELL.format("conda") + "loading\n" + TIMEOUT, "hang", "Watchdog"),
    "the next stage after a kill": (steps(5) + KILLED + "Evaluating\n" + NO_CHECKPOINT, "killed", "Killed"),
    "the next stage after a child's error": (CHILDS_ERROR + NO_CHECKPOINT, "exception", "KeyError"),
    "a missing file after more work": (KILLED + steps(5) + NO_CHECKPOINT, "exception", "FileNotFoundError"),
    "a time limit after a child's error": (steps(5) + CHILDS_ERROR + LIMIT, "exception", "KeyError"),
    "a time limit after more work": (CHILDS_ERROR + steps(60) + LIMIT, "preempted", "TIME LIMIT"),
    "two cancelled jobs": (CANCELLED.format(7) + FULL_BAR * 60 + CANCELLED.format(8), "killed", "JOB 8"),
    "srun's first label on a traceback": (
        re.sub(r"(?m)^(?=.)", "0: ", KEY_ERROR + "cannot read sample a\n" * 20),
        "exception",
        "KeyError",
    ),
    "an error of the main script's own class": (
        FRAMES.format("train.py", "raise Diverged(size)") + "Diverged: too large\n",
        "exception",
        "Diverged",
    ),
    "an error before a script's closing lines": (
        steps(5) + "ERROR: no such split\n=====\nDone.\nEnd time: 2026-01-02 10:00:00\n",
        "exception",
        "no such split",
    ),
    "a logger's last error": ("2026-01-02 10:00:00,709 - root - ERROR - no such split\n", "exception", "no such split"),
    "the last error of Python's logging": ("ERROR:root:no such split\n", "exception", "no such split"),
    "a site's own limit on memory": ("This job has exceeded its memory quota and will be ended\n", "host-oom", "quota"),
    "an exit code": (steps(5) + "Exit code: 1\nSee the other file\n", "unknown", "Exit code: 1"),
    "a data loader is no fatal error": ("Dataloader has 8 workers\n" + FAILED, "unknown", "exit code 1"),
    "a setting is no error": ("Namespace(stop_on_error=True, lr=0.1)\n" + FAILED, "unknown", "exit code 1"),
    "a warning at exit after a time-out": (
        TIMEOUT + "[rank0]:[W102 10:00:01.0 ProcessGroupNCCL.cpp:1427] Warning: WARNING: destroy_process_group() was "
        "not called before program exit\n",
        "hang",
        "Watchdog",
    ),
    "a JSON line after a time stamp": (
        '2026-01-02T10:00:00Z {"level": "error", "message": "RuntimeError: CUDA out of memory."}\n',
        "gpu-oom",
        "CUDA out of memory",
    ),
    "a routine of Quantum ESPRESSO": (
        " end of file\n Error in routine  read_cards (1):\n cannot read the atoms\n",
        "exception",
        "read_cards",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_found_among_other_lines(here, name):
    text, wanted, words = CASES[name]
    verdict = verdict_of(here, text)
    assert verdict["class"] == wanted
    assert words in verdict["log_line"]


@pytest.mark.parametrize(
    "text",
    [
        "Error: 7.25\nError: 6.13\n",
        SHELL.format("nvcc") + "Accuracy is 0.93\n",
        steps(5) + BAR + "Exception ignored in atexit callback: <function flush>\n" + KEY_ERROR,
        CHILDS_ERROR + steps(12) + "Training completed\n",
        "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n",
        "Missing ranks:\n8: [grads_0]\n9: [grads_0]\n" + "saving a model\n" * 400,
        "run.sh: line 50:  4242 Terminated              nvidia-smi -l 10 > gpu.csv\n",
        "fatal: not a git repository (or any of the parent directories): .git\n",
        "ERROR:asyncio:Unclosed client session\n",
        "upload: [Errno 111] Connection refused\nSaved the model to out\n",
        "frame #4: c10d::TCPStore::check(std::string const&) + 0x2a9 (0x7f00 in /env/torch/lib/libtorch_cpu.so)\n",
    ],
)
def test_a_healthy_job_is_not_accused(here, text):
    assert verdict_of(here, text)["class"] == "none"


def test_a_time_limit_does_not_hide_a_crash_before_it(here):
    report = "E0102 10:00:00.000000 7 api.py:874] failed (exitcode: -7) local_rank: 1 (pid: 9) of binary: python\n"
    assert verdict_of(here, steps(5) + report + LIMIT)["class"] == "crash"
    assert verdict_of(here, steps(5) + CRASHED + NO_CHECKPOINT)["class"] == "crash"


def test_an_old_watchdog_names_the_rank_of_a_failed_assertion(here):
    verdict = verdict_of(
        here,
        "Loss.cu:250: forward: block: [0,0,0], thread: [3,0,0] Assertion `t >= 0` failed.\n"
        "[E ProcessGroupNCCL.cpp:916] [Rank 6] NCCL watchdog thread terminated with exception: CUDA error: "
        "device-side assert triggered\n",
    )
    assert (verdict["class"], verdict["ranks"]) == ("cuda-error", [6])


def test_the_last_error_of_nccl_counts_below_an_error_that_was_only_logged(here):
    verdict = verdict_of(
        here,
        "[rank1]: ERROR: NCCL error in: NCCLUtils.hpp:268, unhandled system error\nLast error:\n"
        "socketStartConnect: Connect to 10.0.0.2<4711> failed : Software caused connection abort\n",
    )
    assert verdict["class"] == "network"
    assert "10.0.0.2" in verdict["summary"]


def test_the_first_root_error_of_tensorflow_is_in_the_summary(here):
    error = "tensorflow.python.framework.errors_impl.NotFoundError: 2 root error(s) found.\n  (0) Not found:  a.jpg\n"
    assert verdict_of(here, FRAMES.format("train.py", "fit()") + error)["summary"].endswith("Not found:  a.jpg")


def test_two_faults_without_tags_belong_to_the_two_ranks_that_aborted(here):
    fault = "Memory access fault by GPU node-9 (Agent handle: 0x7e76370) on address 0x7fc0d4600000. Reason: Unknown.\n"
    entry = "  host      : n1\n  rank      : {0} (local_rank: {0})\n  exitcode  : -6 (pid: 4{0})\n"
    report = "failed (exitcode: -6) local_rank: 7 (pid: 47) of binary: python\n"
    assert verdict_of(here, fault * 2 + report + entry.format(5) + entry.format(7))["ranks"] == [5, 7]


def test_in_a_live_run_a_missing_conda_that_ends_the_rank_is_the_cause(here):
    run = here.run("", "bash", "-c", "PATH=/nowhere; conda activate train && python train.py", status=127)
    assert run.verdict["class"] == "environment"
    assert "conda" in run.verdict["log_line"]


def test_the_last_of_two_like_failures_in_nohup_is_quoted(here):
    launch = "Loading the data set\n" + FRAMES.format("train.py", "step()")
    errors = [f"{launch}RuntimeError: CUDA out of memory. {size} GiB\n" for size in (9, 4)]
    assert "4 GiB" in explained(here, here.script("nohup.out", "".join(errors)))["log_line"]


def test_a_cancelled_wait_yields_to_the_time_out_that_it_stands_for(here):
    inner = 'Traceback (most recent call last):\n  File "/lib/python3.10/asyncio/tasks.py", line 456, in wait_for\n'
    text = (
        f"{inner}asyncio.exceptions.CancelledError\n\nThe above exception was the direct cause of the following "
        f"exception:\n\n{FRAMES.format('train.py', 'wait()')}asyncio.exceptions.TimeoutError\n"
    )
    assert verdict_of(here, text)["log_line"] == "asyncio.exceptions.TimeoutError"


def test_a_scripts_success_right_after_the_launchers_report_clears_no_error(here):
    verdict = verdict_of(here, KEY_ERROR + steps(60) + FAILED + "Training completed\n")
    assert (verdict["class"], verdict["log_line"]) == ("exception", "KeyError: 'label'")


@pytest.mark.parametrize(("lines", "cause"), [(400, "preempted"), (10, "environment")])
def test_a_caught_error_of_a_known_kind_is_survived_if_pages_follow(here, lines, cause):
    caught = (
        "Traceback (most recent call last):\n"
        '  File "/job/judge.py", line 106, in try_candidate\n'
        "ModuleNotFoundError: No module named 'tensorflow'\n"
    )
    limit = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-04-18T21:01:23 DUE TO TIME LIMIT ***\n"
    assert verdict_of(here, caught + "asking for another candidate\n" * lines + limit)["class"] == cause
