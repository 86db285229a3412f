"""Runs that are too large or too long to be real. tests/bench has the programs."""

import subprocess


def start_simulated(lab, nodes, options):
    """The real launcher, whose agents are all played by a stand-in for srun."""
    installed = lab.jobs.parent
    env = {
        "PATH": f"{installed}/parts/simulated:/usr/bin:/bin",
        "RANKWATCH_TEST_DATA": str(installed / "data"),
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NODELIST": f"node[1-{nodes}]",
    }
    return lab.start(f"-N 8 --on-hang kill {options}", "train", env=env)


def replay_days(installed, directory, days, max_mib, *nodes_and_seconds):
    """For each day, the coordinator's memory and the directory's largest size, in bytes."""
    command = [installed / "parts/simulated/long-run", directory, *map(str, [days, max_mib, *nodes_and_seconds])]
    lines = subprocess.check_output(command, env={"RANKWATCH_TEST_DATA": installed / "data"}, text=True).splitlines()
    return [(int(line.split()[1]) * 1024, int(line.split()[2])) for line in lines]
