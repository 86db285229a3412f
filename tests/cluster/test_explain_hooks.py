"""`explain`, on errors that a library's hook or a notebook prints in a form of its own."""

import os
import textwrap

import pytest

from cases import verdict_of

HEADING = "Traceback (most recent call last):\n"
FRAMES = (
    '  File "/job/train.py", line 9, in <module>\n    main()\n'
    '  File "/job/data.py", line 12, in load\n    return rows[key]\n'
)
SWANLAB = "swanlab: Error happened while training\nswanlab: View run at https://example.org/runs/7\n"
FULL_GPU = "CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.mark.parametrize(("message", "cause"), [("'label'", "exception"), (FULL_GPU, "gpu-oom")])
def test_swanlab_prints_an_error_without_its_type(here, message, cause):
    verdict = verdict_of(here, f"{SWANLAB}{FRAMES}{message}\n")
    assert (verdict["class"], verdict["confidence"], verdict["log_line"]) == (cause, "likely", message)
    assert (verdict["location"]["function"], verdict["log_place"]["line"]) == ("load", 7)


def test_the_lines_of_swanlab_may_come_between_the_frames(here):
    first, rest = FRAMES.split("\n", 1)
    assert "raised an error in load (data.py:12)" in verdict_of(here, f"{first}\n{SWANLAB}{rest}'label'\n")["summary"]


def test_a_live_rank_announces_its_bare_error_on_the_other_stream(here):
    os.mkfifo(here.work / "gate")
    here.script("announced", SWANLAB)
    here.script("error", f"{FRAMES}'label'\n")
    run = here.start("-N 1", "sh", "-c", "cat announced; cat gate error >&2; exit 1").await_text("View run")
    (here.work / "gate").write_text("")
    assert run.wait(1).verdict["summary"].endswith("raised an error in load (data.py:12): 'label'")


def test_a_later_swanlab_leaves_the_traceback_to_python(here):
    assert "raised KeyError in load" in verdict_of(here, f"{SWANLAB}{HEADING}{FRAMES}KeyError: 'label'\n")["summary"]


def test_swanlab_reports_an_interrupt(here):
    assert verdict_of(here, f"swanlab: KeyboardInterrupt by user\n{FRAMES}\n")["class"] == "killed"


def test_a_stack_that_no_hook_has_announced_is_no_error(here):
    assert verdict_of(here, f"{FRAMES}the cache is warm\nall samples were read\n")["class"] == "none"


@pytest.mark.parametrize(
    "stack",
    [
        "╭─ Traceback (most recent call l─╮\n│ /job/train.py:9                │\n╰────────────────────────────────╯\n",
        'Traceback (most recent call\nlast):\n  File "/job/train.py", line\n9, in <module>\n    main()\n',
    ],
    ids=["cut", "wrapped"],
)
def test_the_logger_of_rich_fits_a_traceback_into_its_column(here, stack):
    column = textwrap.indent(f"{stack}KeyError: 'label'\n", " " * 29)
    verdict = verdict_of(here, f"[01/02/27 11:21:54] CRITICAL Uncaught exception     train.py:5\n{column}")
    assert (verdict["class"], verdict["log_line"]) == ("exception", "KeyError: 'label'")


@pytest.mark.parametrize(
    "wrapper",
    [
        "papermill.exceptions.PapermillExecutionError: ",
        "nbclient.exceptions.CellExecutionError: An error occurred while executing the following cell:",
    ],
)
def test_the_error_of_a_notebooks_cell_is_the_cause(here, wrapper):
    runner = f'{HEADING}  File "/env/bin/runner", line 8, in <module>\n    sys.exit(main())\n{wrapper}\n'
    cell = f"{'-' * 75}\nRuntimeError     Traceback (most recent call last)\nCell In[1], line 6\n----> 6 train()\n\n"
    assert verdict_of(here, f"{runner}{cell}RuntimeError: {FULL_GPU}\n")["class"] == "gpu-oom"


def test_click_reports_an_interrupt_in_one_word(here):
    assert verdict_of(here, "step 1 loss 0.5\n\nAborted!\n")["class"] == "killed"


def test_a_copy_that_cannot_be_read_does_not_make_the_next_traceback_look_mixed(here):
    caught = HEADING + FRAMES.replace("<module>", "run_trial") + "KeyError: 'label'\n"
    trial = caught + textwrap.indent(caught, "wandb: ERROR ") + "wandb: Agent Starting Run\n" * 20
    assert verdict_of(here, trial * 3 + "job.sh: line 21: 841067 Killed     python sweep.py\n")["class"] == "killed"


def test_the_frame_of_the_signal_handler_is_not_the_place_of_a_crash(here):
    text = """[node01:35:0:35] Caught signal 11 (Segmentation fault: address not mapped to object at address 0x52d9000)
==== backtrace (tid:35) ====
 0 0x0000000000012c20 .annobin_sigaction.c()  sigaction.c:0
 1 0x0000000000060281 cudaMemcpy()  :0
 2 0x0000000000410345 exchange()  /job/halo.c:347
"""
    assert verdict_of(here, text)["location"]["function"] == "exchange"


def test_intel_mpi_gives_the_signal_in_its_second_line(here):
    verdict = verdict_of(here, "=   RANK 1 PID 30012 RUNNING AT c198\n=   KILLED BY SIGNAL: 11 (Segmentation fault)\n")
    assert (verdict["class"], verdict["ranks"], verdict["log_place"]["line"]) == ("crash", [1], 2)


def test_a_long_message_that_is_printed_twice_is_no_new_launch(here):
    message = "the linker has failed\nits command was cc -o kernel.so\nsee the output above\nno object was written\n"
    chain = f"{HEADING}{FRAMES.replace('<module>', 'build')}OSError: {message}\n"
    chain += f"The above exception was the direct cause of the following exception:\n\n{HEADING}{FRAMES}"
    chain += f"CompileError: {message}"
    assert verdict_of(here, chain + textwrap.indent(chain, "[rank0]: "))["class"] == "exception"


def test_sacred_has_a_heading_of_its_own(here):
    text = f"Traceback (most recent calls WITHOUT Sacred internals):\n{FRAMES}KeyError: 'label'\n"
    assert "raised KeyError in load" in verdict_of(here, text)["summary"]
