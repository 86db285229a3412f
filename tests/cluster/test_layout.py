"""The folders include only what docs/architecture.md lets them."""

import builtins
import re

from runs import ROOT

BASE = ["common/base"]
RECORDS = [*BASE, "common/records"]
WIRE = [*RECORDS, "common/wire"]
# The first folder that fits a file holds for it.
ALLOWED = {
    "common/arch.h": [],
    "common/base": BASE,
    "common/records": RECORDS,
    "common/wire": WIRE,
    "common/job_setup": [*WIRE, "common/job_setup", "agent/inrank"],
    "diagnostics": [*RECORDS, "diagnostics"],
    "netshape": [*BASE, "netshape"],
    "agent/inrank": ["agent/inrank"],
    "agent/unpacker": [],
    "agent/probes": [*RECORDS, "common/job_setup", "agent/inrank", "agent/probes"],
    "agent": [*WIRE, "common/job_setup", "netshape", "agent"],
    "launcher": [*WIRE, "common/job_setup", "diagnostics", "launcher"],
}
INPUT_AND_OUTPUT = re.compile(r"/(files|sockets|event_loop|spawn|stream|run_writer)\.h|<(fstream|iostream|unistd\.h)>")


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
        allowed = next(folders for folder, folders in ALLOWED.items() if f"{name}/".startswith(folder + "/"))
        for header in set(re.findall(r'#include "(.*)"', text)) - {"common/arch.h"}:
            assert header.startswith(tuple(folder + "/" for folder in allowed)), f"{name} includes {header}"


def test_diagnostics_reads_no_file_socket_or_clock():
    for name, text in sources().items():
        if name.startswith("diagnostics/"):
            assert not INPUT_AND_OUTPUT.search(text) and "monotonic_now" not in text, name


def rules():
    """Each rule's name and group."""
    table = (ROOT / "diagnostics/rules/rules.cc").read_text()
    found = dict(re.findall(r'\{"([a-z-]+)", "([a-z]+)", rules::', table))
    assert len(found) > 40
    return found


def table(name):
    return (ROOT / "diagnostics/knowledge" / name).read_text()


def test_each_rule_has_a_file_a_test_and_a_line_in_the_docs():
    documented = (ROOT / "docs/rules.md").read_text()
    for rule, group in rules().items():
        assert (ROOT / "diagnostics/rules" / group / (rule.replace("-", "_") + ".cc")).exists(), rule
        assert f'TEST_CASE("{rule}: ' in (ROOT / f"tests/unit/rules/{group}_test.cc").read_text(), rule
        assert f"`{rule}`" in documented, rule


def test_rules_and_the_model_write_no_advice_and_rules_no_sentence():
    for name, text in sources().items():
        if name.startswith(("diagnostics/rules/", "diagnostics/model/")):
            assert not re.search(r'#include "diagnostics/(verdict/|knowledge/advice)', text), name
        if name.startswith("diagnostics/rules/"):
            code = re.sub(r"//.*", "", text)
            sentences = [one for one in re.findall(r'"([^"\n]*)"', code) if re.search(r"[a-z]+ [a-z]+", one)]
            assert not sentences, name


def test_the_tables_have_the_rows_that_are_asked_for_and_no_others():
    code = "".join(sources().values())
    advice = set(re.findall(r"^name: (\S+)", table("advice.txt"), re.MULTILINE))
    asked = set(re.findall(r'\badvice\(\s*"([a-z-]+)"', code))
    asked |= set(re.findall(r"^action: (\S+)$", table("xids.txt"), re.MULTILINE))
    asked |= set(re.findall(r"^advice: @(\S+)$", table("messages.txt"), re.MULTILINE))
    assert asked == {name for name in advice if not name.startswith("raised-")}
    assert all(hasattr(builtins, name.removeprefix("raised-")) for name in advice - asked)
    lists = set(re.findall(r"^list: (\S+)", table("names.txt"), re.MULTILINE))
    assert set(re.findall(r'(?:is_listed|starts_with_listed|mentions_any)\([^;"]*"([a-z-]+)"', code)) == lists
    for row in re.findall(r"^(?:causes|explains): (.*)", table("causes.txt"), re.MULTILINE):
        for word in row.split():
            assert (
                word in rules() or word[1:] in rules().values() or word.startswith(("class:", "doubtful", "waited"))
            ), word
