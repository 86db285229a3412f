"""Looking at a lab's links, and measuring them with iperf3."""

import contextlib
import json
import subprocess

from lab import system
from runs import until


def allow_shaping(lab, *nodes):
    """Gives the lab's user the sudoers line that rankwatch asks for."""
    sudoers = lab.folder / "sudoers"
    sudoers.write_text(
        "Defaults !pam_acct_mgmt, !pam_session\ntrainer ALL=(root) NOPASSWD: /usr/sbin/tc, /usr/sbin/ip\n"
    )
    sudoers.chmod(0o440)
    for node in nodes or lab.nodes:
        lab.start_sshd(node, mounts=[f"--bind {sudoers} /etc/sudoers"])


def shell_on(lab, node, script):
    return system(*lab.on(node, ["sh", "-ec", script]))


def state_of(lab):
    script = (
        "ip link; tc qdisc; tc class show dev eth0; for side in ingress egress; do tc filter show dev eth0 $side; done"
    )
    return {node: shell_on(lab, node, script) for node in lab.nodes}


@contextlib.contextmanager
def iperf_server(lab, node, port=5201):
    with subprocess.Popen(lab.on(node, ["iperf3", "-s", "-p", str(port)]), stdout=subprocess.DEVNULL) as server:
        try:
            until(lambda: f":{port} " in shell_on(lab, node, "ss -Htln"))
            yield
        finally:
            server.kill()


def iperf(lab, node, peer, options):
    """The receiver's totals."""
    return json.loads(shell_on(lab, node, f"iperf3 -J -Z -c {peer} {options}"))["end"]["sum_received"]
