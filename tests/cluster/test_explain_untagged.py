"""`explain`, where no tag says which rank has failed, and other lines do."""

import pytest

from cases import verdict_of

FRAMES = 'Traceback (most recent call last):\n  File "/job/train.py", line 9, in <module>\n    main()\n'
KEY_ERROR = FRAMES + "KeyError: 'label'\n"
LOST_PEER = FRAMES + "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4711\n"
LOADERS_ERROR = (
    FRAMES + "KeyError: Caught KeyError in DataLoader worker process 3.\nOriginal Traceback (most recent call last):\n"
    "  File \"/job/data.py\", line 8, in __getitem__\n    x = row['label']\nKeyError: 'label'\n"
)
BAR = "\r 49%|####      | 450/1000 [12:01<14:42,  1.60s/it]"


def launch_line(millis, function, text, level="INFO"):
    stamp = f"2026-01-02 10:00:{millis // 1000:02},{millis % 1000:03}"
    return f"[{stamp}] [{level}] [launch.py:315:{function}] {text}\n"


def deepspeed(output, durations, status, node_rank=0):
    """`durations` are the milliseconds for which the launcher stops each of its four ranks."""
    text = launch_line(0, "main", f"nnodes={node_rank + 1}, num_local_procs=4, node_rank={node_rank}") + output
    for local in range(len(durations)):
        text += launch_line(5000 + sum(durations[:local]), "sigkill_handler", f"Killing subprocess {700 + local}")
    report = f"['python', '-u', 'train.py', '--local_rank=3'] exits with return code = {status}"
    return text + launch_line(5000 + sum(durations), "sigkill_handler", report, "ERROR")


@pytest.mark.parametrize(
    ("text", "cause", "ranks"),
    [
        (deepspeed(KEY_ERROR, [900, 0, 780, 860], 1), "exception", [1]),
        (deepspeed(LOADERS_ERROR, [900, 0, 780, 860], 1), "exception", [1]),
        (deepspeed(BAR, [2000, 2070, 1, 2340], -9), "killed", [2]),
        (deepspeed("", [30, 27, 25, 0], -11), "crash", [3]),
        (deepspeed("", [0, 27, 25, 30], 3), "unknown", [0]),
        (deepspeed(KEY_ERROR, [900, 0, 780, 860], 1, node_rank=2), "exception", [9]),
        (deepspeed(LOST_PEER, [9, 0, 8, 8], -9), "killed", [1]),
    ],
    ids=["an error", "a loader's error", "a kill", "a crash", "no reason", "a later node", "a kill with a victim"],
)
def test_deepspeed_passes_at_once_over_the_rank_that_has_failed(here, text, cause, ranks):
    verdict = verdict_of(here, text)
    assert (verdict["class"], verdict["ranks"]) == (cause, ranks)


@pytest.mark.parametrize(
    "text",
    [
        deepspeed(KEY_ERROR, [0, 0, 0, 0], 1),
        deepspeed(KEY_ERROR, [900, 0, 2, 860], 1),
        deepspeed(KEY_ERROR, [900, 0, 780], 1),
        deepspeed(3 * KEY_ERROR, [30, 0, 25, 26], 1),
        deepspeed(KEY_ERROR + LOST_PEER, [30, 0, 25, 26], 1),
    ],
    ids=["an old release", "two quick ones", "a lost line", "several errors", "a victim"],
)
def test_deepspeeds_times_name_no_rank_in_doubt(here, text):
    verdict = verdict_of(here, text)
    assert (verdict["class"], verdict["ranks"]) == ("exception", [])


def out_of_memory(gpu):
    return f"{FRAMES}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU {gpu} is full\n"


def lightning(world_size, ranks_on_node):
    members = f"Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/{world_size}\n"
    return members + "".join(
        f"LOCAL_RANK: {local} - CUDA_VISIBLE_DEVICES: [0,1,2,3]\n" for local in range(ranks_on_node)
    )


TORCHRUN = "".join(f"Sending process {700 + local} closing signal SIGTERM\n" for local in (0, 1, 2)) + (
    "failed (exitcode: 1) local_rank: 3 (pid: 703) of binary: python\n"
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \nRoot Cause (first observed failure):\n"
    "  host      : n1\n  rank      : 3 (local_rank: 3)\n  exitcode  : 1 (pid: 703)\n==========\n"
)


@pytest.mark.parametrize(
    ("text", "ranks"),
    [
        (lightning(4, 4) + out_of_memory(2), [2]),
        (lightning(4, 4) + out_of_memory(0), [0]),
        (out_of_memory(3) + out_of_memory(1) + TORCHRUN, [1, 3]),
        (lightning(8, 4) + out_of_memory(2), []),
        (lightning(4, 4) + 2 * out_of_memory(0), []),
        (lightning(2, 2) + out_of_memory(3), []),
        (out_of_memory(1), []),
    ],
    ids=["one", "the first", "two", "two nodes", "all on GPU 0", "more GPUs than ranks", "one process"],
)
def test_on_one_node_the_number_of_the_full_gpu_gives_the_rank(here, text, ranks):
    verdict = verdict_of(here, text)
    assert (verdict["class"], verdict["ranks"]) == ("gpu-oom", ranks)


def test_the_error_of_a_child_process_is_that_of_the_one_rank_that_lost_no_peer(here):
    frame = '  File "/lib/python3.12/multiprocessing/process.py", line 9, in _bootstrap\n'
    error = "Process Process-2:\n" + KEY_ERROR.replace("  File", frame + "  File").replace("<module>", "work")
    victims = "".join(f"[rank{rank}]: {line}\n" for rank in (0, 2) for line in LOST_PEER.splitlines())
    verdict = verdict_of(here, "world_size=3\n" + error + victims)
    assert (verdict["class"], verdict["ranks"]) == ("exception", [1])


@pytest.mark.parametrize("hosts", [("gpu-1", "gpu-2"), ("Lab-GPU-1", "Lab-GPU-2")], ids=["small letters", "capitals"])
def test_the_tags_of_pdsh_keep_the_launchers_of_two_nodes_apart(here, hosts):
    def of_host(host, text):
        return [f"{host}: {line}\n" for line in text.splitlines()]

    failed = of_host(hosts[0], deepspeed("", [30, 0, 25, 26], -11))
    other = of_host(hosts[1], launch_line(0, "main", "nnodes=2, num_local_procs=4, node_rank=1"))
    verdict = verdict_of(here, "".join([failed[0], *other, *failed[1:]]))
    assert (verdict["ranks"], verdict["hosts"]) == ([1], [hosts[0]])


@pytest.mark.parametrize("word", ["ERROR", "Top1"])
def test_a_word_with_capitals_is_not_taken_for_a_host(here, word):
    assert verdict_of(here, f"{word}: CUDA out of memory. Tried to allocate 2.00 GiB\n")["hosts"] == []


def test_a_barrier_names_the_rank_that_has_died_before_it(here):
    error = FRAMES + "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
    barrier = "[rank0]:[E ProcessGroupGloo.cpp:144] [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 600000 ms\n"
    verdict = verdict_of(here, error + barrier)
    assert (verdict["class"], verdict["ranks"]) == ("gpu-fault", [2])


LOST_STORE = (
    FRAMES + "RuntimeError: [2] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d "
    "key-value store by key '0', but store->get('0') got error: Connection reset by peer\n"
)
STORE_ABORT = "terminate called after throwing an instance of 'c10::DistNetworkError'\n  what():  Connection reset\n"
TORCHRUNS_ERROR = FRAMES + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n"


@pytest.mark.parametrize(
    ("rest", "ranks"),
    [
        (LOST_STORE, [0]),
        (STORE_ABORT, [0]),
        (LOST_PEER + LOST_STORE, []),
        (KEY_ERROR + LOST_STORE, []),
        (LOST_STORE + TORCHRUNS_ERROR, []),
    ],
    ids=["at the start", "in the watchdog", "after a lost peer", "after two errors", "under torchrun"],
)
def test_an_error_after_which_the_store_is_gone_is_that_of_the_first_rank(here, rest, ranks):
    verdict = verdict_of(here, KEY_ERROR + rest)
    assert (verdict["class"], verdict["ranks"]) == ("exception", ranks)


def test_the_decorator_record_does_not_make_sruns_tasks_launchers(here):
    def waiter(rank):
        return (
            'Traceback (most recent call last):\n  File "/job/train.py", line 9, in <module>\n    main()\n'
            '  File "/env/site-packages/torch/distributed/elastic/multiprocessing/errors/__init__.py", line 346, in '
            "wrapper\n    return f(*args, **kwargs)\nRuntimeError: Timed out initializing process group in store based "
            f"barrier on rank: {rank}, for key: store_based_barrier_key:1 (world_size=16, worker_count=14)\n"
        )

    text = "".join(f"{rank:2}: {line}\n" for rank in range(14) for line in waiter(rank).splitlines())
    verdict = verdict_of(here, text)
    assert (verdict["class"], verdict["ranks"]) == ("rendezvous", [14, 15])
    assert "they alone reported no time-out, so they were not waiting" in verdict["evidence"]


@pytest.mark.parametrize(("copies", "words"), [(2, ""), (5, "; the log has such an error 5 times, up to line 20")])
def test_the_report_counts_an_error_whose_ranks_are_not_known(here, copies, words):
    error = 'Traceback (most recent call last):\n  File "/job/train.py", line 9, in <module>\n    main()\nKeyError: 1\n'
    assert f"job.log{words}" in [line[line.find("job.log") :] for line in verdict_of(here, copies * error)["evidence"]]
