"""The source and variables in a verdict, held locks, and the lines that only the culprit printed."""

import os
import signal
import sys

import pytest

from browser import page_of
from conftest import lacking
from runs import OTHER_PYTHONS, TOOLS, until

KILL = "--hang-timeout 2s --on-hang kill"
VERSIONS = [*OTHER_PYTHONS, "ours"]

# The ranks meet as in lockstep.py. `job_with` puts the test's own `train` after this.
MEETING = """import os, socket, threading, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
def connect():
    if rank == 0:
        listener = socket.create_server(master)
        return [listener.accept()[0] for _ in range(size - 1)]
    while True:
        try:
            return [socket.create_connection(master)]
        except ConnectionRefusedError:
            time.sleep(0.05)
peers = connect()
def meet():
    time.sleep(0.01)
    for peer in peers * (rank > 0): peer.sendall(b".")
    for peer in peers: assert peer.recv(1), "Connection closed by peer"
    for peer in peers * (rank == 0): peer.sendall(b".")
def block():
    os.read(os.pipe()[0], 1)
"""

KINDS = """import dataclasses, pathlib
LIMIT = 512
@dataclasses.dataclass
class Settings:
    tries: int = 3
class Slotted:
    __slots__ = ("depth",)
class Trainer:
    def __init__(self):
        self.epoch = -7
    def train(self):
        settings, slotted, table = Settings(), Slotted(), {"name": "größe", 4: None}
        slotted.depth, path, rows, large = 2.5, pathlib.Path("/data/x"), list(range(LIMIT)), 2**40
        for step in range(100):
            has_image = not (rank == 2 and step == 20)
            if not has_image:
                block()
            meet()
Trainer().train()
"""


def job_with(site, code):
    return site.script("job.py", MEETING + code)


def python_of(version):
    python = sys.executable if version == "ours" else TOOLS / f"python{version}/bin/python"
    if not os.path.exists(python):
        lacking(f"Python {version} comes from conda-forge")
    return python


def stored_text(run):
    return "".join(path.read_text(errors="replace") for path in run.directory.rglob("*") if path.is_file())


@pytest.mark.parametrize("version", VERSIONS)
def test_the_variable_that_decided_leads_and_every_kind_is_read(here, version):
    run = here.run(f"-N 3 {KILL}", python_of(version), job_with(here, KINDS), status=124)
    first = run.verdict["variables"][0]
    assert (first["name"], first["function"]) == ("has_image", "train")
    assert first["values"] == [{"ranks": [2], "value": "False"}, {"ranks": [0, 1], "value": "True"}]
    assert "rank 2 differs from the 2 others in train" in run.errors
    stored = stored_text(run).replace('", "', '","').replace('": "', '":"')
    for name, value in {
        "self.epoch": "-7",
        "settings.tries": "3",
        "slotted.depth": "2.5",
        "table['name']": "'größe'",
        "table[4]": "None",
        "len(rows)": "512",
        "large": "1099511627776",
        "LIMIT": "512",
        "path": "'/data/x'",
    }.items():
        assert f'"name":"{name}","value":"{value}"' in stored
    assert "/data/x" in stored


def test_the_source_is_stored_and_values_stay_text(here, browser):
    markup = "<img src=x onerror=window.hit=1>"
    code = f"""def train():
    for step in range(100):
        label = "{markup}" if (rank, step) == (1, 20) else "cat"
        if label != "cat":
            os.read(os.pipe()[0], 1)
        meet()
train()
"""
    job = job_with(here, code)
    run = here.run(f"-N 3 {KILL}", "python3", job, status=124)
    job.unlink()
    here.call("report", run.directory, "--bundle", "run.tar.gz")
    text = here.call("report", "run.tar.gz").stdout
    first_screen = "\n".join(text.splitlines()[:24])
    assert markup in first_screen and 'if label != "cat":' in first_screen
    browser.open(page_of(here, "report", "run.tar.gz"))
    assert markup in browser.ask("document.body.innerText")
    assert browser.ask("window.hit") is None
    assert not here.call("report", "run.tar.gz", "--redact", "--format", "json").stdout.count("'cat'")


@pytest.mark.parametrize("options", ["", "--no-variables"])
def test_secrets_are_never_stored(here, options):
    code = """def train(api_key):
    copy, settings = api_key, {"password": api_key[::-1], "colour": "".join(["tur", "quoise"])}
    url = "https://ann:" + api_key.upper() + "@example.org"
    for step in range(100):
        if (rank, step) == (1, 20):
            block()  # token = "swordfish"
        meet()
train("hunter" + str(1 + 1) + "hunter")
"""
    stored = stored_text(here.run(f"-N 2 {KILL} {options}", "python3", job_with(here, code), status=124))
    for secret in ("hunter2hunter", "retnuh2retnuh", "HUNTER2HUNTER", "swordfish"):
        assert secret not in stored
    assert ("turquoise" in stored) == (not options)


def test_an_uncaught_error_has_its_variables(here):
    code = """def look_up(label):
    return {"cat": 0}[label]
def train():
    for step in range(100):
        look_up("dog" if (rank, step) == (1, 20) else "cat")
        meet()
train()
"""
    verdict = here.run("-N 2", "python3", job_with(here, code), status=1).verdict
    assert (verdict["class"], verdict["ranks"]) == ("exception", [1])
    values = {one["name"]: one["values"][0]["value"] for one in verdict["variables"][:3]}
    assert values["label"] == "'dog'"


def test_a_line_that_only_the_culprit_printed_is_quoted(here):
    code = """def train():
    for step in range(100):
        print(f"step {step} loss 0.5")
        if (rank, step) == (1, 15):
            print(f"skipping batch {step}: it is too large")
        if (rank, step) == (1, 20):
            block()
        meet()
train()
"""
    evidence = here.run(f"-N 3 {KILL}", "python3", job_with(here, code), status=124).verdict["evidence"]
    assert next(line for line in evidence if line.startswith("only rank 1 printed")).endswith("it is too large")


def test_a_deadlock_of_threads_shows_both(here):
    code = """cache_lock, log_lock = threading.Lock(), threading.Lock()
def write_log():
    with log_lock:
        time.sleep(0.2)
        with cache_lock:
            pass
def fill_cache():
    with cache_lock:
        threading.Thread(target=write_log).start()
        time.sleep(0.1)
        with log_lock:
            pass
for step in range(100):
    if (rank, step) == (1, 20):
        fill_cache()
    meet()
"""
    verdict = here.run(f"-N 2 {KILL}", "python3", job_with(here, code), status=124).verdict
    assert verdict["location"]["function"] == "fill_cache"
    assert "write_log" in [frame["function"] for frame in verdict["lock_holder_stack"]]
    assert "waits for a lock that the first thread holds" in verdict["evidence"][0]


# Each frame holds objects whose bytes are partly noise. The program never touches them again.
CORRUPTED = """import collections, ctypes, gc, os, pathlib, random, sys, threading, time
gc.disable()
noise = random.Random(1)
class Holder:
    def __init__(self): self.a, self.b = [1, "x"], {"k": 2.5}
def corrupt(value):
    kept.append(value)
    others = [0, 1, 2**31, 2**63, 2**64 - 1, id(value), id(type(value)), noise.getrandbits(64), id(kept)]
    words = range(1, min(type(value).__basicsize__, value.__sizeof__()) // 8)  # a short string is smaller
    for place in [id(value) + 8 * noise.choice(words) for _ in range(2)]:
        ctypes.c_uint64.from_address(place).value = noise.choice(others)
def hold(depth, ready):
    a, b, c, d = Holder(), [depth, 2.5], {"key": depth, depth: ()}, "text " * noise.randint(2, 9)
    e, f, g, h = (depth, [depth]), 2**45 + depth, pathlib.Path("/data"), collections.deque([depth])
    if depth > 0:
        hold(depth - 1, ready + [a, b, c, d, e, f, g, h])
    for value in ready:
        corrupt(value)
    print("ready", flush=True)
    time.sleep(1000)
def change():
    while True:
        table = {str(index): [index] * index for index in range(noise.randrange(40))}
        table.clear()
kept = []
threading.Thread(target=change).start()
for _ in range(3):
    threading.Thread(target=hold, args=(12, [])).start()
whole = "unharmed"
time.sleep(1000)
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_corrupt_and_changing_objects_are_skipped(here, version):
    run = here.start("", python_of(version), here.script("job.py", CORRUPTED)).await_text("ready", 3)
    for _ in range(3):
        [rank] = run.ask("stacks")["ranks"]
        assert len([thread for thread in rank["threads"] if "hold" in str(thread["stack"])]) == 3
    until(lambda: "unharmed" in stored_text(run), 30)
    assert run.process.poll() is None
    # `stacks` reads no variables. The snapshot of a crash does.
    os.kill(run.pid_of(0), signal.SIGABRT)
    stored = stored_text(run.wait(128 + signal.SIGABRT))
    assert '"name":"whole","value":"\'unharmed\'"' in stored
    assert '"name":"depth","value":"12"' in stored


@pytest.mark.heavy
def test_tensors_and_arrays_show_their_shape_and_type(here):
    code = """import numpy, torch
def train():
    for step in range(100):
        rows = 3 if (rank, step) == (1, 20) else 4
        batch, mask = torch.zeros(rows, 512, dtype=torch.bfloat16), numpy.zeros((rows, 2), "int8")
        del rows
        if len(batch) < 4:
            print("it blocks", flush=True)
            block()
        meet()
train()
"""
    # On a busy disk, importing PyTorch can stand still for longer than the short time-out.
    run = here.start("-N 2", "python3", job_with(here, code)).await_text("it blocks")
    here.call("set", run.directory, *KILL.split())
    variables = run.wait(124).verdict["variables"]
    values = {one["name"]: [value["value"] for value in one["values"]] for one in variables[:2]}
    assert set(values) == {"batch", "mask"}, run.errors
    assert values["batch"] == ["Tensor[3, 512] bfloat16 cpu", "Tensor[4, 512] bfloat16 cpu"]
    assert values["mask"] == ["ndarray[3, 2] int8", "ndarray[4, 2] int8"]
