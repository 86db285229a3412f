"""A real Kubernetes of one node, with containerd, runc and CoreDNS. It needs root.

All of it runs in namespaces of its own, with no route out and the machine's root read-only, and below control groups of
its own. A kubelet wants six settings of the kernel that hold for the whole machine. It is told to change none, and is
shown private files that have them.
"""

import contextlib
import hashlib
import io
import json
import os
import secrets
import subprocess
import tarfile
import uuid
from pathlib import Path

from lab import SYSTEM_PATH, system
from peers import tool
from runs import TOOLS, until

NODE_ADDRESS = "10.78.0.1"
SERVER = f"https://{NODE_ADDRESS}:6443"
IMAGE = "docker.io/library/trainer:1"
WANTED_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
cni.bin_dir = "{tools}/containerd/usr/lib/cni"
cni.conf_dir = "{folder}/cni"
"""
COREDNS = """
cluster.local:53 {{
  bind {address}
  kubernetes cluster.local {{
    kubeconfig {folder}/kubeconfig lab
  }}
}}
"""


def machine_settings():
    return {name: Path("/proc/sys", name).read_text() for name in WANTED_SETTINGS}


def own_control_groups():
    """This process's folder in each hierarchy of version 1, by the controllers' names."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return {names: Path("/sys/fs/cgroup", names.removeprefix("name="), path[1:]) for _, names, path in lines if names}


def why_no_kubernetes():
    return None if "memory" in own_control_groups() else "this harness knows only version 1 of control groups"


def archive_of(files, links=None):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return content.getvalue()


def image_archive():
    """It has only BusyBox, which keeps a pod's namespaces alive. A test mounts this machine's /usr into it."""
    links = {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")}
    layer = archive_of({"busybox": Path(tool("busybox")).read_bytes()}, links)
    configuration = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    texts = {"config.json": json.dumps(configuration).encode(), "manifest.json": json.dumps(manifest).encode()}
    return archive_of({"layer.tar": layer, **texts})


class Kubernetes:
    def __init__(self, folder):
        self.folder = folder
        self.settings_before = machine_settings()
        name = f"rankwatch-test-{uuid.uuid4().hex[:8]}"
        self.groups = {controllers: path / name for controllers, path in own_control_groups().items()}
        self.holder = None
        self.daemons = []
        programs = ["kubernetes/bin/kubelet", "containerd/usr/bin/containerd", "containers/bin/runc"]
        self.path = ":".join([*(str(Path(tool(program)).parent) for program in programs), SYSTEM_PATH])

    def open(self):
        self.write_configuration()
        self.make_control_groups()
        self.make_namespaces()
        self.start_control_plane()
        self.start_node()
        return self

    def write_configuration(self):
        folder, token = self.folder, secrets.token_hex(16)
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        system("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
        (folder / "containerd.toml").write_text(CONTAINERD.format(image=IMAGE, tools=TOOLS, folder=folder))
        (folder / "Corefile").write_text(COREDNS.format(address=NODE_ADDRESS, folder=folder))
        (folder / "image.tar").write_bytes(image_archive())
        addresses = {"type": "host-local", "subnet": "10.78.1.0/24", "routes": [{"dst": "10.78.0.0/24"}]}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
        files = {
            "cni/pods.conflist": {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]},
            "kubeconfig": {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "lab", "cluster": {"server": SERVER, "certificate-authority": "apiserver.crt"}}],
                "users": [{"name": "admin", "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
                "current-context": "lab",
            },
            "kubelet.json": {
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "protectKernelDefaults": True,
                "cgroupsPerQOS": False,
                "enforceNodeAllocatable": [],
                "oomScoreAdj": 0,
                "failSwapOn": False,
                "makeIPTablesUtilChains": False,
                "evictionHard": {"memory.available": "1Mi"},
                "imageGCHighThresholdPercent": 100,
                "volumePluginDir": "/var/lib/kubelet/volume-plugins",
                "clusterDNS": [NODE_ADDRESS],
                "clusterDomain": "cluster.local",
                "resolvConf": "",
            },
        }
        (folder / "cni").mkdir()
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))

    def make_control_groups(self):
        for group in self.groups.values():
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())

    def in_control_groups(self, *command):
        joins = "".join(f"echo $$ >{group}/cgroup.procs && " for group in self.groups.values())
        return ["sh", "-c", joins + 'exec "$@"', "sh", *map(str, command)]

    def make_namespaces(self):
        """The first process of the PID namespace takes all others with it when it ends."""
        steps = [f"mount --bind {self.folder} {self.folder}", "mount -o remount,bind,ro /"]
        steps += [f"mount -t tmpfs none {path}" for path in ("/run", "/var/lib", "/var/log", "/sys/fs/cgroup")]
        for controllers, group in self.groups.items():
            place, options = Path(*group.parts[:5]), f"none,{controllers}" if "=" in controllers else controllers
            steps += [f"mkdir {place}", f"mount -t cgroup -o {options} none {place}"]
        steps += [f"mount --bind -o ro /proc/sys/{part} /proc/sys/{part}" for part in ("vm", "kernel", "fs")]
        for name, value in WANTED_SETTINGS.items():
            private = self.folder / name.replace("/", ".")
            private.write_text(f"{value}\n")
            steps.append(f"mount --bind {private} /proc/sys/{name}")
        steps += ["hostname node", "ip link set lo up", "ip link add eth0 type bridge", "ip link set eth0 up"]
        steps += [f"ip address add {NODE_ADDRESS}/24 dev eth0", "echo ready", "exec busybox sh -c 'read line'"]
        spaces = ["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--kill-child", "--mount-proc"]
        command = self.in_control_groups("unshare", *spaces, "sh", "-e", "-c", "\n".join(steps))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.holder = subprocess.Popen(command, env={"PATH": SYSTEM_PATH}, **pipes)
        assert self.holder.stdout.readline() == "ready\n"
        self.first_process = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text().strip()

    def on_node(self, *command):
        enter = ["nsenter", "--target", self.first_process, "--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid"]
        return self.in_control_groups(*enter, "env", f"PATH={self.path}", "HOME=/run", "TMPDIR=/run", *command)

    def start(self, name, *options):
        with (self.folder / f"{name}.log").open("w") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.daemons.append(
                (name, subprocess.Popen(self.on_node(name, *options), env={"PATH": SYSTEM_PATH}, **pipes))
            )

    def await_success(self, *command):
        def succeeds():
            for name, daemon in self.daemons:
                assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
            return (
                subprocess.run(self.on_node(*command), env={"PATH": SYSTEM_PATH}, capture_output=True).returncode == 0
            )

        until(succeeds)

    def start_control_plane(self):
        key, client = self.folder / "accounts.key", f"--kubeconfig={self.folder}/kubeconfig"
        self.start("etcd", "--data-dir=/var/lib/etcd")
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_ADDRESS}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder}/tokens",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={SERVER}",
            "--service-cluster-ip-range=10.78.2.0/24",
            "--disable-admission-plugins=ServiceAccount",
        )
        self.await_success("kubectl", client, "get", "--raw=/readyz")
        alone = [client, "--leader-elect=false", "--secure-port=0"]
        self.start("kube-controller-manager", *alone, "--controllers=job,endpointslice,nodelifecycle,garbagecollector")
        self.start("kube-scheduler", *alone)
        self.start("coredns", "-conf", self.folder / "Corefile")

    def start_node(self):
        client = f"--kubeconfig={self.folder}/kubeconfig"
        self.start("containerd", "--config", self.folder / "containerd.toml")
        self.await_success("ctr", "-n", "k8s.io", "images", "import", "--snapshotter=native", self.folder / "image.tar")
        self.start("kubelet", client, f"--config={self.folder}/kubelet.json", f"--node-ip={NODE_ADDRESS}")
        self.await_success("kubectl", client, "wait", "--for=condition=Ready", "--timeout=5s", "node/node")

    def kubectl(self, *words, **options):
        return system(*self.on_node("kubectl", f"--kubeconfig={self.folder}/kubeconfig", *words), **options)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json"))

    def close(self):
        if self.holder:
            self.holder.kill()
            self.holder.communicate()
        for _, daemon in self.daemons:
            daemon.wait()

        def is_removed(group):
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):  # its last process is still on its way out
                    os.rmdir(folder)
            return not group.exists()

        until(lambda: all([is_removed(group) for group in self.groups.values()]))
        assert machine_settings() == self.settings_before
