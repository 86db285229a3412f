"""Ranks that pass a token round a ring of sockets, until one of them takes a lock that it already holds.

It needs nothing but Python:  rankwatch run -N 4 --hang-timeout 3s --on-hang kill -- python3 examples/ring.py
"""

import argparse
import json
import os
import socket
import threading
import time

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
MASTER = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))

cache_lock = threading.Lock()


def connect_to_master() -> socket.socket:
    while True:
        try:
            return socket.create_connection(MASTER)
        except ConnectionRefusedError:
            time.sleep(0.05)


def join_ring() -> tuple[socket.socket, socket.socket]:
    """Returns the connections from the previous rank and to the next. Rank 0 tells each rank where its next is."""
    master = socket.create_server(MASTER, backlog=WORLD_SIZE) if RANK == 0 else None
    with connect_to_master() as line:
        listener = socket.create_server((line.getsockname()[0], 0))
        line.sendall(json.dumps([RANK, listener.getsockname()]).encode())
        if master:
            callers = [master.accept()[0] for _ in range(WORLD_SIZE)]
            cards = [json.loads(caller.recv(1024)) for caller in callers]
            for caller, (rank, _) in zip(callers, cards):
                caller.sendall(json.dumps(dict(cards)[(rank + 1) % WORLD_SIZE]).encode())
        host, port = json.loads(line.recv(1024))
    to_next = socket.create_connection((host, port))
    return listener.accept()[0], to_next


def evict_old_entries() -> None:
    with cache_lock:
        pass


def refresh_cache() -> None:
    with cache_lock:
        evict_old_entries()


def receive_token(from_previous: socket.socket) -> None:
    if not from_previous.recv(1):
        raise ConnectionResetError("the previous rank has gone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-rank", type=int, default=2, help="the rank that hangs; -1 for none")
    parser.add_argument("--at-lap", type=int, default=10)
    parser.add_argument("--laps", type=int, default=20)
    args = parser.parse_args()

    from_previous, to_next = join_ring()
    for lap in range(args.laps):
        if RANK != 0:
            receive_token(from_previous)
        time.sleep(0.02)
        if (RANK, lap) == (args.at_rank, args.at_lap):
            refresh_cache()
        to_next.sendall(b"t")
        if RANK == 0:
            receive_token(from_previous)
            if (lap + 1) % 5 == 0:
                print(f"lap {lap + 1} done")


if __name__ == "__main__":
    main()
