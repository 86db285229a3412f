"""Prints what rankwatch's defaults cost a job of two ranks on the virtual GPU, beside runs without them."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from runs import BUILD
from virtual_gpu import PYTHON, SOURCE, why_missing

ROUNDS = 5
PREFIX = BUILD / "tests/parts/virtual-gpu"
JOB = [SOURCE / "run", PREFIX, PYTHON, "-B", SOURCE / "timed.py", "timed"]


def alone(variables, _folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    variables = {**os.environ, **variables, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    ranks = [
        subprocess.Popen(JOB, env={**variables, "RANK": rank, "LOCAL_RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    return "".join(rank.communicate()[0] for rank in ranks)


def with_recorder(variables, folder):
    return alone({**variables, "TORCH_FR_BUFFER_SIZE": "2000"}, folder)


def with_rankwatch(variables, folder):
    options = [word for name, value in variables.items() for word in ("-x", f"{name}={value}")]
    command = [BUILD / "bin/rankwatch", "run", "-N", "2", "--out", f"{folder}/run", *options, "--", *JOB]
    environment = {**os.environ, "XDG_STATE_HOME": folder}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def measure(launch):
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "VGPU_STATE": f"{folder}/gpus",
            "VGPU_WAIT": "yield",
            "LD_LIBRARY_PATH": f"{PREFIX}/lib/nvml",
            "NCCL_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        printed = launch(variables, folder)
    return json.loads(printed[printed.index("{") :])


def mean_and_error(values, scale):
    return f"{scale * statistics.mean(values):.2f} ± {scale * statistics.stdev(values) / len(values) ** 0.5:.2f}"


def main():
    if reason := why_missing():
        sys.exit(reason)
    launches = [alone, with_recorder, with_rankwatch]
    rounds = [[measure(launch) for launch in launches] for _ in range(ROUNDS)]
    for index, launch in enumerate(launches):
        step = mean_and_error([runs[index]["step"] for runs in rounds], 1e3)
        call = mean_and_error([runs[index]["call"] for runs in rounds], 1e6)
        print(f"{launch.__name__}: a step takes {step} ms, and a collective {call} µs")


if __name__ == "__main__":
    main()
