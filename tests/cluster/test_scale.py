"""Large jobs, long runs and endless output."""

import json
import re

import pytest

from runs import until
from simulation import replay_days, start_simulated


def test_one_rank_of_a_thousand_is_named_and_all_keep_their_stacks(make_lab):
    lab = make_lab(0)
    run = start_simulated(lab, 128, "--hang-timeout 4s").wait(124)
    assert (run.verdict["class"], run.verdict["ranks"], run.verdict["hosts"]) == ("hang", [682], ["node86"])
    assert run.verdict["location"]["function"] == "deadlock_two_threads"
    assert run.ask("report")["verdict"] == run.verdict
    [last] = run.ask("stacks", "--rank", "1023")["ranks"]
    assert "train_step" in [frame["function"] for frame in last["threads"][0]["stack"]]
    assert sum(path.stat().st_size for path in run.directory.glob("blobs/*.stacks.json")) < 4e6


def test_a_long_run_stays_within_its_size_and_keeps_its_verdict(here, installed):
    directory = here.work / "long"
    assert max(size for _, size in replay_days(installed, directory, 2, 16)) <= 16 << 20
    report = json.loads(here.call("report", directory, "--format", "json").stdout)
    assert (report["verdict"]["class"], report["verdict"]["ranks"], report["warnings"]) == ("hang", [10], [])
    lines = here.call("logs", directory, "--rank", "5").stdout.splitlines()
    assert [lines[0].split()[1], lines[-1].split()[1]] == ["1", str(2 * 8 * 177 * 6)]


def test_a_long_log_keeps_its_start_and_its_end_and_leaves_short_ones_whole(here):
    run = here.run("-N 2 --max-size 16M", "sh", "-c", "seq $((RANK ? 6000000 : 50000))")
    assert run.output.count("\n") == 6050000
    assert sum(path.stat().st_size for path in run.directory.rglob("*")) <= 16 << 20
    assert here.call("logs", "--rank", "0").stdout.split() == [str(number) for number in range(1, 50001)]
    start, end = re.split(r"\[rankwatch: cut to fit --max-size.*\n", here.call("logs", "--rank", "1").stdout)
    start, end = ([int(word) for word in part.split()] for part in (start, end))
    assert start == list(range(1, len(start) + 1))
    assert end == list(range(6000001 - len(end), 6000001))
    assert min(len(start), len(end)) > 100000


def test_a_saved_status_is_that_of_the_records_under_any_name(here, installed):
    replay_days(installed, here.work / "long", 1, 1024, 16, 60)
    replayed = here.call("status", "long", "--format", "json").stdout
    assert (here.work / "long/status.json").exists()
    (here.work / "long").rename(here.work / 'a "b"')
    assert json.loads(here.call("status", 'a "b"', "--format", "json").stdout) == json.loads(replayed) | {
        "run": 'a "b"'
    }
    with (here.work / 'a "b"/events.jsonl').open("a") as events:
        events.write('{"time": 0, "event": {"type": "warning", "text": "a later record"}}\n')
    assert "a later record" in here.call("status", 'a "b"').stdout


COMPUTES_ALONE = "import itertools\nfor step in itertools.count(): pass"
OPENS_CONNECTIONS = """store = socket.create_server(('127.0.0.1', 0))
ends = socket.create_connection(store.getsockname()), store.accept()[0]
time.sleep(0.2)"""


@pytest.mark.parametrize(
    "step",
    [pytest.param(COMPUTES_ALONE, marks=pytest.mark.slow), OPENS_CONNECTIONS],
    ids=["no traffic", "new connections"],
)
def test_the_counters_of_a_healthy_job_of_any_shape_are_thinned_out(here, step):
    for rank in range(2):
        here.script(f"do-{rank}", step)
    run = here.start("-N 2 --hang-timeout 2s", "python3", here.jobs / "lockstep.py")
    until(lambda: any(sample["time"] > 16000 for sample in run.events("sample")))
    # Five were taken in each second.
    assert len([sample for sample in run.events("sample") if 8000 < sample["time"] < 16000]) <= 20
    run.ask("stop")
    run.wait()
