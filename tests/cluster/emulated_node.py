"""A whole aarch64 machine under QEMU, with Debian's kernel and packages, in the place of a lab's node.

It has what the machines of the other tests may lack: Yama, cgroup v2, and signed return addresses.
"""

import os
import shutil
import subprocess
from pathlib import Path

from lab import UID, USER, system
from runs import TOOLS, until

SYSTEM = TOOLS / "aarch64-system"
MODULES = ["virtio_pci", "virtio_net", "9pnet_virtio", "9p", "tcp_diag", "unix_diag"]

INIT = """#!/busybox sh
/busybox mkdir -p /applets /proc /sys /dev /tmp /run/sshd /system /usr /lib /bin /sbin
/busybox --install -s /applets
export PATH=/applets
mount -t proc none /proc && mount -t sysfs none /sys && mount -t devtmpfs none /dev && chmod 1777 /tmp
mount -t cgroup2 none /sys/fs/cgroup
for module in /modules/*; do insmod "$module"; done
share() {{ mkdir -p "$2" && mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }}
share system /system ro,cache=loose && share jobs {jobs} ro,cache=loose && share lab {folder} cache=mmap
for folder in usr lib bin sbin; do mount --bind "/system/$folder" "/$folder"; done
hostname {name} && ip link set lo up && ip addr add {address}/24 dev eth0 && ip link set eth0 up
exec /usr/sbin/sshd -D -e -f /dev/null -oHostKey={folder}/host_key -oStrictModes=no -oPidFile=none \\
  -oAuthorizedKeysFile={keys}
"""
USERS = "root:*:0:0::/:/bin/sh\nsshd:*:100:100::/run/sshd:/bin/false\n{user}:*:{uid}:{uid}::{home}:/bin/sh\n"


class EmulatedNode:
    def __init__(self, lab, name):
        self.lab = lab
        self.name = name
        self.console = lab.folder / f"{name}.console"
        lab.daemons[name].kill()
        lab.cut(name)
        lab.ip("switch", "tuntap add emulated mode tap", "link set emulated master br0 up")
        # RANKWATCH_TEST_KERNEL names another image, such as one with pages of 64 KiB, that has the drivers built in.
        kernel = os.environ.get("RANKWATCH_TEST_KERNEL") or max(SYSTEM.glob("boot/vmlinuz-*"))
        command = ["qemu-system-aarch64", "-nodefaults", "-display", "none", "-serial", f"file:{self.console}"]
        command += ["-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off", "-smp", "2", "-m", "2G", "-no-reboot"]
        command += ["-kernel", kernel, "-initrd", self.make_initrd(), "-append", "console=ttyAMA0 quiet panic=-1"]
        command += ["-netdev", "tap,id=lab,ifname=emulated,script=no,downscript=no"]
        command += ["-device", "virtio-net-pci,netdev=lab,romfile="]
        for tag, path in {"system": SYSTEM, "jobs": lab.jobs, "lab": lab.folder}.items():
            command += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=passthrough,multidevs=remap"]
        self.process = subprocess.Popen([*lab.in_switch(), *command], stdin=subprocess.DEVNULL)

    def make_initrd(self):
        root = self.lab.folder / "initrd"
        for folder in ("etc", "modules"):
            (root / folder).mkdir(parents=True)
        shutil.copy(SYSTEM / "bin/busybox", root)
        version = max(SYSTEM.glob("lib/modules/*")).name
        if not (SYSTEM / "lib/modules" / version / "modules.dep").exists():
            system("depmod", "-b", SYSTEM, version)
        needed = system("modprobe", "-d", SYSTEM, "-S", version, "--show-depends", "-a", *MODULES).split()[1::2]
        for place, module in enumerate(dict.fromkeys(needed)):
            shutil.copy(module, root / f"modules/{place:02}-{Path(module).name}")
        lab = self.lab
        shutil.copy(lab.folder / "hosts", root / "etc")
        (root / "etc/passwd").write_text(USERS.format(user=USER, uid=UID, home=lab.home))
        places = {"jobs": lab.jobs, "folder": lab.folder, "keys": lab.ssh / "authorized_keys"}
        (root / "init").write_text(INIT.format(name=self.name, address=lab.address(self.name), **places))
        (root / "init").chmod(0o755)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        system("cpio", "--create", "--format=newc", f"--file={root}.cpio", input=names, cwd=root)
        return f"{root}.cpio"

    def await_boot(self):
        def has_booted():
            said = self.console.read_text(errors="replace") if self.console.exists() else ""
            assert self.process.poll() is None, said
            return "Server listening" in said

        until(has_booted, 600)
        return self

    def shell(self, line, user="root"):
        """Runs a line of the shell there, in the lab's working directory."""
        ssh = ["ssh", "-F", "none", "-i", self.lab.ssh / "id_ed25519", f"{user}@{self.name}"]
        ssh += [
            "-o",
            f"UserKnownHostsFile={self.lab.ssh}/known_hosts",
            f"PATH=$PATH:/applets; cd {self.lab.work}; {line}",
        ]
        return subprocess.run(self.lab.wrapped(ssh), stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def close(self):
        self.process.kill()
        self.process.wait()
