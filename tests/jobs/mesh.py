"""A tiny communication library: a loopback connection between every two ranks of one machine."""

import os
import socket
import time
from pathlib import Path

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
peers = {}


def join():
    listener = socket.create_server(("127.0.0.1", 0))
    Path(f"port-{RANK}").symlink_to(str(listener.getsockname()[1]))
    for other in range(RANK):
        while not Path(f"port-{other}").is_symlink():
            time.sleep(0.05)
        peers[other] = socket.create_connection(("127.0.0.1", int(os.readlink(f"port-{other}"))))
        peers[other].sendall(bytes([RANK]))
    while len(peers) < SIZE - 1:
        connection = listener.accept()[0]
        peers[connection.recv(1)[0]] = connection
    listener.close()


def receive(source, timeout=None):
    peers[source].settimeout(timeout)
    if not peers[source].recv(1):
        raise ConnectionResetError("a peer has gone")


def meet():
    for connection in peers.values():
        connection.sendall(b"m")
    for other in peers:
        receive(other)
