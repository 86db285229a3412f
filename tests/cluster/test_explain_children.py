"""`explain`, on the errors of other programs that a job runs."""

import pytest

from cases import verdict_of

TYPES = ("NameError", "TypeError", "ValueError")
QUERY = (
    'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\n'
    "ModuleNotFoundError: No module named 'apex'\n"
)


def death(script, error, line=3):
    return f'Traceback (most recent call last):\n  File "{script}", line {line}, in <module>\n    main()\n{error}\n'


def rows(count):
    return "".join(f"wrote part {number} of the results\n" for number in range(count))


def failed_answers(types):
    errors = (death(f"/job/answers/task_{n}.py", f"{types[n % len(types)]}: bad", line=n + 1) for n in range(12))
    return (
        "".join(errors)
        + '  File "/job/answers/task_12.py", line 8\n    plot(\n        ^\nSyntaxError: invalid syntax\n'
    )


def test_the_programs_that_a_job_scores_may_fail(here):
    assert verdict_of(here, failed_answers(TYPES) + rows(150))["class"] == "none"


def test_the_job_that_scores_programs_may_fail_itself(here):
    verdict = verdict_of(
        here, failed_answers(TYPES) + rows(150) + death("/job/score.py", "KeyError: 'total'") + rows(10)
    )
    assert verdict["log_line"] == "KeyError: 'total'"


def test_scripts_that_fail_until_the_log_ends_are_a_failure(here):
    assert verdict_of(here, failed_answers(TYPES) + rows(20))["class"] == "exception"


def test_many_scripts_that_fail_alike_are_a_failure(here):
    assert verdict_of(here, failed_answers(["NameError"]) + rows(150))["class"] == "exception"


@pytest.mark.parametrize(("lines", "cause"), [(150, "none"), (20, "environment")])
def test_a_query_of_a_version_may_fail_if_the_job_goes_on(here, lines, cause):
    assert verdict_of(here, QUERY + rows(lines))["class"] == cause


def test_the_error_in_the_log_that_espnet_quotes_is_the_cause(here):
    wrapper = death("/job/launch.py", "RuntimeError: \n########## The last 1000 lines of exp/train.log ##########")
    missing = "FileNotFoundError: [Errno 2] No such file or directory: 'tokens.txt'"
    assert verdict_of(here, wrapper + death("/job/tts_train.py", missing))["log_line"] == missing


@pytest.mark.parametrize("heading", ["", "2 root error(s) found.\n  (0) UNKNOWN: "])
def test_the_reason_of_tensorflow_may_come_below_pages_of_frames(here, heading):
    frames = 250 * '    File "/env/site-packages/keras/engine.py", line 7, in call\n      return layer(x)\n'
    message = f"Graph execution error:\n\nDetected at node 'conv' defined at (most recent call last):\n{frames}"
    error = f"errors_impl.UnknownError: {message}Node: 'conv'\n{heading}DNN library is not found."
    assert verdict_of(here, death("/job/train.py", error))["class"] == "environment"


def test_the_last_of_launches_whose_errors_take_turns_is_judged(here):
    full_gpu = death("/job/train.py", "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB")
    log = full_gpu + death("/job/train.py", "NameError: name 'loss' is not defined", line=9) + full_gpu
    verdict = verdict_of(here, log)
    assert (verdict["class"], verdict["log_place"]["line"]) == ("gpu-oom", 12)
