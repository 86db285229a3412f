"""`explain`, where PyTorch's watchdogs have timed out and no line says why."""

import tarfile

import pytest

from cases import explained, verdict_of
from runs import ROOT

SIZE = "world_size=4\n"


def timeouts(ranks, sequence, size=4096):
    return "".join(
        f"[rank{rank}]:[E102 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation timeout: "
        f"WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000) ran for "
        "600011 milliseconds before timing out.\n"
        for rank in ranks
    )


@pytest.mark.parametrize(("sequence", "advice"), [(1, "NCCL_P2P_DISABLE=1"), (9000, "Look for Xids")])
def test_a_call_that_all_ranks_are_in_points_to_gpus_and_links(here, sequence, advice):
    verdict = verdict_of(here, SIZE + timeouts(range(4), sequence))
    assert (verdict["class"], verdict["ranks"]) == ("hang", [])
    assert verdict["summary"] == f"all 4 ranks timed out in the same call, ALLREDUCE #{sequence}"
    assert advice in verdict["advice"]


@pytest.mark.parametrize(
    "text",
    [SIZE + timeouts([0, 1], 1), SIZE + timeouts([0, 1], 1) + timeouts([2, 3], 2), timeouts([0, 1], 1)],
    ids=["some ranks", "other calls", "a job of unknown size"],
)
def test_links_are_not_blamed_otherwise(here, text):
    verdict = verdict_of(here, text)
    assert "the same call" not in verdict["summary"]
    assert "NCCL_P2P_DISABLE" not in verdict["advice"]


@pytest.mark.parametrize(("size", "may_be_barrier"), [(1, True), (4096, False)])
def test_an_all_reduce_of_one_number_may_be_a_barrier(here, size, may_be_barrier):
    verdict = verdict_of(here, SIZE + timeouts([1, 2, 3], 875, size))
    assert verdict["ranks"] == [0]
    assert ("is often a barrier" in verdict["advice"]) == may_be_barrier


def test_receives_with_one_number_are_not_one_call(here):
    text = SIZE + timeouts(range(4), 1).replace("ALLREDUCE", "RECV")
    assert "the same call" not in verdict_of(here, text)["summary"]


def stored_log(site, name, lines=None):
    """What torchrun printed for the archive's `job.py`, on the virtual GPU."""
    with tarfile.open(ROOT / "tests/data/timeout-logs.tar.xz") as logs:
        (site.work / "job.log").write_bytes(b"".join(logs.extractfile(f"{name}.log").readlines()[:lines]))
    return "job.log"


@pytest.mark.parametrize(
    ("name", "ranks", "evidence", "advice"),
    [
        ("tokenize", [0], "still moved in line 9: Tokenizing: 120 of 900", "That work takes longer"),
        ("tokenize-gloo", [0], "still moved in line 19: Tokenizing: 120 of 900", "That work takes longer"),
        ("evaluate", [0], "still moved in line 47: Validation: 125 of 2000", "That work takes longer"),
        ("save", [0], "in line 5, is: Saving model checkpoint", "If only some ranks do that work"),
        ("stuck", [2], "ranks 0-1,3 timed out in ALLREDUCE #12", "See what it was doing"),
        ("two-stuck", [1, 3], "ranks 0,2 timed out in ALLREDUCE #12", "See what it was doing"),
        ("filtered", [], "the log has no time-out of rank 1", "Collect the output"),
    ],
)
def test_the_verdict_says_what_went_on_during_the_wait(here, name, ranks, evidence, advice):
    verdict = explained(here, stored_log(here, name))
    assert (verdict["class"], verdict["ranks"]) == ("hang", ranks)
    assert any(evidence in line for line in verdict["evidence"])
    assert verdict["advice"].startswith(advice)


@pytest.mark.parametrize("lines", [None, 140], ids=["whole", "before the watchdog ends its rank"])
def test_the_steps_of_the_awaited_rank_do_not_clear_a_time_out(here, lines):
    verdict = explained(here, stored_log(here, "evaluate", lines))
    assert (verdict["class"], verdict["ranks"], verdict["log_place"]["line"]) == ("hang", [0], 30)


def bar(done, clock):
    return f"\rEpoch 3:  40%|####      | {done}/100 [{clock}<10:00,  1.00s/it]"


@pytest.mark.parametrize(
    ("before", "after", "has_moved"),
    [
        (bar(40, "59:58"), bar(41, "1:00:01"), True),
        (
            "\rGenerating: 909 examples [17:11, 11.78 examples/s]",
            "\rGenerating: 920 examples [17:12, 11 examples/s]",
            True,
        ),
        (bar(40, "05:00"), bar(40, "05:00"), False),
        (bar(40, "05:00"), bar(41, "15:01"), False),
        (bar(40, "05:00"), bar(41, "00:41"), False),
    ],
    ids=["moving", "without a total", "drawn again", "after the aborted call", "of another launch"],
)
def test_only_a_bar_that_moved_during_the_wait_shows_work(here, before, after, has_moved):
    verdict = verdict_of(here, SIZE + before + timeouts([1, 2, 3], 875) + after + "\n")
    assert verdict["ranks"] == [0]
    assert any("slow and not stuck" in line for line in verdict["evidence"]) == has_moved


def test_the_calls_and_the_ranks_without_a_time_out_are_listed(here):
    verdict = verdict_of(here, "world_size=8\n" + timeouts([1], 7) + timeouts([4, 5, 6], 9))
    assert verdict["evidence"][1:3] == [
        "rank 1 timed out in ALLREDUCE #7; ranks 4-6 in ALLREDUCE #9",
        "the log has no time-out of ranks 0,2-3,7, so look there first",
    ]


def test_a_rank_that_was_only_told_of_a_time_out_is_no_victim(here):
    told = "[rank2]:[E102 ProcessGroupNCCL.cpp:1825] [Rank 2] Observed flight recorder dump signal from another rank\n"
    assert "only victims (rank 1)" in verdict_of(here, SIZE + timeouts([1], 7) + told)["summary"]


@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        ("INFO:root:Running... (rank: 0/2)", [0]),
        ("INFO:root:Initialized (rank/world-size) 0/2", [0]),
        ("[Gloo] Rank 0 is connected to 1 peer ranks. Expected number of connected peer ranks is : 1", [0]),
        ("Rank 0: Completed store-based barrier for key:store_based_barrier_key:1 with 2 nodes.", [0]),
        ("Num processes: 2", [0]),
        ("Training in distributed mode with multiple processes. Process 0, total 2.", [0]),
        ("Num processes: 8", []),
        ("saved as images/rank0/2.png", []),
    ],
)
def test_the_only_peer_is_named_if_a_line_states_the_size(here, line, ranks):
    assert verdict_of(here, line + "\n" + timeouts([1], 7))["ranks"] == ranks


def test_a_line_with_the_size_is_still_a_step(here):
    error = "could not write the metrics: No space left on device\n"
    steps = "".join(f"[rank 0/2] step {step} loss 2.5\n" for step in range(100))
    assert verdict_of(here, error)["class"] == "storage"
    assert verdict_of(here, error + steps)["class"] == "none"


def test_a_rank_whose_output_is_hidden_is_not_accused_for_its_silence(here):
    table = "".join(
        f"[{rank}]:\n  host      : n1\n  rank      : {rank} (local_rank: {rank})\n  exitcode  : -6 (pid: 10{rank})\n"
        for rank in (1, 0)
    )
    verdict = verdict_of(here, "world_size=2\n" + timeouts([0], 7) + table)
    assert (verdict["class"], verdict["ranks"]) == ("hang", [])
    assert "--local-ranks-filter" in verdict["advice"]


@pytest.mark.parametrize(
    "between",
    [
        "terminate called after throwing an instance of 'c10::DistBackendError'",
        "step 20 loss 0.000",
        "  what():  step 20 loss 0.000",
        "[PG ID 0 PG GUID 0(default_pg) Rank 1] Process group watchdog thr",
    ],
    ids=["another abort", "a step", "two torn aborts", "a part of the message"],
)
def test_output_within_the_watchdogs_abort_is_no_new_error(here, between):
    text = (here.work / stored_log(here, "stuck")).read_text()
    assert "  what():  [PG" in text
    verdict = verdict_of(here, text.replace("  what():  [PG", f"  what():  {between}\n[PG", 1))
    assert (verdict["class"], verdict["ranks"]) == ("hang", [2])


def test_an_abort_that_no_watchdog_has_announced_is_an_error(here):
    abort = "terminate called after throwing an instance of 'std::out_of_range'\n  what():  map::at\n"
    assert verdict_of(here, SIZE + timeouts([1], 7) + abort)["class"] == "exception"


@pytest.mark.parametrize(
    "report",
    [
        "\t   - [2, 3] finished collective #4, but didn't join collective #5 (count from 1)\n",
        "\t - To our best knowledge, ranks [2, 3] are the lagging ranks that caused this timeout. They never joined\n",
    ],
)
def test_pytorchs_report_of_a_desync_names_the_absent_ranks(here, report):
    timeout = (
        "[rank0]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:1] [Rank 0] Watchdog caught collective operation timeout: "
        "WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn=10, NumelOut=10, Timeout(ms)=600000) ran for too long\n"
    )
    verdict = verdict_of(here, f"{timeout}\t - [0] Timeout at collective: ALLREDUCE, #5\n{report}")
    assert (verdict["class"], verdict["ranks"]) == ("hang", [2, 3])


@pytest.mark.parametrize(
    ("error", "cause", "ranks"),
    [
        (
            "jaxlib.xla_extension.XlaRuntimeError: INTERNAL: Getting local topologies failed: GetKeyValue() timed out "
            "with key: cuda:local_topology/cuda/2 and duration: 2m",
            "rendezvous",
            [2],
        ),
        (
            "torch.distributed.DistStoreError: Timed out waiting on barrier on rank 0, for key prefix: a "
            "(world_size=8, missing_ranks=[5, 6], timeout=300)",
            "hang",
            [5, 6],
        ),
    ],
    ids=["JAX's topologies", "the store's barrier"],
)
def test_a_time_out_that_names_the_absent_ranks_blames_them(here, error, cause, ranks):
    frames = 'Traceback (most recent call last):\n  File "/job/train.py", line 9, in <module>\n    main()\n'
    verdict = verdict_of(here, f"{frames}{error}\n")
    assert (verdict["class"], verdict["ranks"]) == (cause, ranks)


@pytest.mark.parametrize(
    ("text", "are_out_of_step"),
    [
        (timeouts([0], 404) + timeouts([1], 405), True),
        (SIZE + timeouts([0], 404) + timeouts([1], 405), False),
        ((timeouts([0], 404) + timeouts([1], 405)).replace("ALLREDUCE", "RECV"), False),
    ],
    ids=["all ranks", "others are silent", "a pipeline"],
)
def test_ranks_that_all_wait_in_different_calls_are_told_to_compare_them(here, text, are_out_of_step):
    assert ("have probably made different calls" in verdict_of(here, text)["advice"]) == are_out_of_step
