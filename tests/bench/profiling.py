"""Scores `rankwatch profile` on jobs with known faults, against their own clocks and a run without the fault."""

import os
import time

from bed import lab_of, row

import slow_jobs
from runs import until

SECONDS = 40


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
