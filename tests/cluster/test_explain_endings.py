"""`explain`, on the single lines with which launchers, shells and libraries say that a job has ended."""

import pytest

from cases import explained, report_of, verdict_of

STEPS = "".join(f"step {step} loss 2.5\n" for step in range(20))
LIGHTNING = "[rank: 1] Child process with PID 4242 terminated with code {}. Forcefully terminating all other processes"
TRACKER = "/lib/multiprocessing/resource_tracker.py:224: UserWarning: resource_tracker: There appear to be 1 leaked"
RAYS_SIGTERM = (
    "Worker exit detail: Worker exits unexpectedly by a signal. Exit code: 1. The process receives a SIGTERM."
)

FAILED_BUILD = "main.c:225:1: error: expected declaration\nmake: *** [Makefile:17: main.o] Error 1\n"
NO_PROGRAM = "mpirun was unable to find the specified executable file, and therefore\n"
CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T10:00:00 ***\n"

# Each line, with the class and the ranks that it gives.
ENDINGS = {
    LIGHTNING.format(1): ("unknown", [1]),
    'FAILED to find real path for volume "from": /scratch/logs': ("environment", []),
    "Invalid Volume Map: scratch/logs:/logs, aborting! 1": ("environment", []),
    "Could not load library libcudnn_cnn_infer.so.8. Error: libnvrtc.so: no such file": ("environment", []),
    "│ Argument --schedule: invalid choice: '1F1B'    │": ("exception", []),
    LIGHTNING.format(-6): ("crash", [1]),
    LIGHTNING.format(-9): ("killed", [1]),
    LIGHTNING.format(-11): ("crash", [1]),
    "ABORT!!! Out of all 8 trainers, the trainer process with rank=[2, 3] was aborted.": ("unknown", [2, 3]),
    "ERROR 01-02 10:00:00 [executor.py:154] Worker proc VllmWorker-2 died unexpectedly, shutting down": ("killed", [2]),
    "ERROR 01-02 10:00:00 utils.py:120] Worker VllmWorkerProcess pid 4242 died, exit code: -9": ("killed", []),
    "[2026-01-02 10:00:00] Received sigquit from a child process.": ("unknown", []),
    "[4242] signal (11.1): Segmentation fault": ("crash", []),
    "srun: error: Unable to allocate resources: Job/step already completing or completed": ("killed", []),
    "=   EXIT CODE: 15": ("killed", []),
    "Application 4242 exit signals: Killed": ("killed", []),
    "Application 4242 exit codes: 1": ("unknown", []),
    "[proxy:0:1@n2] launch_procs (pm/pmip_cb.c:640): unable to change wdir to /job (Not found)": ("environment", []),
    "docker: permission denied while trying to connect to the Docker daemon socket": ("environment", []),
    "but OMPI was not built with SLURM's PMI support and therefore cannot": ("environment", []),
    "Job 7 has exceeded memory allocation on node n1": ("host-oom", []),
    "AttributeError: 'NoneType' object has no attribute 'is_failed'": ("rendezvous", []),
    "Job 'raysubmit_7' failed": ("unknown", []),
    "submitit WARNING (2026-01-02 10:00:00,000) - Bypassing signal SIGTERM": ("killed", []),
    "job.sh: line 5: 4242 Aborted                 (core dumped) python train.py": ("crash", []),
    "job.sh: 第 5 行\uff1a 4242 已杀死               python train.py": ("killed", []),
    "Speicherzugriffsfehler (Speicherabzug geschrieben)": ("crash", []),
    "zsh: killed     python train.py": ("killed", []),
    "[1]+  Killed                  nohup python train.py": ("killed", []),
    "400/5000 - Time (s): 2.9100Killed": ("killed", []),
    "Command terminated by signal 11": ("crash", []),
    "job.sh: 59: Syntax error: end of file unexpected": ("exception", []),
    "nohup: failed to run command 'python': No such file or directory": ("environment", []),
    "Training failed with exit code 3": ("unknown", []),
    "Job finished at Fri Jan  2 10:00:00 UTC 2026 with exit code 1": ("unknown", []),
    "[submit] status: FAILED (rc=1)": ("unknown", []),
    "Container rank 1 status failed cmd ['python', 'train.py'] code 1 log log/workerlog.1": ("unknown", [1]),
    "srun: error: n1: task 0: Interrupt": ("killed", []),
    "srun: error: task 3 launch failed: Error configuring interconnect": ("environment", []),
    "State: OUT_OF_MEMORY (exit code 0)": ("host-oom", []),
    "State: TIMEOUT (exit code 0)": ("preempted", []),
    "State: CANCELLED (exit code 0)": ("killed", []),
    "12.3s: job.exception type=timeout severity=0": ("preempted", []),
    "In 'config': Could not find 'model/large'": ("exception", []),
    "Unable to load any of {libcudnn_ops.so.9.1.0, libcudnn_ops.so.9}": ("environment", []),
    "FileNotFoundError: [Errno 2] No such file or directory: '/usr/local/cuda/bin/nvcc'": ("environment", []),
    "RuntimeError: Failed to connect to GCS. Last connection error:": ("rendezvous", []),
    "At least one pair of MPI processes are unable to reach each other for": ("network", []),
    "call to cuStreamSynchronize returned error 700: Illegal address during kernel execution": ("cuda-error", []),
    "ERROR:  One or more process (first noticed rank 5) terminated with signal 11 (core dumped)": ("crash", [5]),
    "ERROR:  One or more process (first noticed rank 2) terminated with signal 12": ("killed", []),
    "ERROR: ERROR: LoadError: LoadError: BoundsError: attempt to access": ("exception", []),
    "train.py: error: unrecognized arguments: ": ("exception", []),
    "no viable alternative at input '[console,'": ("exception", []),
    "FATAL:   while loading overlay images: failed to open overlay image /work/image": ("environment", []),
    "Error: Cannot provide a placement group of specs=[{'GPU': 1.0}] within 1800 seconds": ("environment", []),
    "[mpiexec@n1] match_arg (utils/args/args.c:159): unrecognized argument report-bindings": ("environment", []),
    "srun: error: timeout waiting for task launch, started 1 of 2 tasks": ("rendezvous", []),
    "CondaEnvException: Pip failed": ("environment", []),
    "RuntimeError: CUDA Error: out of memory at csrc/allocator.cpp:139": ("gpu-oom", []),
    "Error: network AWS Libfabric not found.": ("environment", []),
    "[n1:42] pml_ucx.c:419  Error: ucp_ep_create(proc=4) failed: Destination is unreachable": ("network", []),
    "PSM was unable to open an endpoint. Please make sure that the network link is": ("network", []),
    "Out of memory error on GPU 1. Cannot allocate 61.250000MB memory on GPU 1": ("gpu-oom", []),
    f"The actor is dead because its worker process has died. {RAYS_SIGTERM}": ("killed", []),
    f" 12%|#  | 12/99 [01:00<07:00, 5.0s/it]{TRACKER}": ("killed", []),
}

HARMLESS = [
    TRACKER,
    f"100%|###| 99/99 [08:00<00:00, 5.0s/it]{TRACKER}",
    "Training failed with exit code 0",
    "Job finished at Fri Jan  2 10:00:00 UTC 2026 with exit code 0",
    "best validation loss: inf\n" * 3,
    "ERROR 01-02 10:00:00 utils.py:120] Worker VllmWorkerProcess pid 4242 died, exit code: -15",
    "Error while loading conda entry point: solver (libarchive.so.20: cannot open shared object file)",
    "Error in a call: HTTPSConnectionPool(host='models', port=443): Temporary failure in name resolution",
    "INFO:torch.distributed.elastic.agent.server.api:Done waiting for other agents. Elapsed: 12.5 seconds\n" * 4,
    f"(raylet) A worker died or was killed while executing a task by an unexpected system error. {RAYS_SIGTERM}",
    "n1:42:43 [0] ras/client_support.cc:160 NCCL WARN Call to bind failed: Address already in use",
    "[n1:42:f] vfs_fuse.c:281  UCX  ERROR inotify_add_watch(/tmp) failed: No space left on device",
    "Ignore import error when loading sglang.srt.models.one: No module named 'two'",
    "(pid=42) No module named 'vllm._version'",
    "rm: cannot remove '/usr/local/cuda/compat/lib': Read-only file system",
    "    except ImportError:",
    "Error in file 7.mp4, decoder.cc:218: Check failed: send(packet) >= 0 (-11 vs. 0), skipping ...",
    "#13 368.1 Downloading numba (3.6MiB)",
]


@pytest.mark.parametrize("line", ENDINGS, ids=range(len(ENDINGS)))
def test_a_line_that_ends_a_job_is_the_verdict(here, line):
    verdict = explained(here, here.script("job.log", f"{STEPS}{line}\ncleaning up\n"))
    assert (verdict["class"], verdict["ranks"], verdict["log_place"]["line"]) == (*ENDINGS[line], 21)


@pytest.mark.parametrize("line", HARMLESS, ids=range(len(HARMLESS)))
def test_a_line_that_only_resembles_one_accuses_nobody(here, line):
    assert explained(here, here.script("job.log", f"{STEPS}{line}\n"))["class"] == "none"


def test_a_failed_build_is_why_the_program_is_missing(here):
    verdict = explained(here, here.script("job.log", FAILED_BUILD + NO_PROGRAM))
    assert (
        verdict["summary"] == "a build failed; the reason given in line 1 is: main.c:225:1: error: expected declaration"
    )


def test_the_program_of_an_earlier_build_outlives_a_failed_one(here):
    assert explained(here, here.script("job.log", FAILED_BUILD + "a row\n" * 400 + CANCELLED))["class"] == "killed"


def test_a_message_that_ends_in_a_colon_gets_the_line_below_it(here):
    text = "Fatal error in MPI_Init: Other MPI error, error stack:\nMPI_Init(170): Cannot call MPI_INIT twice\n"
    assert explained(here, here.script("job.log", text))["summary"].endswith("Cannot call MPI_INIT twice")


def test_a_launcher_whose_port_is_taken_does_not_end_the_job_of_another(here):
    text = 'Traceback (most recent call last):\n  File "torchrun", line 8, in <module>\n'
    text += "RuntimeError: Address already in use\n"
    assert explained(here, here.script("job.log", text + 3 * STEPS + CANCELLED))["class"] == "killed"


def test_a_step_that_never_gets_room_has_advice_of_its_own(here):
    text = "srun: Job 7 step creation still disabled, retrying (Requested nodes are busy)\n" * 3
    assert "--overlap" in explained(here, here.script("job.log", text))["advice"]


def test_the_kernels_kill_is_only_possible_if_many_steps_follow(here):
    text = "srun: error: n1: task 0: Out Of Memory\n" + 6 * STEPS
    assert explained(here, here.script("job.log", text))["confidence"] == "possible"


def test_a_program_may_log_as_its_last_line_that_it_was_interrupted(here):
    line = "2026-01-02 10:00:00,000 - train - INFO - Training interrupted by user\n"
    assert verdict_of(here, STEPS + line)["class"] == "killed"
    assert verdict_of(here, line + STEPS)["class"] == "none"


def test_the_job_is_not_said_to_go_on_after_the_last_line_of_its_log(here):
    report = report_of(here, STEPS + "job.sh: line 31: -x: command not found\n")
    assert "does not seem to have ended of the error at line 21" in report


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        (STEPS + "INFO Training finished\n", "likely"),
        ("INFO Training finished\n" + 3 * STEPS, "possible"),
        ("Once training is finished, the best model will not be loaded.\n" + STEPS, "possible"),
    ],
    ids=["at the end", "of an earlier stage", "yet to come"],
)
def test_the_job_has_finished_only_if_its_success_is_its_last_work(here, text, confidence):
    verdict = verdict_of(here, text)
    assert (verdict["class"], verdict["confidence"]) == ("none", confidence)


def test_a_failed_call_of_nccl_long_after_a_success_is_of_the_next_command(here):
    finished = "# Out of bounds values : 0 OK\n"
    failed = "c197: Test NCCL failure all_reduce.cu:44 'internal error'\n"
    assert verdict_of(here, finished + "the next block is ready\n" * 200 + failed)["class"] == "exception"


@pytest.mark.parametrize(("later_lines", "cause"), [(5, "numeric"), (2000, "none")])
def test_a_trial_whose_loss_was_nan_does_not_count_once_many_others_have_run(here, later_lines, cause):
    text = "wandb: train_loss nan\n" * 2 + "wandb: Agent Starting Run\n" * later_lines
    assert verdict_of(here, text)["class"] == cause
