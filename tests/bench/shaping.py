"""Measures with iperf3 how exact the limits are, on three namespace nodes. It needs root."""

import argparse
import contextlib
import sys

from bed import lab_of

from links import allow_shaping, iperf, iperf_server

RATES = {"10mbit": 10e6, "100mbit": 100e6, "1gbit": 1e9}
PAYLOAD = 1448 / 1514
TOLERANCE = 0.03


def measure(lab, seconds):
    def goodput(peer, options="", rate=1e9):
        # What waits in queues at the start of the measurement counts too, so a slow link is measured for longer.
        length = max(seconds, int(300e6 / rate))
        return iperf(lab, "n1", peer, f"-t {length} -O 2 -l 16K {options}")["bits_per_second"]

    print(f"n3 before any limit: {goodput('n3') / 1e9:.1f} Gbit/s")
    print(f"{'rate':>8} {'out x1':>8} {'out x8':>8} {'in x1':>8} {'in x8':>8}   n3, not listed")
    errors = []
    for name, rate in RATES.items():
        lab.call("shape", "apply", "-H", "n1,n2", f"{name},on=n1")
        row = [
            goodput("n2", f"{way} -P {streams}", rate) / (rate * PAYLOAD) - 1
            for way in ("", "-R")
            for streams in (1, 8)
        ]
        print(f"{name:>8} {' '.join(f'{error:+8.1%}' for error in row)}   {goodput('n3') / 1e9:.1f} Gbit/s", flush=True)
        lab.call("shape", "clear", "-H", "n1")
        errors += row
    return max(map(abs, errors))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    args = parser.parse_args()
    with lab_of(3) as lab, contextlib.ExitStack() as stack:
        allow_shaping(lab)
        for node in ("n2", "n3"):
            stack.enter_context(iperf_server(lab, node))
        worst = measure(lab, args.seconds)
    print(f"largest error against rate x 1448/1514: {worst:.1%}")
    sys.exit(0 if worst <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
