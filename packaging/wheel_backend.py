"""Makes the wheel, which carries the static program as its one script.

pip calls this as the build backend (PEP 517) of a checkout or a git URL. `wheel_backend.py BUILD DIST [AARCH64_BUILD]`
packs builds that exist into DIST, each as the single file and as the wheel.
"""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The program needs no C library, so it fits the oldest platforms of both kinds.
PLATFORMS = ["manylinux_2_17", "manylinux2014", "musllinux_1_1"]
VERSION = re.findall(r"project\(rankwatch VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
NAME = f"rankwatch-{VERSION}"


def metadata() -> bytes:
    head = (
        f"Metadata-Version: 2.1\nName: rankwatch\nVersion: {VERSION}\n"
        "Summary: A cluster job launcher that says why a job died or hung\n"
        "Description-Content-Type: text/markdown\n\n"
    )
    return head.encode() + (ROOT / "README.md").read_bytes()


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write_wheel(program: Path, machine: str, licences: Path, folder: Path) -> str:
    script, info = f"{NAME}.data/scripts/rankwatch", f"{NAME}.dist-info"
    platforms = [f"{kind}_{machine}" for kind in PLATFORMS]
    tags = "".join(f"Tag: py3-none-{name}\n" for name in platforms)
    files = {
        script: program.read_bytes(),
        f"{info}/METADATA": metadata(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: rankwatch\nRoot-Is-Purelib: false\n{tags}".encode(),
        f"{info}/licenses/LICENSE": (ROOT / "LICENSE").read_bytes(),
        **{f"{info}/licenses/{path.name}": path.read_bytes() for path in sorted(licences.iterdir())},
    }
    record = "".join(record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    wheel_name = f"{NAME}-py3-none-{'.'.join(platforms)}.whl"
    with zipfile.ZipFile(folder / wheel_name, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name == script else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel_name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    # pip must not ask for a password, so only root gets the packages that are missing.
    if os.geteuid() == 0:
        subprocess.run([ROOT / "scripts/deps"], check=True)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    options = ["-DRANKWATCH_STATIC=ON", *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
    # A checkout's own build is used as it is. The tree of a git URL is pip's to remove.
    build = ROOT / "build"
    if shutil.which("ninja") and not (build / "CMakeCache.txt").exists():
        options += ["-G", "Ninja"]
    if not shutil.which("cmake") or subprocess.run(["cmake", "-S", ROOT, "-B", build, *options]).returncode != 0:
        sys.exit("rankwatch cannot be built here: run scripts/deps of a checkout first, or install a ready wheel")
    targets = ["rankwatch", "licences-of-libraries"]
    subprocess.run(["cmake", "--build", build, "--parallel", jobs, "--target", *targets], check=True)
    return write_wheel(build / "bin/rankwatch", platform.machine(), build / "licences", Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        description = Path(folder) / "PKG-INFO"
        description.write_bytes(metadata())
        archive = Path(sdist_directory).resolve() / f"{NAME}.tar.gz"
        words = [f"--prefix={NAME}/", f"--add-file={description}", f"--output={archive}", "HEAD"]
        subprocess.run(["git", "-C", str(ROOT), "archive", *words], check=True)
    return archive.name


def pack(build: Path, machine: str, licences: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / f"rankwatch-{machine}"
    program.unlink(missing_ok=True)  # it may be running
    shutil.copy(build / "bin/rankwatch", program)
    print(program, folder / write_wheel(program, machine, licences, folder), sep="\n")


if __name__ == "__main__":
    native, dist, *others = map(Path, sys.argv[1:])
    pack(native, platform.machine(), native / "licences", dist)
    for other in others:  # it contains the same libraries
        pack(other, "aarch64", native / "licences", dist)
