"""The .deb and the tarball, the manual page and the completions."""

import re
import subprocess

import pytest

from lab import system
from peers import tool
from runs import BUILD


def unpacked(lab, generator):
    """The package's prefix, in a place that it was not built for."""
    folder = lab.folder / "package"
    system("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    target = lab.folder / "unpacked"
    target.mkdir()
    if generator == "TGZ":
        system("tar", "-xf", *folder.glob("*.tar.gz"), "-C", target, "--strip-components=1")
        libraries = system("ldd", target / "bin/rankwatch")
        glibc = {"c", "m", "dl", "rt", "pthread", "resolv"}
        assert set(re.findall(r"lib(\S+)\.so\S* => (?!\S*/unpacked/)", libraries)) <= glibc
        assert "libssh2" in next(target.glob("share/doc/rankwatch/licences/libssh2*")).read_text()
        return target
    [package] = folder.glob("*.deb")
    needs = {name.removesuffix("t64") for name in re.split(r"[ ,]", system("dpkg-deb", "-f", package, "Depends"))}
    assert ({"libzmq5", "libssh2-1"} <= needs) != ("static" in system("file", BUILD / "bin/rankwatch"))
    system("dpkg", "--dry-run", "--install", package)
    system("dpkg-deb", "-x", package, target)
    return target / "usr"


@pytest.mark.parametrize("generator", [pytest.param("DEB", marks=pytest.mark.slow), "TGZ"])
def test_a_package_runs_the_main_job(lab, generator):
    lab.program = unpacked(lab, generator) / "bin/rankwatch"
    job = ["python3", lab.jobs / "zoo/train.py", "--fault", "deadlock", "--at-rank", "3", "--at-step", "20"]
    verdict = lab.run("-H n1:2,n2:2 --hang-timeout 10s --on-hang kill", *job, status=124).verdict
    assert (verdict["ranks"], verdict["hosts"], verdict["location"]["function"]) == (
        [3],
        ["n2"],
        "deadlock_two_threads",
    )


def test_the_manual_page_has_every_command_and_option(here, installed):
    page = subprocess.run(
        [tool("man"), "--warnings", installed / "prefix/share/man/man1/rankwatch.1"], capture_output=True, text=True
    )
    assert page.stderr == ""
    for command in [*re.findall(r"^  (\w+)  ", here.call("--help").stdout, re.M), "shape sweep"]:
        assert f"rankwatch {command}\n" in page.stdout
        for option in set(re.findall(r"^  (--[a-z-]+)", here.call(*command.split(), "--help").stdout, re.M)):
            assert option in page.stdout


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("st", "status stacks stop"),
        ("shape s", "show sweep"),
        ("run -N 2 --hang", "--hang-timeout"),
        ("run --on-hang re", "report restart"),
        ("shape sweep --ra", "--rates --ranks-per-node"),
        ("torchrun --nproc", "--nproc-per-node"),
        ("run -- python --ha", ""),
    ],
)
def test_bash_and_zsh_complete(here, installed, line, choices):
    share = installed / "prefix/share"
    scripts = {
        "bash": f'. {share}/bash-completion/completions/rankwatch; COMP_WORDS=("$@"); '
        'COMP_CWORD=$(($# - 1)); _rankwatch; echo "${COMPREPLY[@]}"',
        "zsh": f'fpath=({share}/zsh/vendor-completions); autoload _rankwatch; words=("$@"); CURRENT=$#; '
        "compadd() { echo $found }; _files() { }; _rankwatch",
    }
    for shell, script in scripts.items():
        assert system(tool(shell), "-c", script, shell, here.program, *line.split()).split() == choices.split()
