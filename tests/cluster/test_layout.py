"""The folders include only what docs/architecture.md lets them."""

import re

from runs import ROOT

BASE = ["common/base"]
RECORDS = [*BASE, "common/records"]
WIRE = [*RECORDS, "common/wire"]
# The first folder that fits a file holds for it.
ALLOWED = {
    "common/base": BASE,
    "common/records": RECORDS,
    "common/wire": WIRE,
    "diagnostics": [*RECORDS, "diagnostics"],
    "netshape": [*BASE, "netshape"],
    "agent/inrank": ["agent/inrank"],
    "agent/unpacker": [],
    "agent/probes": [*RECORDS, "agent/probes"],
    "agent": [*WIRE, "netshape", "agent"],
    "launcher": [*WIRE, "diagnostics", "launcher"],
}
INPUT_AND_OUTPUT = re.compile(r"(files|sockets|event_loop|spawn|stream|run_writer)\.h|<(fstream|iostream|unistd\.h)>")


def sources():
    paths = [
        path
        for top in ("common", "diagnostics", "netshape", "agent", "launcher")
        for path in (ROOT / top).rglob("*.[ch]*")
    ]
    assert len(paths) > 100
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


def test_includes_flow_one_way():
    for name, text in sources().items():
        allowed = next(folders for folder, folders in ALLOWED.items() if name.startswith(folder + "/"))
        for header in re.findall(r'#include "(.*)"', text):
            assert header.startswith(tuple(folder + "/" for folder in allowed)), f"{name} includes {header}"


def test_diagnostics_reads_no_file_socket_or_clock():
    for name, text in sources().items():
        if name.startswith("diagnostics/"):
            assert not INPUT_AND_OUTPUT.search(text) and "monotonic_now" not in text, name
