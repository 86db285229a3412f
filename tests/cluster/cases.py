"""The faults and healthy look-alikes of examples/, and whether a run of one got the right verdict."""

import json

from runs import ROOT

FOLDERS = {"zoo": "zoo", "pipeline": "."}
# An endless computation cannot be told from a long one, so it is a hang only at the busy time-out.
EXTRA_OPTIONS = {"spin": "--busy-timeout 15s"}


def cases_of(suite):
    cases = json.loads((ROOT / "examples" / FOLDERS[suite] / "truth.json").read_text())["cases"]
    return [{**case, "program": f"{FOLDERS[suite]}/{case['program']}"} for case in cases]


def moved(case, shift):
    """The same fault on another rank, where the zoo's program lets it be chosen."""
    if "--at-rank" not in case["args"] or not case["program"].startswith("zoo"):
        return case
    arguments = list(case["args"])
    place = arguments.index("--at-rank") + 1
    choices = [1, 2, 3] if "rpc" in case["program"] else [0, 1, 2, 3]
    rank = choices[(choices.index(int(arguments[place])) + shift) % len(choices)]
    arguments[place] = str(rank)
    return {**case, "args": arguments, "culprit_ranks": [rank]}


def run_case(lab, case, hang_timeout):
    options = f"-H n1:2,n2:2 --hang-timeout {hang_timeout} --on-hang kill {EXTRA_OPTIONS.get(case['name'], '')}"
    return lab.run(options, "python3", lab.jobs / case["program"], *case["args"], status=None)


def marks_of(run, case):
    """Which parts of the answer are right."""
    verdict = run.verdict
    culprits = set(case["culprit_ranks"])
    outcome = {0: "finishes", 124: "hangs"}.get(run.status, "fails")
    return {
        "class": verdict["class"] in case["class"],
        "ranks": culprits <= set(verdict["ranks"]) <= culprits | set(case.get("may_also_name", [])),
        "function": case["function"] in (None, (verdict["location"] or {}).get("function"))
        or ("may_also_name" in case and f" {case['function']} (" in " ".join(verdict["evidence"])),
        "outcome": outcome == case["outcome"] or (case["outcome"] == "any" and outcome != "finishes"),
        "mentions": case.get("mentions", "") in (verdict["chain"] or ""),
        "replay": run.ask("report") == run.report,
    }
