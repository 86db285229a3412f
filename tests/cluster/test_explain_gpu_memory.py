"""`explain` reads from the sizes in PyTorch's error why a GPU was full."""

import pytest

from cases import verdict_of

START = 'Traceback (most recent call last):\n  File "/job/train.py", line 9, in <module>\n    main()\n'
START += "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate "


def message(requested="2.00 GiB", free="1.00 GiB", processes="", allocated="77.00 GiB", unused="500.00 MiB"):
    return (
        f"{START}{requested}. GPU 0 has a total capacity of 80.00 GiB of which {free} is free. {processes}Of the "
        f"allocated memory {allocated} is allocated by PyTorch, and {unused} is reserved by PyTorch but unallocated.\n"
    )


def process(gib):
    return f"Process 4711 has {gib}.00 GiB memory in use. "


def own(gib):
    return f"Including non-PyTorch memory, this process has {gib}.00 GiB memory in use. "


def older_message(allocated, reserved):
    return (
        f"{START}2.00 GiB (GPU 0; 80.00 GiB total capacity; {allocated}.00 GiB already allocated; 0 bytes free; "
        f"{reserved}.00 GiB reserved in total by PyTorch)\n"
    )


@pytest.mark.parametrize(
    ("text", "evidence", "advice"),
    [
        (message(requested="1024.00 GiB"), "1024.0 GiB, is larger than the whole GPU", "Check the shapes"),
        (message(processes=process(60) + own(19), allocated="18.00 GiB"), "at least 60.0 of", "`nvidia-smi`"),
        (message(processes=8 * process(9), allocated="8.00 GiB"), "other processes held at least", "LOCAL_RANK"),
        (message(processes=own(79), allocated="8.00 GiB"), "other than PyTorch, held 70.5 of", "TensorFlow"),
        (older_message(allocated=9, reserved=10), "other than PyTorch, held 70.0 of", "`nvidia-smi`"),
        (message(allocated="58.00 GiB", unused="20.00 GiB"), "reserved 20.0 of the GPU's 80.0", "expandable_segments"),
        (older_message(allocated=58, reserved=78), "reserved 20.0 of the GPU's 80.0", "expandable_segments"),
    ],
)
def test_the_sizes_give_the_reason(here, text, evidence, advice):
    verdict = verdict_of(here, text)
    assert verdict["class"] == "gpu-oom"
    assert evidence in " ".join(verdict["evidence"])
    assert advice in verdict["advice"]


@pytest.mark.parametrize(
    "text",
    [
        message(processes=own(79)),
        message(processes=process(79)),
        message(requested="60.00 GiB", processes=process(30) + own(49), allocated="48.00 GiB"),
        message(free="30.00 GiB", processes=process(40) + own(10), allocated="9.00 GiB"),
        message(allocated="58.00 GiB", unused="20.00 GiB").replace(", and", ", with 1.00 GiB in private pools, and"),
        f"{START}2.00 GiB. GPU\n",
    ],
    ids=["own tensors", "own process in a container", "too large anyway", "own limit", "graphs' pools", "cut off"],
)
def test_otherwise_the_job_needs_too_much(here, text):
    assert verdict_of(here, text)["advice"].startswith("Lower the batch size")
