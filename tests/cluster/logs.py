"""Labelled logs, which are not ours to ship, and whether a verdict fits one."""

import json
import os
from pathlib import Path

from runs import ROOT

SHARED = Path(os.environ.get("RANKWATCH_SHARED", ROOT.parent / "shared"))


def cases_in(*folders):
    return sorted(path.parent for folder in folders for path in folder.glob("*/truth.json"))


def files_of(case):
    return sorted(path for path in case.iterdir() if path.name != "truth.json")


def marks_of(verdict, case):
    truth = json.loads((case / "truth.json").read_text())
    return {
        "class": verdict["class"] in truth["class"],
        "ranks": verdict["ranks"] == truth["ranks"],
        "hosts": verdict["hosts"] == truth["hosts"],
        "line": truth["line"] in (verdict["log_line"] or ""),
    }
