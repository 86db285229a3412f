"""Runs the named benchmarks, or all. It exits 1 if a figure is outside its limit."""

import sys

import bed
import launching
import profiling
import scale
import watching

BENCHMARKS = [
    launching.launch,
    launching.output,
    launching.cleanup,
    watching.stacks,
    watching.agent,
    watching.steps,
    watching.training,
    profiling.profiles,
    profiling.sampling,
    scale.nodes,
    scale.simulated,
    scale.month,
    scale.weeks,
]


def main():
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"There is no benchmark {unknown.pop()}; there are: {' '.join(known)}")
    for name in sys.argv[1:] or known:
        print(name, flush=True)
        known[name]()
    sys.exit(1 if bed.missed else 0)


if __name__ == "__main__":
    main()
