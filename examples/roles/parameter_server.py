"""A parameter server in the shape of ps-lite, on plain sockets: `rankwatch run --job ps-lite.json`.

With -x PAUSE=SECONDS the workers leave the server idle for that long. With -x FAULT=server it gets stuck.
"""

from __future__ import annotations

import os
import select
import socket
import threading
import time

ROOT = (os.environ["DMLC_PS_ROOT_URI"], int(os.environ["DMLC_PS_ROOT_PORT"]))


def connect(address: tuple[str, int]) -> socket.socket:
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.05)


def schedule() -> None:
    """Tells every worker where the server is. Like ps-lite's, it then stays."""
    listener = socket.create_server(ROOT)
    members = [listener.accept() for _ in range(int(os.environ["DMLC_NUM_WORKER"]) + 1)]
    ports = [(address[0], member.recv(16).decode()) for member, address in members]
    server = next(f"{host} {port}" for host, port in ports if port != "0")
    for member, _ in members:
        member.sendall(server.encode())
    listener.accept()


def apply_gradient(total: int, gradient: int) -> int:
    if total > 10 and os.environ.get("FAULT") == "server":
        threading.Event().wait()
    return total + gradient


def serve() -> None:
    listener = socket.create_server(("", 0))
    scheduler = connect(ROOT)
    scheduler.sendall(str(listener.getsockname()[1]).encode())
    workers = [listener.accept()[0] for _ in range(int(os.environ["DMLC_NUM_WORKER"]))]
    total = 0
    while True:
        for worker in select.select(workers, [], [])[0]:
            if gradient := worker.recv(16):
                total = apply_gradient(total, int(gradient))
                worker.sendall(str(total).encode())
            else:
                workers.remove(worker)


def work() -> None:
    scheduler = connect(ROOT)
    scheduler.sendall(b"0")
    host, port = scheduler.recv(64).decode().split()
    server = connect((host, int(port)))
    for step in range(20):
        time.sleep(float(os.environ.get("PAUSE", 0)) if step == 10 else 0.05)
        server.sendall(b"1")
        server.recv(16)
    print(f"worker {os.environ['DMLC_WORKER_ID']} is done")


if __name__ == "__main__":
    {"scheduler": schedule, "server": serve, "worker": work}[os.environ["DMLC_ROLE"]]()
