"""Keys, host keys and SSH configuration, against a real sshd."""

import re
import subprocess

import pytest

from lab import AS_USER, UID, system
from runs import until

BOTH = ["[n1:0] n1", "[n2:1] n2"]


def client_of(lab, node):
    return re.findall(r"remote software version ([a-zA-Z]+)", lab.sshd_log(node))[-1]


def replace_key(lab, name, kind, passphrase=""):
    for file in lab.ssh.glob("id_*"):
        file.unlink()
    (lab.ssh / "authorized_keys").write_text(lab.make_key(lab.ssh / name, kind, passphrase))


def configure(lab, text):
    (lab.ssh / "config").write_text(text)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_libssh2_logs_in_with_a_key_file(lab, kind):
    replace_key(lab, f"id_{kind}", kind)
    assert lab.run("-H n1,n2", "hostname").lines == BOTH
    assert client_of(lab, "n1") == "libssh"


def test_an_rsa_key_works(lab):
    replace_key(lab, "id_rsa", "rsa")
    assert lab.run("-H n1,n2", "hostname").lines == BOTH


def test_libssh2_logs_in_through_ssh_agent(lab):
    replace_key(lab, "elsewhere", "ed25519")
    socket = lab.work / "agent"
    with subprocess.Popen([*AS_USER, "ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            until(socket.exists)
            system("env", f"SSH_AUTH_SOCK={socket}", *AS_USER, "ssh-add", lab.ssh / "elsewhere")
            assert lab.run("-H n1,n2", "hostname", env={"SSH_AUTH_SOCK": str(socket)}).lines == BOTH
        finally:
            agent.terminate()
    assert client_of(lab, "n1") == "libssh"


def test_a_key_exchange_that_libssh2_lacks_works(lab):
    configure(lab, "KexAlgorithms sntrup761x25519-sha512@openssh.com\n")
    assert lab.run("-H n1,n2", "hostname").lines == BOTH
    assert client_of(lab, "n1") == "OpenSSH"


def test_a_certificate_works(lab):
    authority = lab.folder / "authority"
    lab.make_key(authority)
    system("ssh-keygen", "-s", authority, "-I", "test", "-n", "trainer", lab.ssh / "id_ed25519.pub")
    (lab.ssh / "authorized_keys").write_text("")
    lab.start_sshd("n1", f"TrustedUserCAKeys={authority}.pub")
    assert lab.run("-H n1", "hostname").lines == BOTH[:1]


def test_a_jump_host_works_where_the_node_cannot_see_the_launcher(lab):
    lab.drop("n2", "ip saddr 10.77.0.254")
    configure(lab, "Host n2\n  ProxyJump n1\n")
    assert lab.run("-H n1,n2", "hostname").lines == BOTH
    assert client_of(lab, "n2") == "OpenSSH"


def test_the_users_configuration_gives_name_port_user_and_key(lab):
    replace_key(lab, "cluster key", "ed25519")
    lab.start_sshd("n2", "Port=2222")
    (lab.ssh / "known_hosts").write_text("[10.77.0.2]:2222 " + (lab.folder / "host_key.pub").read_text())
    (lab.ssh / "more").write_text('Host gpu*\n HostName=10.77.0.2\n Port 2222\n IdentityFile "~/.ssh/cluster key"\n')
    configure(lab, "Include more\nHost *\n Port 9\n User trainer\n")
    assert lab.run("-H gpu1", "hostname").lines == ["[gpu1:0] n2"]
    assert client_of(lab, "n2") == "libssh"


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_the_chosen_port_holds_for_every_connection(lab, kind):
    replace_key(lab, f"id_{kind}", kind)
    for node in lab.nodes:
        lab.start_sshd(node, "Port=2200")
    assert lab.run("-H n1,n2 --ssh-port 2200 -o StrictHostKeyChecking=accept-new", "hostname").lines == BOTH


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_an_unknown_host_key_is_refused_with_the_command_that_adds_it(lab, kind):
    replace_key(lab, f"id_{kind}", kind)
    (lab.ssh / "known_hosts").write_text("n1 " + (lab.folder / "host_key.pub").read_text())
    run = lab.run("-H n1,n2", "touch", "started", status=125)
    assert "cannot start on n2: its host key is not known" in run.errors
    assert not (lab.work / "started").exists()
    system(*lab.wrapped(["sh", "-c", re.search("`(.*)`", run.errors)[1]]))
    assert lab.run("-H n1,n2", "hostname").lines == BOTH


def test_new_host_keys_are_accepted_and_kept_where_the_user_says_so(lab):
    (lab.ssh / "known_hosts").unlink()
    configure(lab, "StrictHostKeyChecking accept-new\nHashKnownHosts yes\n")
    lab.run("-H n1,n2", "true")
    configure(lab, "")
    assert lab.run("-H n1,n2", "hostname").lines == BOTH
    assert "found" in system("ssh-keygen", "-F", "n2", "-f", lab.ssh / "known_hosts")
    assert (lab.ssh / "known_hosts").stat().st_uid == UID


def test_a_changed_or_revoked_host_key_is_final(lab):
    configure(lab, "StrictHostKeyChecking accept-new\n")
    key = (lab.folder / "host_key.pub").read_text()
    (lab.ssh / "known_hosts").write_text(f"n1 {lab.make_key(lab.folder / 'other')}n2 {key}@revoked * {key}")
    assert "revoked" in lab.run("-H n2", "true", status=125).errors
    (lab.ssh / "known_hosts").write_text(f"n1 {(lab.folder / 'other.pub').read_text()}")
    errors = lab.run("-H n1 -o StrictHostKeyChecking=no", "true", status=125).errors
    assert "ssh-keygen -R n1" in errors
    assert "`rankwatch watch`" in errors
    assert "OpenSSH" not in re.findall(r"remote software version ([a-zA-Z]+)", lab.sshd_log("n1"))
    assert "Accepted" not in lab.sshd_log("n1") + lab.sshd_log("n2")


def test_connection_attempts_wait_for_a_late_sshd(lab):
    lab.start_sshd("n2", "Port=2222")
    run = lab.start("-H n1,n2 -o ConnectionAttempts=100", "hostname")
    until(lambda: "Accepted" in lab.sshd_log("n1"))
    lab.start_sshd("n2")
    assert run.wait(0).lines == BOTH


def test_the_systems_ssh_gets_a_host_lines_capitals_and_a_host_files_port(lab):
    lab.start_sshd("n1", "Port=2222")
    configure(lab, "Host N1X\n HostName n1\n HostKeyAlias n1\n AddressFamily inet\n")
    lab.script("hosts", "N1X port=2222\n")
    assert lab.run("--hostfile hosts", "hostname").lines == ["[n1x:0] n1"]
    assert client_of(lab, "n1") == "OpenSSH"


def test_a_server_with_several_host_keys_is_asked_for_the_known_one(lab):
    lab.make_key(lab.folder / "ecdsa_key", "ecdsa")
    lab.start_sshd("n1", f"HostKey={lab.folder}/ecdsa_key")
    lab.run("-H n1", "true")
    assert client_of(lab, "n1") == "libssh"


def test_each_node_that_cannot_be_reached_is_named_with_its_cause(make_lab):
    lab = make_lab(3)
    lab.start_sshd("n2", "Port=2222")
    lab.start_sshd("n3", "AuthorizedKeysFile=none")
    run = lab.run("-H n1,n2,n3,n9", "touch", "started", status=125)
    for words in ("n2 port 22: Connection refused", "accepted none of your keys", "n9 does not resolve"):
        assert words in run.errors
    assert run.verdict["hosts"] == ["n2", "n3", "n9"]
    assert not (lab.work / "started").exists()
