"""Scores `rankwatch profile` on jobs with known faults, against their own clocks and a run without the fault."""

import os
import re
import time
from itertools import pairwise
from statistics import mean, stdev

from bed import lab_of, row

import slow_jobs
from runs import until

SECONDS = 40
SLOT, PROFILE = 0.05, 2.5  # seconds


def seconds_to_first_answer(run, case):
    """From the first step until the live profile has a step time and, for a slow job, its kind of cause."""

    def answer():
        if not run.events("steps"):
            return None
        profile = run.ask("profile")["profile"]
        has_ended = run.process.poll() is not None
        return profile if has_ended or slow_jobs.first_cause(profile)[0] == case.kind else time.sleep(1)

    return 3600 * until(answer)["hours"]["training"]


def score(case):
    with lab_of(2) as lab:
        run = slow_jobs.start(lab, case, SECONDS)
        first_answer = seconds_to_first_answer(run, case)
        profile = run.wait(0).ask("profile")["profile"]
        step = slow_jobs.own_step(run)
    found = slow_jobs.first_cause(profile)
    print(f"{case.backend} {case.name}: {found}")
    row("the first bottleneck is right", found == (case.kind, case.ranks, case.function), least=1)
    row("first answer", first_answer, "s", most=30)
    row(f"error of the step time, {step:.3f} s", 100 * abs((profile["step_seconds"] or 0) / step - 1), "%", most=5)
    if case.kind is None or not profile["bottlenecks"]:
        return
    with lab_of(2) as lab:
        sound = slow_jobs.own_step(slow_jobs.start(lab, case, SECONDS / 2, has_fault=False).wait(0))
    without = profile["bottlenecks"][0]["step_seconds_without"] or 0
    row(f"error of the step time without it, {sound:.3f} s", 100 * abs(without / sound - 1), "%", most=20)


def profiles():
    """CASES, if it is set, chooses those whose `backend/name` has one of its words."""
    for case in slow_jobs.CASES:
        if any(word in f"{case.backend}/{case.name}" for word in os.environ.get("CASES", "/").split()):
            score(case)


def sampling():
    """Compares the steps within each profile with those of the pauses around it, which cancels the machine's drift."""
    with lab_of(1) as lab:
        # One rank leaves a core free, as the ranks on a GPU node do.
        run = lab.start("-H n1", "python3", lab.jobs / "measured.py", "even", "60").wait(0)
        ends = [float(word) for word in re.search(r"ends (.*)", run.output)[1].split()]
        profiles = [record["event"]["stacks"]["ranks"][0]["profile"] for record in run.events("pace")]
    starts = [profile["first_slot"] * SLOT for profile in profiles]

    def steps_in(since, until):
        return [end - start for start, end in pairwise(ends) if since <= (start + end) / 2 < until]

    costs = []
    for before, start, after in zip(starts, starts[1:], starts[2:], strict=False):
        # A probe works for a moment before its first sample and after its last.
        within = steps_in(start - 0.2, start + PROFILE + 0.2)
        around = steps_in(before + PROFILE + 0.2, start - 0.2) + steps_in(start + PROFILE + 0.2, after - 0.2)
        costs += [100 * (mean(within) / mean(around) - 1)] if within and around else []
    row(f"cost to a step while it is sampled, in {len(costs)} profiles", mean(costs), "%", most=1)
    row("  its standard error", stdev(costs) / len(costs) ** 0.5, "%")
