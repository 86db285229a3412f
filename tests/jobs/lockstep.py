"""Ranks that meet at rank 0 after every step, over sockets, until the file `finish` exists.

Before each meeting a rank runs the Python code in the file `do-RANK`, if there is one.
"""

import os
import socket
import sys
import time
from pathlib import Path

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
payload = int(sys.argv[1]) if len(sys.argv) > 1 else 1


def connect():
    if rank == 0:
        listener = socket.create_server(master)
        return [listener.accept()[0] for _ in range(size - 1)]
    while True:
        try:
            return [socket.create_connection(master)]
        except ConnectionRefusedError:
            time.sleep(0.05)


def meet(peers):
    if rank != 0:
        peers[0].sendall(bytes(payload))
    answers = [peer.recv(payload if rank == 0 else 1, socket.MSG_WAITALL) for peer in peers]
    if not all(answers):
        raise ConnectionResetError("a peer has gone")
    if rank != 0:
        return answers[0] == b"g"
    goes_on = not Path("finish").exists()
    for peer in peers:
        peer.sendall(b"g" if goes_on else b"f")
    return goes_on


def work(step):
    time.sleep(0.02)
    order = Path(f"do-{rank}")
    if order.exists():
        exec(compile(order.read_text(), str(order.resolve()), "exec"), {**globals(), "step": step})


peers = connect()
step = 0
while meet(peers):
    step += 1
    if step == 5:
        sys.stdout.write("in step\n")
    work(step)
