"""Errors that only a job's output shows. A live run says what `explain` says from the same lines."""

import pytest

from cases import await_class, check_report, culprit, explained

ERRORS = {
    "gpu-oom": "RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')",
    "storage": "OSError(28, 'No space left on device')",
    "exception": "ValueError('label 1000 is outside the range of 1000 classes')",
}
# What each style of log prints for a healthy step, and for one that has diverged.
LOSSES = {
    "plain": ("step STEP loss 0.6931", "step STEP loss nan"),
    "hugging-face": (
        "{'loss': 0.6931, 'grad_norm': 1.25, 'learning_rate': 5e-05, 'epoch': 0.STEP}",
        "{'loss': 0.0, 'grad_norm': nan, 'learning_rate': 5e-05, 'epoch': 0.STEP}",
    ),
    "hugging-face-quoted": (
        "{'loss': '0.6931', 'grad_norm': '1.25', 'learning_rate': '5e-05', 'epoch': '0.STEP'}",
        "{'loss': '0', 'grad_norm': 'nan', 'learning_rate': '5e-05', 'epoch': '0.STEP'}",
    ),
}


def fail_at(site, rank, kind):
    site.script(f"do-{rank}", f"def forward():\n    raise {ERRORS[kind]}\nif step == 10: forward()\n")


def run_in_shell(site, ranks, line, status):
    return site.run(f"-N {ranks}", "sh", "-c", line.replace("JOB", f"python3 {site.jobs}/lockstep.py"), status=status)


def check_explain_agrees(run):
    assert explained(run.site, run.directory / "logs")["class"] == run.verdict["class"]
    check_report(run)


@pytest.mark.parametrize("kind", ERRORS)
def test_a_traceback_on_standard_output_is_read(here, kind):
    fail_at(here, 1, kind)
    run = run_in_shell(here, 3, "exec JOB 2>&1", status=1)
    assert culprit(run.verdict) == (kind, [1], "forward")
    assert run.verdict["log_line"] in run.output
    check_explain_agrees(run)


def test_a_message_on_standard_output_explains_the_exit_that_follows(here):
    here.script("do-1", "if step == 10: print('ERROR: cannot save: No space left on device'); sys.exit(2)")
    run = run_in_shell(here, 2, "exec JOB", status=2)
    assert culprit(run.verdict)[:2] == ("storage", [1])
    check_explain_agrees(run)


@pytest.mark.parametrize(
    ("ranks", "pipe", "kind"),
    [(1, "2>&1 |", "gpu-oom"), (1, "|", "exception"), (3, "2>&1 |", "exception"), (3, "|", "storage")],
    ids=["one-rank-both-streams", "one-rank", "three-ranks-both-streams", "three-ranks"],
)
def test_a_failure_behind_tee_is_told_and_the_exit_status_stays_0(here, ranks, pipe, kind):
    fail_at(here, ranks - 1, kind)
    run = run_in_shell(here, ranks, f"JOB {pipe} tee log-$RANK", status=0)
    assert culprit(run.verdict) == (kind, [ranks - 1], "forward")
    check_explain_agrees(run)


def test_a_healthy_job_behind_tee_is_healthy(here):
    here.script("do-0", "print(f'step {step} loss 0.5')\nif step == 10: Path('finish').touch()")
    run = run_in_shell(here, 2, "JOB 2>&1 | tee log-$RANK", status=0)
    assert run.verdict["class"] == "none"
    check_explain_agrees(run)


@pytest.mark.parametrize("redirection", ["", "2>&1"], ids=["standard-error", "standard-output"])
def test_a_handled_traceback_as_the_last_words_of_a_job_that_exits_0_is_no_failure(here, redirection):
    program = """import traceback
def upload_metrics():
    raise ValueError('the dashboard refused the run')
for step in range(5):
    print(f'step {step} loss 0.5')
try:
    upload_metrics()
except ValueError:
    traceback.print_exc()
"""
    run = run_in_shell(here, 2, f"exec python3 {here.script('job.py', program)} {redirection}", status=0)
    assert run.verdict["class"] == "none"
    check_report(run)


def start_training(site, style, options=""):
    """Rank 0 logs every fifth step, as diverged from step 25 for as long as the file `diverged` exists."""
    healthy, diverged = LOSSES[style]
    line = f"{diverged!r} if step >= 25 and os.path.exists('diverged') else {healthy!r}"
    site.script("do-0", f"if step % 5 == 0: print(({line}).replace('STEP', str(step)))")
    site.script("diverged", "")
    return site.start(f"-N 2 {options}", "python3", site.jobs / "lockstep.py")


def finish(run):
    (run.site.work / "finish").touch()
    return run.wait(0)


@pytest.mark.parametrize(
    ("style", "options"), [*((style, "") for style in LOSSES), ("plain", "--hang-timeout 2s --on-hang kill")]
)
def test_a_nan_loss_is_reported_while_the_job_runs_and_ends_nothing(here, style, options):
    run = start_training(here, style, options)
    assert "nan" in await_class(run, "numeric")["log_line"]
    assert run.ask("status")["state"] == "running"
    run.await_text("nan", run.output.count("nan") + 30)
    assert not run.events("stopping")
    assert finish(run).verdict["class"] == "numeric"
    check_explain_agrees(run)


def test_a_nan_loss_is_withdrawn_when_the_losses_are_finite_again(here):
    run = start_training(here, "plain")
    await_class(run, "numeric")
    (here.work / "diverged").unlink()
    await_class(run, "none")
    assert finish(run).verdict["class"] == "none"
    check_explain_agrees(run)


@pytest.mark.parametrize("nan", ["nan", "'nan'"], ids=["bare", "quoted"])
def test_a_few_nan_gradients_while_fp16_finds_its_loss_scale_are_not_reported(here, nan):
    job = f"""norm = {nan!r} if step <= 30 else 1.25
if step % 10 == 0: print("{{'loss': %.4f, 'grad_norm': %s, 'epoch': %.2f}}" % (9 / step, norm, step / 100))
if step == 150: Path('finish').touch()
"""
    here.script("do-0", job)
    run = here.run("-N 2", "python3", here.jobs / "lockstep.py")
    assert run.output.count("nan") == 3
    assert run.verdict["class"] == "none"
    assert "numeric" not in run.errors
    check_explain_agrees(run)
