"""A throwaway cluster of network namespaces: a head, and nodes n1, n2, ... with a real sshd each. It needs root.

No namespace has a route out. The launcher and the jobs run as an ordinary user who exists only in here, and the nodes
cannot see the installed rankwatch.
"""

import contextlib
import os
import signal
import subprocess
import uuid
from pathlib import Path

from runs import Site, stat_of, until

USER = "trainer"
UID = 47123
AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
HEAD_ADDRESS = "10.77.0.254"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def system(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env={"PATH": SYSTEM_PATH}, **options
    )
    assert result.returncode == 0, f"{command}: {result.stderr}"
    return result.stdout


def why_unavailable():
    if os.geteuid() != 0:
        return "network namespaces need root"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode != 0:
        return "this machine allows no namespaces"
    return None


class Lab(Site):
    log_level = "DEBUG1"

    def __init__(self, installed, folder, count=2):
        self.folder = folder
        self.home = folder / "home"
        self.ssh = self.home / ".ssh"
        super().__init__(installed, folder / "work")
        self.name = f"rw{uuid.uuid4().hex[:8]}"
        self.nodes = [f"n{number}" for number in range(1, count + 1)]
        self.spaces = []
        self.daemons = {}
        self.environment["HOME"] = str(self.home)

    def open(self):
        for path in (self.ssh, self.work, Path("/run/sshd"), *map(self.scratch, self.nodes)):
            path.mkdir(parents=True, exist_ok=True)
        user = f"{USER}:*:{UID}:{UID}::{self.home}:/bin/bash\n"
        (self.folder / "passwd").write_text(Path("/etc/passwd").read_text() + user)
        names = "".join(f"{self.address(host)} {host}\n" for host in ["head", *self.nodes])
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        key = self.make_key(self.folder / "host_key")
        (self.ssh / "known_hosts").write_text("".join(f"{node} {key}" for node in self.nodes))
        (self.ssh / "authorized_keys").write_text(self.make_key(self.ssh / "id_ed25519"))
        system("chown", "-R", f"{UID}:{UID}", self.home, self.work, *map(self.scratch, self.nodes))
        self.folder.chmod(0o755)

        self.add_space("switch")
        self.ip("switch", "link add br0 type bridge", "link set br0 up")
        is_large = len(self.nodes) > 8
        if is_large:
            self.part_socket_tables()
        for host in ["head", *self.nodes]:
            self.add_space(host)
            peer = f"peer name eth0 address {self.hardware_address(host)} netns {self.name}-{host}"
            self.ip("switch", f"link add to-{host} type veth {peer}", f"link set to-{host} master br0 up")
            self.ip(host, "link set lo up", f"addr add {self.address(host)}/24 dev eth0", "link set eth0 up")
        # All namespaces share the kernel's room for about a thousand learnt neighbours. Fixed ones do not count.
        hosts = ["head", *self.nodes] if is_large else []
        for host in hosts:
            self.ip(
                host, *(f"neigh add {self.address(one)} lladdr {self.hardware_address(one)} dev eth0" for one in hosts)
            )
        for node in self.nodes:
            self.start_sshd(node)
        return self

    def address(self, host):
        return HEAD_ADDRESS if host == "head" else f"10.77.0.{host[1:]}"

    def hardware_address(self, host):
        return f"02:00:00:00:00:{int(self.address(host).split('.')[-1]):02x}"

    def scratch(self, node):
        """The node's TMPDIR."""
        return self.folder / f"tmp-{node}"

    def make_key(self, path, kind="ed25519", passphrase=""):
        system("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path)
        if self.home in path.parents:
            os.chown(path, UID, UID)
        return Path(f"{path}.pub").read_text()

    def add_space(self, host):
        system(*(self.in_switch() if self.spaces else []), "ip", "netns", "add", f"{self.name}-{host}")
        self.spaces.append(host)

    def in_switch(self):
        return ["nsenter", f"--net=/run/netns/{self.name}-switch"]

    def part_socket_tables(self):
        """Namespaces share the kernel's table of TCP sockets, so each node would walk those of all the others.
        From Linux 6.1, those made from inside the switch can each have their own, as large as a real node's."""
        size = Path("/proc/sys/net/ipv4/tcp_ehash_entries")
        if size.exists():
            setting = size.with_name("tcp_child_ehash_entries")
            system(*self.in_switch(), "tee", setting, input=size.read_text().lstrip("-"))

    def ip(self, host, *lines):
        system("ip", "-n", f"{self.name}-{host}", "-batch", "-", input="\n".join(lines) + "\n")

    def on(self, host, command, mounts=(), sees_program=False):
        """The command line that runs `command` on a host, as root."""
        mounts = [f"--bind {self.folder}/{name} /etc/{name}" for name in ("passwd", "hosts")] + list(mounts)
        if host != "head" and not sees_program:
            mounts.append(f"-t tmpfs none {self.program.parents[1]}")
        setup = " && ".join([f"hostname {host}", *(f"mount {mount}" for mount in mounts), 'exec "$@"'])
        enter = ["/usr/bin/nsenter", f"--net=/run/netns/{self.name}-{host}", "unshare", "--uts", "--mount"]
        return [*enter, "sh", "-c", setup, "sh", *command]

    def wrapped(self, command):
        return self.on("head", [*AS_USER, *command])

    def start_sshd(self, node, *settings, mounts=(), variables="", sees_program=False):
        """Starts the node's sshd anew. Earlier settings win."""
        if node in self.daemons:
            self.daemons[node].kill()
            self.daemons[node].wait()
        log = self.folder / f"{node}.log"
        log.write_text("")
        settings = [*settings, f"HostKey={self.folder}/host_key", "StrictModes=no", "UsePAM=no", "PidFile=none"]
        settings += [
            "PasswordAuthentication=no",
            f"LogLevel={self.log_level}",
            f"SetEnv=TMPDIR={self.scratch(node)} {variables}",
        ]
        command = ["/usr/sbin/sshd", "-D", "-f", "/dev/null", "-E", log, *(f"-o{setting}" for setting in settings)]
        self.daemons[node] = subprocess.Popen(self.on(node, command, mounts, sees_program), env={"PATH": SYSTEM_PATH})
        until(lambda: "Server listening" in log.read_text())

    def sshd_log(self, node):
        return (self.folder / f"{node}.log").read_text()

    def cut(self, host):
        self.ip("switch", f"link set to-{host} nomaster")

    def mend(self, host):
        self.ip("switch", f"link set to-{host} master br0")

    def drop(self, host, match, verdict="drop"):
        """Makes a host's firewall drop, or reject, the incoming packets that nft's `match` describes."""
        rules = f"table inet lab {{ chain in {{ type filter hook input priority 0; {match} {verdict}; }}; }}"
        system(*self.on(host, ["nft", "-f", "-"]), input=rules)

    def open_firewall(self, host):
        system(*self.on(host, ["nft", "flush", "ruleset"]))

    def pids_on(self, host, name=""):
        pids = map(int, system("ip", "netns", "pids", f"{self.name}-{host}").split())
        listener = self.daemons[host].pid if host in self.daemons else None
        return [pid for pid in pids if pid != listener and (stat := stat_of(pid)) and stat[0].startswith(name)]

    def processes(self):
        # A session's sshd lingers where its client was cut off.
        hosts = [host for host in self.spaces if host != "switch"]
        return [pid for host in hosts for pid in set(self.pids_on(host)) - set(self.pids_on(host, "sshd"))]

    def close(self):
        try:
            super().close()
        finally:
            for host in self.spaces:
                for pid in system("ip", "netns", "pids", f"{self.name}-{host}").split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                system("ip", "netns", "del", f"{self.name}-{host}")
            for daemon in self.daemons.values():
                daemon.wait()
