"""The program as one file: on other C libraries, in a locked-down container, through `install`, and as a wheel."""

import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

from conftest import lacking
from copies import Copy
from lab import UID, USER, system
from runs import BUILD, ROOT, TOOLS

SLOW = pytest.mark.slow
LIBRARIES = {"2.17": "sysroot/*/sysroot", "2.28": "sysroot2.28/*/sysroot", "musl": "musl"}
DEADLOCK = ["--fault", "deadlock", "--at-rank", "3", "--at-step", "20"]


@pytest.fixture(scope="session")
def dist(installed):
    """What scripts/package puts into dist."""
    if "static" not in system("file", BUILD / "bin/rankwatch"):
        lacking("the build is not static; scripts/deps gets what that needs")
    system(sys.executable, ROOT / "packaging/wheel_backend.py", BUILD, installed / "dist")
    system("chmod", "-R", "a+rX", installed / "dist")
    return installed / "dist"


def fill_with_library(root, library, crash_source):
    """Gives the image that C library, and /crash, which is linked against it."""
    source = next(TOOLS.glob(LIBRARIES[library]), None)
    if not source:
        lacking(f"{library} comes with `scripts/deps --bench`")
    if library == "musl":
        loader, libc = "/lib/ld-musl-x86_64.so.1", source / "lib/x86_64-linux-musl/libc.so"
        (root / "lib").mkdir()
        shutil.copy(libc, root / loader[1:])
        parts = [*(source / "usr/lib/x86_64-linux-musl").glob("crt[1in].o"), f"-L{libc.parent}", "-lc"]
        parts += ["-nostdinc", f"-I{source}/usr/include/x86_64-linux-musl", f"-Wl,--dynamic-linker={loader}"]
    else:
        (root / "lib64").mkdir()
        for path in (source / "lib64").glob("*.so.*"):
            shutil.copy(path, root / "lib64")
        parts = [next(source.glob(f"**/{name}")) for name in ("crt1.o", "crti.o", "libc_nonshared.a", "crtn.o")]
        parts += [f"--sysroot={source}", source / "lib64/libc.so.6"]
    system("gcc", "-g", "-o", root / "crash", crash_source, "-nostdlib", "-no-pie", *parts)


def enter_image(lab, program, library, tmp="noexec"):
    """From now on the lab's commands run in a read-only image that has only that C library, BusyBox and `program`.
    All that can be written is noexec, but for /tmp if `tmp` says otherwise."""
    root = lab.folder / "image"
    for name in ("bin", "etc", "proc", "dev", "tmp", TOOLS.relative_to("/")):
        (root / name).mkdir(parents=True)
    fill_with_library(root, library, lab.jobs / "crash.c")
    shutil.copy(shutil.which("busybox"), root / "bin")
    system("chroot", root, "/bin/busybox", "--install", "-s", "/bin")
    shutil.copy(program, root / "bin/rankwatch")
    for name in ("passwd", "hosts"):
        shutil.copy(lab.folder / name, root / "etc")
    mounts = [f"--bind -o ro {root} {root}", f"--rbind /proc {root}/proc", f"--rbind /dev {root}/dev"]
    mounts += [f"-t tmpfs -o {tmp} none {root}/tmp", f"-t tmpfs -o noexec none {root}/dev/shm"]
    mounts += [f"--bind -o noexec,X-mount.mkdir {path} {root}{path}" for path in (lab.work, lab.home, lab.jobs)]
    mounts += [f"--bind -o ro {TOOLS} {root}{TOOLS}"]
    inside = ["/usr/sbin/chroot", f"--userspec={UID}:{UID}", root, "sh", "-c", f'cd {lab.work} && exec "$@"', "sh"]
    lab.wrapped = lambda command: lab.on("head", [*inside, "/bin/rankwatch", *command[1:]], mounts)


def test_the_file_is_small_and_is_the_installed_program(dist, here):
    content = (dist / "rankwatch-x86_64").read_bytes()
    assert len(content) < 25e6
    assert content == here.program.read_bytes()


@pytest.mark.parametrize("library", ["2.17", pytest.param("2.28", marks=SLOW), pytest.param("musl", marks=SLOW)])
def test_it_finds_a_crash_with_a_read_only_root_and_no_place_to_run_a_file(dist, lab, library):
    enter_image(lab, dist / "rankwatch-x86_64", library)
    run = lab.run("--verbose", "/crash", status=139)
    assert f"/rankwatch-{UID}/links-" in run.errors
    watched = Copy(lab, "--verbose", "sh", "-c", "until [ -e go ]; do sleep 0.05; done; exec /crash")
    watched.await_text("received rank_started")
    (lab.work / "go").touch()
    for verdict in (run.verdict, watched.wait(-11).verdict):
        assert (verdict["class"], verdict["ranks"]) == ("crash", [0])
        # The stack of a crash needs glibc.
        assert library == "musl" or verdict["location"]["function"] == "write_through_null"
    # Each clears away the links of those that have ended.
    lab.call("watch", "--", "true")
    assert list(lab.work.glob("rankwatch-*/links-*")) == []


def test_the_agent_is_unpacked_once_to_a_private_place_and_mended(dist, here):
    here.program = dist / "rankwatch-x86_64"
    here.run("", "true")
    [agent] = here.work.glob("rankwatch-*/*/rankwatch-agent")
    assert stat.S_IMODE(agent.parents[1].stat().st_mode) == 0o700
    inode = agent.stat().st_ino
    (agent.parent / "libc.so.6").unlink()
    assert str(agent.parent) in here.run("", "sh", "-c", "echo $LD_PRELOAD").output
    assert agent.stat().st_ino == inode
    assert (agent.parent / "libc.so.6").read_bytes() == (BUILD / "libexec/rankwatch/libc.so.6").read_bytes()


def test_a_cache_that_others_can_write_to_is_passed_over(dist, lab):
    enter_image(lab, dist / "rankwatch-x86_64", "2.17", tmp="exec")
    cache = lab.work / f"rankwatch-{UID}"
    cache.mkdir()
    os.chown(cache, UID, UID)
    cache.chmod(0o777)
    assert f"] /tmp/rankwatch-{UID}/" in lab.run("", "sh", "-c", "echo $LD_PRELOAD").output
    assert list(cache.iterdir()) == []


def test_hosts_and_accounts_come_from_the_systems_own_modules(dist, lab):
    system("gcc", "-shared", "-fPIC", "-o", lab.work / "libnss_lab.so.2", lab.jobs / "name_service.c")
    switch = lab.script("nsswitch.conf", "passwd: files lab\nhosts: files lab\n")
    # The launcher's /etc/passwd lacks the user, whose name and keys only the module can tell.
    mounts = [f"--bind {switch} /etc/nsswitch.conf", f"--bind {lab.script('passwd', '')} /etc/passwd"]
    as_user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    lab.wrapped = lambda command: lab.on("head", [*as_user, *command], mounts)
    lab.program = dist / "rankwatch-x86_64"
    env = {"LAB_USER": USER, "LAB_HOME": str(lab.home), "LAB_ADDRESS": lab.address("n2"), "HOME": str(lab.work)}
    env["LD_LIBRARY_PATH"] = str(lab.work)
    run = lab.run("--verbose -H known-to-lab -o HostKeyAlias=n2", "hostname", env=env)
    assert run.lines == ["[known-to-lab:0] n2"]
    assert f"as {USER}, with libssh2" in run.errors
    assert "system's ssh" not in run.errors
    assert "unknown-to-lab does not resolve" in lab.run("-H unknown-to-lab", "true", env=env, status=125).errors


# It answers every question for an IPv4 address with that of its argument, and any other with nothing.
NAME_SERVER = """
import socket, sys
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("ready", flush=True)
while True:
    query, client = server.recvfrom(512)
    question = query[12 : query.index(0, 12) + 5]
    wanted = question[-3] == 1
    answer = bytes.fromhex("c00c000100010000003c0004") + socket.inet_aton(sys.argv[1]) if wanted else b""
    server.sendto(query[:2] + bytes([0x81, 0x80, 0, 1, 0, wanted, 0, 0, 0, 0]) + question + answer, client)
"""


def test_it_asks_dns_by_itself_in_an_image_without_getent(dist, lab):
    enter_image(lab, dist / "rankwatch-x86_64", "2.17")
    (lab.folder / "image/etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
    (lab.folder / "image/etc/nsswitch.conf").write_text("hosts: files myhostname dns\n")
    command = lab.on("head", [sys.executable, "-c", NAME_SERVER, lab.address("n2")])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            assert lab.run("-H gpu.test -o HostKeyAlias=n2", "hostname").lines == ["[gpu.test:0] n2"]
        finally:
            server.kill()


def test_install_copies_the_program_for_any_user_even_over_itself(dist, here):
    target = here.work / "volume/bin/rankwatch"
    assert here.call("install", "volume/bin", umask=0o077).stdout == f"{target}\n"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (target, target.parent, target.parents[1])} == {0o755}
    here.program = target
    assert json.loads(here.call("install", target.parent, "--format", "json").stdout)["program"] == str(target)
    assert list(target.parent.iterdir()) == [target]
    assert here.call("watch", "--", "sh", "-c", "echo $LD_PRELOAD").stdout.startswith(str(here.work))
    assert "Not a directory" in here.call("install", target, status=2).stderr


def pip_install(folder, source, **variables):
    """Returns the program. PATH lacks the tests' Python, or CMake would find conda's libraries."""
    words = [sys.executable, "-m", "pip", "install", "--no-index", "--no-cache-dir", "--prefix", folder, source]
    result = subprocess.run(words, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin", **variables})
    assert result.returncode == 0, result.stdout + result.stderr
    return folder / "bin/rankwatch"


def test_pip_installs_the_wheel(dist, here):
    [wheel] = dist.glob("rankwatch-*.whl")
    here.program = pip_install(here.work / "venv", wheel)
    assert here.program.read_bytes() == (dist / "rankwatch-x86_64").read_bytes()
    assert here.run("", "echo", "hello").lines == ["[localhost:0] hello"]
    assert "libssh2" in next(here.work.glob("venv/**/licenses/libssh2*")).read_text()


@SLOW
@pytest.mark.heavy
def test_pip_installs_the_last_commit_from_a_git_url(dist, here):
    # With the build's own flags and locale, ccache has the objects.
    werror = "ON" if "RANKWATCH_WERROR:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text() else "OFF"
    variables = {"CMAKE_ARGS": f"-DRANKWATCH_TOOLS={TOOLS} -DRANKWATCH_WERROR={werror}", "RANKWATCH_TOOLS": str(TOOLS)}
    variables |= {name: value for name, value in os.environ.items() if name.startswith(("LANG", "LC_", "CMAKE_BUILD"))}
    here.program = pip_install(here.work / "venv", f"git+file://{ROOT}", **variables)
    assert "static" in system("file", here.program)
    assert here.run("", "echo", "hello").lines == ["[localhost:0] hello"]


@SLOW
@pytest.mark.heavy
@pytest.mark.parametrize(("library", "hosts"), [*((one, "n1:2,n2:2") for one in LIBRARIES), ("2.28", "localhost:4")])
def test_the_wheels_program_runs_the_main_job_from_an_image(dist, lab, library, hosts):
    """PyTorch itself needs glibc 2.28, so only that image also holds the ranks."""
    enter_image(lab, pip_install(lab.folder / "venv", *dist.glob("*.whl")), library)
    job = ["python3", lab.jobs / "zoo/train.py", *DEADLOCK]
    verdict = lab.run(f"-H {hosts} --hang-timeout 10s --on-hang kill", *job, status=124).verdict
    assert (verdict["ranks"], verdict["location"]["function"]) == ([3], "deadlock_two_threads")
