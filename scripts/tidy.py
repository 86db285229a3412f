"""Runs clang-tidy on the files named, with the flags of build/compile_commands.json.

A file that has passed is checked again only when its text, a header, its flags, .clang-tidy or clang-tidy changes.

Nearly all of clang-tidy's time goes to the headers that a file includes, so files with the same flags are checked as
one text. Where that fails, the files at fault are checked one by one, and only that counts.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

Flags = tuple[str, ...]

# A guess at the names that a file defines outside any class. One that it misses costs only time.
DEFINITION = re.compile(r"^(?!namespace)\w[^(=\n]*?[ *&](\w+)(?:\(| =|\[| ?\{| :)", re.MULTILINE)
# In one text, a later file's use of the name would hide that such a declaration is unused.
USING_DECLARATION = re.compile(r"^\s*using [\w:]+;", re.MULTILINE)
# clang cannot read g++'s precompiled header. Without it, a file that lacks an #include also fails here.
PRECOMPILED_HEADER = re.compile(r" -Winvalid-pch| -include \S*cmake_pch\.hxx")
# Larger batches save little more, and leave cores idle at the end.
BATCH_SIZE = 20
CACHE_SECONDS = 30 * 24 * 3600


class Cache:
    """An empty file for each source file that has passed, named by a hash of all that decides the result."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: dict[Path, Path] = {}
        version = subprocess.run(["clang-tidy", "--version"], capture_output=True, check=True).stdout
        self.setup = version + Path(".clang-tidy").read_bytes() + Path(__file__).read_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir():
            if entry.stat().st_mtime < time.time() - CACHE_SECONDS:
                entry.unlink(missing_ok=True)

    def has_passed(self, file: Path, flags: Flags) -> bool:
        # -frewrite-includes keeps comments and macros, which some checks read.
        command = ["clang", "-E", "-frewrite-includes", "-w", "-Wno-unknown-warning-option", *flags, str(file)]
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode:
            return False
        text = (shlex.join(flags).encode() + done.stdout).replace(bytes(Path.cwd()), b".")
        self.entries[file] = self.folder / hashlib.sha256(self.setup + text).hexdigest()
        return self.entries[file].exists()

    def add(self, files: list[Path]) -> None:
        for file in self.entries.keys() & files:
            self.entries[file].touch()


def read_flags() -> dict[Path, Flags]:
    flags = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        words = shlex.split(PRECOMPILED_HEADER.sub("", entry["command"]))
        file = Path(entry["file"])
        # The build compiles the files of a folder as one, which includes them.
        sources = re.findall(r'#include "(.*)"', file.read_text()) if file.parent.name == "joined" else [str(file)]
        flags.update({Path(source).resolve(): tuple(words[1 : words.index("-o")]) for source in sources})
    return flags


def without_clashes(files: list[Path]) -> list[list[Path]]:
    """Splits the files into batches in which no two define one name. One with a using-declaration stays alone."""
    texts = {file: file.read_text() for file in files}
    alone = [[file] for file, text in texts.items() if USING_DECLARATION.search(text)]
    names = {file: set(DEFINITION.findall(text)) for file, text in texts.items() if [file] not in alone}
    batches: list[list[Path]] = []
    for file in names:
        for batch in batches:
            if len(batch) < BATCH_SIZE and not any(names[file] & names[other] for other in batch):
                batch.append(file)
                break
        else:
            batches.append([file])
    return batches + alone


def findings_in(file: Path, flags: Flags) -> str:
    command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(file), "--", *flags]
    done = subprocess.run([*command, "-Wno-unknown-warning-option"], capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr}clang-tidy fails on {file}\n" if done.returncode else ""


def suspects_among(files: list[Path], flags: Flags) -> list[Path] | None:
    """Checks the files as one text. Returns None if it passes, or else those in whose lines clang-tidy points."""
    texts = [file.read_bytes() + b"\n" for file in files]
    folders = [f"-iquote{folder}" for folder in sorted({file.parent for file in files})]
    with tempfile.NamedTemporaryFile(suffix=files[0].suffix) as joined:
        joined.write(b"".join(texts))
        joined.flush()
        findings = findings_in(Path(joined.name), (*flags, *folders))
    if not findings:
        return None
    reason = next((line.partition("error: ")[2] for line in findings.splitlines() if "error: " in line), "")
    print(f"{len(files)} files from {os.path.relpath(files[0])} on fail as one text: {reason}", flush=True)
    last_lines = list(accumulate(text.count(b"\n") for text in texts))
    lines = re.findall(rf"^{re.escape(joined.name)}:(\d+):", findings, re.MULTILINE)
    return sorted({files[bisect_left(last_lines, int(line), hi=len(files) - 1)] for line in lines})


def check(files: list[Path], flags: Flags, cache: Cache) -> str:
    if len(files) == 1:
        if findings := findings_in(files[0], flags):
            return findings
    elif files and (suspects := suspects_among(files, flags)) is not None:
        if not suspects:
            # The findings are in headers. The first file that shows them is enough.
            half = len(files) // 2
            return check(files[:half], flags, cache) or check(files[half:], flags, cache)
        others = [file for file in files if file not in suspects]
        return "".join(check([file], flags, cache) for file in suspects) + check(others, flags, cache)
    cache.add(files)
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument(
        "--cache", type=Path, default=Path("build/tidy-cache"), help="a folder that checkouts may share"
    )
    arguments = parser.parse_args()
    flags, cache = read_flags(), Cache(arguments.cache)
    files = sorted(file.resolve() for file in arguments.files)
    if unknown := [file for file in files if file not in flags]:
        sys.exit(f"{os.path.relpath(unknown[0])} is not part of the build, so its flags are unknown")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        answers = pool.map(lambda file: cache.has_passed(file, flags[file]), files)
        passed = [file for file, has_passed in zip(files, answers, strict=True) if has_passed]
        cache.add(passed)  # so that they do not expire
        print(f"clang-tidy: {len(passed)} of {len(files)} files have passed before", flush=True)
        groups: dict[tuple[str, Flags], list[Path]] = defaultdict(list)
        for file in sorted(set(files) - set(passed)):
            groups[file.suffix, flags[file]].append(file)
        batches = [batch for group in groups.values() for batch in without_clashes(group)]
        batches.sort(key=len, reverse=True)
        findings = "".join(pool.map(lambda batch: check(batch, flags[batch[0]], cache), batches))
    sys.exit(findings or 0)


if __name__ == "__main__":
    main()
