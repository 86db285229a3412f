"""`explain`, on logs that go on after an error: it must tell a later launch from a dying job's last output."""

import pytest

from cases import explained, report_of, verdict_of

DEATH = 'Traceback (most recent call last):\n  File "/job/train.py", line 9, in <module>\n    main()\nKeyError: 3\n'
DEATH_OF_A_RANK = "world_size: 4\n" + "".join(f"[rank1]: {line}\n" for line in DEATH.splitlines())
CAUGHT = DEATH.replace("<module>", "main")
LOGGED = "".join(f"2026-01-02 10:00:00 | ERROR | {line}\n" for line in CAUGHT.splitlines())
CHAINED = "\nDuring handling of the above exception, another exception occurred:\n\n" + CAUGHT
CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T10:00:00 ***\n"
TIME_LIMIT = CANCELLED.replace(" ***\n", " DUE TO TIME LIMIT ***\n")
LOST_DAEMON = "ORTE has lost communication with a remote daemon.\n  Remote daemon: [[7,0],2] on node n2\n"
MODULES = "Loading the modules\n"
BARE = "LookupError: no such profile\n"
CONDA = "CommandNotFoundError: Your shell has not been properly configured to use 'conda activate'.\n"
TERMINATED = "job.sh: line 7: 4242 Terminated              python work.py\n"
STEP_STOPPED = "srun: Job step aborted: Waiting up to 32 seconds\nsrun: error: n2: task 1: Killed\n"
NCCL = "n1:42:43 [0] NCCL INFO "
PYTHON = "Running under Python 3.11.2 (packaged here, Mar 13 2023, 12:18:29)\n"
OPENING = "Reading the settings\nBuilding the model\nOpening the data set\n"
WARNINGS = "".join(
    f"/opt/environments/training/lib/site-packages/{name}.py:7: FutureWarning: it is old\n  warn(\n"
    for name in ("layers", "losses", "readers")
)
PROLOGUE = "Job name: train\nPartition: gpu\nNodes: n1\n| NVIDIA-SMI 570.1 |\n| GPU  Name |\n| Processes: |\n+ date\n"
TASK_FAILED = "srun: error: n1: task 0: Exited with exit code 1\n"
OTHER_DEATH = DEATH.replace("KeyError", "OSError")


def stamped(second, text):
    return f"2026-01-02 {10 + second // 3600}:{second // 60 % 60:02}:{second % 60:02} {text}\n"


def steps(count):
    return "".join(f"step {step} loss 2.5 {'.' * 80}\n" for step in range(count))


def stamped_steps(count, first, gap):
    return "".join(stamped(first + step * gap, f"step {step} loss 2.5 {'.' * 80}") for step in range(count))


def bars(count):
    return ("\rtrain:   0%| | 0/9 [00:00<?, ?it/s]" + "\rtrain:  50%|# | 5/9 [00:05<00:04, 1.0it/s]" * 9 + "\n") * count


def rows(count):
    return "".join(f"wrote the row with the number {row} {'.' * 80}\n" for row in range(count))


def start(second):
    return stamped(second, "Starting the trainer")


def ray(second):
    return stamped(second, "INFO worker.py:1841 -- Started a local Ray instance.")


def lsf_report(ending):
    return f"Sender: LSF System <lsf@n1>\n{ending}\n"


HEALTHY = {
    "more steps than a buffer holds": DEATH + steps(200),
    "progress bars": DEATH + bars(30),
    "one long progress bar": DEATH + "\rtrain:  50%|#####     | 500/999 [00:05<00:04, 1.0it/s]" * 300 + "\n",
    "a thousand lines of any kind": DEATH + rows(1000),
    "a few steps, minutes later": start(0) + DEATH + stamped_steps(12, 10, 20),
    "ranks that work on for an hour": start(0) + DEATH_OF_A_RANK + stamped_steps(120, 10, 30),
    "the first line again after a caught error": start(0) + CAUGHT + start(60) + rows(12),
    "the time of a build among the first lines": start(0) + PYTHON + DEATH + start(60) + PYTHON + rows(12),
    "a short launch after a pause": "Loading the modules\n"
    + stamped(0, "seed 1")
    + rows(30)
    + DEATH
    + "Loading the modules\n"
    + stamped(900, "seed 2")
    + rows(12),
    "a launch that was recognised late": "Loading the modules\n"
    + start(0)
    + "Loading the modules\n"
    + DEATH
    + "Loading the modules\n"
    + start(300)
    + DEATH
    + "Loading the modules\n"
    + stamped(900, "seed 2")
    + rows(12),
    "a later launch that outlives a lost connection": start(0)
    + DEATH
    + start(60)
    + "upload failed: Connection reset\n"
    + rows(400),
    "pages after a logged error": LOGGED + rows(400),
    "pages after several caught errors": CAUGHT.replace("KeyError", "OSError") + rows(20) + CAUGHT + rows(400),
    "a first line without a time, again after a caught error": MODULES
    + start(0)
    + CAUGHT
    + MODULES
    + start(60)
    + rows(12),
    "another job, minutes after a cancelled one": CANCELLED + stamped(300, "seed 2") + rows(60),
    "pages after an error without a traceback": BARE + rows(400),
    "a shell that conda has not set up": CONDA + rows(5),
    "an error in the shell's start-up file": "/home/a/.bashrc: line 3: s: command not found\n" + rows(5),
    "a shell that a later conda has not set up": "CondaError: Run 'conda init' before 'conda activate'\n" + rows(5),
    "a helper that the script ends": TERMINATED + rows(1),
    "a later job of LSF": DEATH + lsf_report("Exited with exit code 1.") + lsf_report("Successfully completed."),
    "a launch without time stamps that gets further": MODULES + DEATH + MODULES + steps(12),
    "a script that stops its servers when it has finished": "Training finished\n" + STEP_STOPPED,
    "a torn line of NCCL": f"{NCCL}comm 0x5 rank 0 nranks 4 cudaDev 0 - Init START\n{NCCL}Connected all rings\n",
    "the opening again, and nothing more": OPENING + steps(50) + DEATH + OPENING,
    "Python's warnings again": WARNINGS + DEATH + WARNINGS,
    "the opening again after srun's report": OPENING * 2 + DEATH + TASK_FAILED + OPENING * 2,
    "the opening again after a signal": OPENING + "*** SIGTERM received at time=7 on cpu 3 ***\n" + OPENING,
    "a short launch, minutes after a logged error": start(0) + steps(50) + LOGGED + start(900) + rows(12),
    "ranks that work for an hour after a failed import": DEATH_OF_A_RANK + stamped_steps(120, 10, 30),
    "a worker that aborts as it exits": "terminate called without an active exception\n" + rows(3),
    "a shell without modules": "job.sh: line 3: module: command not found\n" + rows(3),
    "an option on a line of its own": rows(3) + "job.sh: line 9: --epochs: command not found\n",
    "a small tool that is missing after the work": steps(5) + "job.sh: line 9: zip: command not found\n",
    "a library that is tried and not needed": "libcuda.so.1: cannot open shared object file: No such file\n" + rows(3),
    "DeepSpeed's search for git": "/bin/sh: line 0: type: git: not found\n",
    "a finalizer on NFS": steps(5)
    + CAUGHT.replace("/job/train.py", "/lib/multiprocessing/util.py")
    .replace("in main", "in _run_finalizers")
    .replace("KeyError: 3", "OSError: [Errno 16] Device or resource busy: '.nfs0007'"),
    "a few of NCCL's lines that are lost": f"{NCCL}comm 0x5 rank 0 nranks 8 cudaDev 0 - Init START\n"
    + "".join(
        f"n1:{50 + rank}:9 [0] NCCL INFO comm 0x5 rank {rank} nranks 8 - Init COMPLETE\n" for rank in range(1, 8)
    ),
    "a missing command that the job did not need": "job.sh: line 3: bc: command not found\n" + rows(150),
}

FAILED = {
    "a buffer of steps": (DEATH + steps(60), "exception"),
    "the summary of W&B": (DEATH + "wandb: train/loss 0.5 and a long row of other figures\n" * 300, "exception"),
    "a page after a logged error": (LOGGED + rows(50), "exception"),
    "a long chain of errors": (DEATH + CHAINED * 1100, "exception"),
    "other ranks' steps": (DEATH_OF_A_RANK + steps(200), "exception"),
    "other ranks' steps for two minutes": (start(0) + DEATH_OF_A_RANK + stamped_steps(120, 10, 1), "exception"),
    "steps while the job is stopped": (CANCELLED + steps(200), "killed"),
    "a page after the last of several caught errors": (
        CAUGHT + rows(400) + CAUGHT.replace("KeyError", "OSError") + rows(20),
        "exception",
    ),
    "a caught error and a line that comes again": (MODULES + start(0) + CAUGHT + start(60) + rows(12), "exception"),
    "a cancelled job's buffer": (CANCELLED + stamped(5, "seed 2") + rows(60), "killed"),
    "a cancelled job's buffer in another time zone": (CANCELLED + stamped(7195, "seed 2") + rows(60), "killed"),
    "an error without a traceback at the end": (steps(1) + BARE, "exception"),
    "a command that is ended last": (steps(5) + TERMINATED, "killed"),
    "a daemon that is lost at the time limit": (TIME_LIMIT + LOST_DAEMON, "preempted"),
    "a daemon that is lost just before Slurm's line": (LOST_DAEMON + TIME_LIMIT, "preempted"),
    "a daemon that is lost as the job is cancelled": (CANCELLED + LOST_DAEMON, "killed"),
    "a daemon that is lost well before the time limit": (LOST_DAEMON + rows(30) + TIME_LIMIT, "node-lost"),
    "a daemon that is lost with its node": (
        LOST_DAEMON + TIME_LIMIT.replace("TIME LIMIT", "NODE FAILURE"),
        "node-lost",
    ),
    "a tool's error under its name at the end": (rows(3) + "profiler: Error: cannot load the data\n", "exception"),
    "pages after a child has failed": (CAUGHT.replace("3\n", "ended with exit code 2\n") + rows(400), "exception"),
    "the only report of LSF": (DEATH + lsf_report("Exited with exit code 1."), "exception"),
    "a missing command before an epilogue": ("job.sh: line 3: python: command not found\n" + rows(30), "environment"),
    "a later launch that is killed": (MODULES + DEATH + MODULES + steps(12) + "Killed\n", "killed"),
    "victims after a launch that went well": (
        ray(0)
        + DEATH
        + ray(600)
        + steps(12)
        + ray(1200)
        + DEATH.replace("KeyError: 3", "RuntimeError: gloo: Connection closed by peer"),
        "unknown",
    ),
    "a script that was edited while its job ran": (
        CANCELLED + "job.sh: line 9: syntax error: unexpected end\n",
        "killed",
    ),
    "an error before the script's last date": ("Error: no such path\nEnd: Fri Jan  2 10:00:00 CET 2026\n", "exception"),
    "servers that are stopped before the job has finished": (steps(5) + STEP_STOPPED, "killed"),
    "NCCL's only line": (f"{NCCL}comm 0x5 rank 0 nranks 4 cudaDev 0 - Init START\n", "rendezvous"),
    "an epilogue that repeats the prologue": (PROLOGUE + DEATH + PROLOGUE, "exception"),
    "another command with the same warnings": (
        WARNINGS + steps(50) + DEATH + WARNINGS + "Packing\nSending the logs\nRemoving the copies\nAll is stored\n",
        "exception",
    ),
    "the opening of a rank that starts late": (OPENING + DEATH + OPENING + TASK_FAILED, "exception"),
    "another node's opening": (
        "".join(stamped(0, line) for line in OPENING.splitlines())
        + DEATH
        + "".join(stamped(2, line) for line in OPENING.splitlines()),
        "exception",
    ),
    "the lines that Ray has held back": (OPENING + DEATH + OPENING.replace("\n", " [repeated 7x]\n"), "exception"),
    "a missing launcher after the work": (steps(5) + "job.sh: line 9: torchrun: command not found\n", "environment"),
    "a missing program in place of the shell": ("entry.sh: line 9: exec: A=1: not found\n", "environment"),
    "an abort at the end": (steps(5) + "terminate called without an active exception\n", "crash"),
    "a launch that fails after an interrupted one": (
        OPENING + "KeyboardInterrupt\n" + OPENING + TASK_FAILED,
        "unknown",
    ),
    "a daemon that is lost after an error": (DEATH + LOST_DAEMON, "exception"),
    "a later launch that is cancelled": (DEATH + steps(200) + CANCELLED, "killed"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_an_error_before_later_work_is_mentioned_and_is_not_the_verdict(here, name):
    log = here.script("job.log", HEALTHY[name])
    assert explained(here, log)["class"] == "none"
    if "KeyError" in HEALTHY[name] and "LSF" not in name:
        assert "KeyError: 3" in here.call("explain", log).stdout


@pytest.mark.parametrize("name", FAILED)
def test_what_a_dying_job_may_print_does_not_hide_its_end(here, name):
    text, cause = FAILED[name]
    assert explained(here, here.script("job.log", text))["class"] == cause


def test_a_page_of_output_is_a_later_launch_only_in_a_file_that_launches_add_to(here):
    assert explained(here, here.script("nohup.out", DEATH + rows(100)))["class"] == "none"
    assert explained(here, here.script("workerlog.1", DEATH + rows(100)))["class"] == "none"
    assert explained(here, here.script("job.log", DEATH + rows(100)))["class"] == "exception"


def test_each_death_in_a_file_that_launches_add_to_ends_a_launch(here):
    refusal = "train.py: error: argument --steps: expected one argument"
    assert explained(here, here.script("nohup2.out", f"{DEATH}{refusal}\n"))["log_line"] == refusal
    deaths = "world_size: 4\n" + DEATH + DEATH.replace("KeyError", "OSError")
    assert explained(here, here.script("workerlog.1", deaths))["log_line"] == "OSError: 3"
    assert explained(here, here.script("job.log", deaths))["log_line"] == "KeyError: 3"


def test_a_kill_after_a_death_is_of_a_later_launch_in_a_file_that_launches_add_to(here):
    assert explained(here, here.script("nohup.out", f"{DEATH}loading\nKilled\n"))["class"] == "killed"
    assert explained(here, here.script("job.log", f"{DEATH}loading\nKilled\n"))["class"] == "exception"


def test_hydras_last_line_ends_a_launch_in_a_file_that_launches_add_to(here):
    text = f"{CAUGHT}Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n{OTHER_DEATH}"
    assert explained(here, here.script("nohup.out", text))["log_line"] == "OSError: 3"


def test_a_rank_dies_once_in_a_launch(here):
    def of_rank(rank, text):
        return "".join(f"[rank{rank}]: {line}\n" for line in text.splitlines())

    assert explained(here, here.script("a.log", of_rank(1, DEATH + OTHER_DEATH)))["log_line"] == "OSError: 3"
    two_ranks = of_rank(1, DEATH) + of_rank(0, OTHER_DEATH)
    assert explained(here, here.script("b.log", two_ranks))["log_line"] == "KeyError: 3"


def test_a_missing_file_is_a_launchs_own_reason_only_if_the_same_script_has_started_again(here):
    missing = DEATH.replace("KeyError: 3", "FileNotFoundError: model.pt")
    again = OPENING + DEATH + OPENING + missing
    assert explained(here, here.script("a.log", again))["log_line"] == "FileNotFoundError: model.pt"
    next_stage = OPENING + DEATH + OPENING + missing.replace("train.py", "evaluate.py")
    assert explained(here, here.script("b.log", next_stage))["log_line"] == "KeyError: 3"


def test_the_summary_says_that_an_earlier_launch_failed(here):
    assert "an earlier launch failed" in explained(here, here.script("job.log", OPENING + DEATH + OPENING))["summary"]


def test_an_unfinished_set_up_of_nccl_has_its_line(here):
    log = here.script("job.log", rows(2) + f"{NCCL}comm 0x5 rank 0 nranks 4 cudaDev 0 - Init START\n")
    assert explained(here, log)["log_place"]["line"] == 3


def test_an_error_is_only_possible_beside_another_cause_or_another_launch(here):
    def verdict(text):
        return explained(here, here.script("job.log", text))

    no_memory = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"
    assert verdict(DEATH)["confidence"] == verdict(no_memory + "Killed\n")["confidence"] == "likely"
    stopped = "srun: error: n1: task 1: Exited with exit code 1\nReceived 15 death signal, shutting down workers\n"
    assert verdict(DEATH + stopped)["confidence"] == "likely"
    assert verdict(DEATH + TIME_LIMIT)["confidence"] == "possible"
    assert "the cause may also be at line 5 of" in here.call("explain", "job.log").stdout
    assert verdict(MODULES + DEATH + MODULES + DEATH.replace("KeyError", "OSError"))["confidence"] == "possible"


def test_a_caught_error_is_mentioned(here):
    text = report_of(here, CAUGHT + steps(5))
    assert "the job went on after the error at line 4 of" in text


def torchrun_at(second):
    return stamped(second, "Setting OMP_NUM_THREADS environment variable for each process to be 1")


RANK_FAILED = "failed (exitcode: {}) local_rank: 1 (pid: 42) of binary: python\n"
WATCHDOG = "[rank1]:[E102 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(\n"


@pytest.mark.parametrize(
    ("first", "last", "words"),
    [
        (DEATH + RANK_FAILED.format(1), DEATH.replace(": 3", ": 4") + RANK_FAILED.format(1), "KeyError: 4"),
        (RANK_FAILED.format(-15), WATCHDOG, "Watchdog caught"),
        (RANK_FAILED.format(1), RANK_FAILED.format(2), "exitcode: 2"),
    ],
    ids=["the same error", "a time-out after a kill", "no reason in either"],
)
def test_a_launch_that_surely_came_later_is_judged(here, first, last, words):
    assert words in verdict_of(here, torchrun_at(0) + first + torchrun_at(900) + rows(12) + last)["log_line"]


def test_the_line_within_a_chain_of_errors_opens_no_launch(here):
    chain = CAUGHT + CHAINED.replace(CAUGHT, DEATH)
    text = "Starting the trainer\n" + chain + RANK_FAILED.format(1) + "Starting the trainer\n" + 2 * chain + TASK_FAILED
    verdict = verdict_of(here, text)
    assert verdict["class"] == "exception"
    assert "During handling" not in verdict["summary"]


def test_a_node_that_started_late_is_no_later_launch(here):
    first_node = torchrun_at(0) + DEATH + stamped(600, RANK_FAILED.format(1).strip()) + stamped(601, "cleaning up")
    assert verdict_of(here, first_node + torchrun_at(40) + WATCHDOG)["log_line"] == "KeyError: 3"


def test_the_mention_of_earlier_launches_names_a_time_out_that_came_after_an_error(here):
    def launch(start, ending):
        first = stamped(start, "Setting OMP_NUM_THREADS environment variable for each process to be 1")
        return first + OPENING + ending + TASK_FAILED

    timeout = "[rank0]: RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv\n"
    text = launch(0, DEATH) + launch(1000, timeout) + launch(5000, OTHER_DEATH)
    report = here.call("explain", here.script("nohup.out", text)).stdout
    assert "the last failure there was RuntimeError: [gloo" in report, report


def test_an_earlier_error_is_not_why_srun_stopped_the_last_launch_in_nohup_out(here):
    stop = "srun: Job step aborted: Waiting up to 32 seconds\nsrun: error: n1: task 0: Terminated\n"
    text = OPENING + DEATH + TASK_FAILED + OPENING + steps(5) + stop
    assert explained(here, here.script("nohup.out", text))["class"] == "killed"


def test_a_script_that_runs_after_it_has_refused_its_arguments_is_a_later_launch(here):
    refusal = "train.py: error: argument --steps: expected one argument\n"
    assert verdict_of(here, refusal + DEATH_OF_A_RANK)["log_line"] == "KeyError: 3"
    assert verdict_of(here, refusal.replace("train.py", "prepare.py") + DEATH_OF_A_RANK)["log_place"]["line"] == 1


def test_an_opening_after_a_failed_build_starts_a_launch(here):
    failure = "make: *** [Makefile:18: app] Error 2\n"
    assert verdict_of(here, OPENING + failure + OPENING + rows(5))["class"] == "none"
    assert verdict_of(here, OPENING + failure + rows(5))["class"] == "environment"


def test_a_missing_library_is_not_what_an_earlier_launch_should_have_written(here):
    missing = "ImportError: libone.so: cannot open shared object file: No such file or directory"
    later = OPENING + DEATH.replace("KeyError: 3", missing).replace("train.py", "evaluate.py")
    assert verdict_of(here, OPENING + DEATH + later)["log_line"] == missing


def test_what_follows_the_complaint_of_nohup_is_of_another_command(here):
    complaint = "nohup: failed to run command 'pyton': No such file or directory\n"
    assert verdict_of(here, complaint + rows(20))["class"] == "none"


@pytest.mark.parametrize("form", ["step {}\tloss 2.5", "\x1b[32mstep {} loss 2.5\x1b[0m"], ids=["a tab", "colours"])
def test_steps_count_late_in_a_long_log_whatever_else_their_lines_hold(here, form):
    def some(count):
        return "".join(form.format(step) + "\n" for step in range(count))

    assert verdict_of(here, some(5000) + CAUGHT + some(60))["class"] == "none"
    assert verdict_of(here, some(5000) + CAUGHT)["class"] == "exception"
