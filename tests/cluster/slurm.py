"""A real Slurm on a lab's namespaces, without control groups."""

import os
import subprocess

from lab import SYSTEM_PATH
from peers import finish, spawn_on, tool
from runs import until

SETTINGS = """
ClusterName=lab
SlurmctldHost=head
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
KillWait=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=n[1-2] CPUs=4
PartitionName=low Nodes=ALL Default=YES GraceTime=5
PartitionName=high Nodes=ALL PriorityTier=2
"""


class Slurm:
    def __init__(self, lab):
        self.lab = lab
        folder = lab.folder / "slurm"
        for node in lab.nodes:
            (folder / node).mkdir(parents=True)
            lab.daemons[node].kill()
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        lab.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        munge = [
            f"--{name}={folder}/{file}"
            for name, file in (
                ("socket", "munge"),
                ("key-file", "key"),
                ("pid-file", "munge.pid"),
                ("seed-file", "seed"),
            )
        ]
        self.daemons = [self.start("head", "munged", "-F", "-f", *munge)]
        until((folder / "munge").exists)
        self.daemons += [
            self.start("head", "slurmctld", "-D"),
            *(self.start(node, "slurmd", "-D") for node in lab.nodes),
        ]
        until(lambda: self.call("sinfo", "-h", "-p", "low", "-o", "%t %D", status=None).stdout == "idle 2\n")

    def start(self, host, name, *options):
        # A batch script runs on a node, and so must see rankwatch there.
        command = self.lab.on(host, [tool(f"/usr/sbin/{name}"), *options], sees_program=True)
        with (self.lab.folder / f"slurm/{host}-{name}.log").open("w") as log:
            return subprocess.Popen(
                command,
                env={"PATH": SYSTEM_PATH, "SLURM_CONF": self.lab.environment["SLURM_CONF"]},
                stdout=log,
                stderr=log,
            )

    def call(self, *command, status=0):
        return finish(spawn_on(self.lab, "head", command), status)

    def submit(self, options, script):
        return self.call("sbatch", "--parsable", "-o", "job.out", *options.split(), "--wrap", script).stdout.strip()

    def await_end(self, job):
        until(lambda: not self.call("squeue", "-h", "-j", job, status=None).stdout)
        return (self.lab.work / "job.out").read_text()

    def close(self):
        for daemon in reversed(self.daemons):
            daemon.terminate()
            daemon.wait()
