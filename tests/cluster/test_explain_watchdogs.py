"""`explain`, where PyTorch's watchdogs have timed out and no line says why."""

import pytest

from cases import verdict_of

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
