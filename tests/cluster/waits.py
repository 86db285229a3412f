"""What the stacks of tests/jobs/waits.c must show."""

THREADS = [
    ["main"],
    *(
        [name, "start"]
        for name in ("in_flock", "in_mutex", "in_futex", "in_pause", "in_read_below_alloca", "computing")
    ),
    ["handler", "in_handler", "start"],
]
# A part of the line at which each of these waits.
LINES = {"main": "return (int)syscall", "in_flock": "in_flock(void)", "in_read_below_alloca": "pipe(ends)"}


def has_all_waits(run, source):
    lines = source.read_text().splitlines()
    [rank] = run.ask("stacks")["ranks"]
    own = [[one for one in thread["stack"] if (one["file"] or "").endswith(source.name)] for thread in rank["threads"]]
    print(*([(frame["function"], frame["line"]) for frame in stack] for stack in own), sep="\n")
    is_placed = all(LINES.get(one["function"], "") in lines[(one["line"] or 0) - 1] for stack in own for one in stack)
    return is_placed and sorted([frame["function"] for frame in stack] for stack in own) == sorted(THREADS)
