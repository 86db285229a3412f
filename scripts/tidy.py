"""Runs clang-tidy on the files named, with the flags of build/compile_commands.json.

Nearly all of clang-tidy's time goes to the headers that a file includes, so files of one folder are checked as one
text. Where that fails, each is checked by itself, and only that counts.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Flags = tuple[str, ...]

# A guess at the names that a file defines outside any class. One that it misses costs only time.
DEFINITION = re.compile(r"^(?!namespace)\w[^(=\n]*?[ *&](\w+)(?:\(| =|\[| ?\{| :)", re.MULTILINE)
# In one text, a later file's use of the name would hide that such a declaration is unused.
USING_DECLARATION = re.compile(r"^\s*using [\w:]+;", re.MULTILINE)


def read_flags() -> dict[Path, Flags]:
    flags = {}
    for entry in json.loads(Path("build/compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = tuple(words[1 : words.index("-o")])
    return flags


def without_clashes(files: list[Path]) -> list[list[Path]]:
    """Splits the files into batches in which no two define one name. One with a using-declaration stays alone."""
    texts = {file: file.read_text() for file in files}
    alone = [[file] for file, text in texts.items() if USING_DECLARATION.search(text)]
    names = {file: set(DEFINITION.findall(text)) for file, text in texts.items() if [file] not in alone}
    batches: list[list[Path]] = []
    for file in names:
        fitting = next((batch for batch in batches if not any(names[file] & names[other] for other in batch)), None)
        if fitting:
            fitting.append(file)
        else:
            batches.append([file])
    return batches + alone


def findings_in(file: Path, flags: Flags) -> str:
    command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(file), "--", *flags]
    done = subprocess.run([*command, "-Wno-unknown-warning-option"], capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr}clang-tidy fails on {file}\n" if done.returncode else ""


def pass_together(files: list[Path], flags: Flags) -> bool:
    with tempfile.NamedTemporaryFile(suffix=files[0].suffix) as joined:
        joined.write(b"\n".join(file.read_bytes() for file in files))
        joined.flush()
        return not findings_in(Path(joined.name), (*flags, "-iquote", str(files[0].parent)))


def check(files: list[Path], flags: Flags) -> str:
    if len(files) > 1:
        if pass_together(files, flags):
            return ""
        print(f"{len(files)} files of {os.path.relpath(files[0].parent)} fail as one text: checking each", flush=True)
    return "".join(findings_in(file, flags) for file in files)


def main() -> None:
    flags = read_flags()
    groups: dict[tuple[Path, str, Flags], list[Path]] = defaultdict(list)
    for name in sys.argv[1:]:
        file = Path(name).resolve()
        if file not in flags:
            sys.exit(f"{name} is not part of the build, so its flags are unknown")
        groups[file.parent, file.suffix, flags[file]].append(file)
    batches = sorted((batch for files in groups.values() for batch in without_clashes(files)), key=len, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda batch: check(batch, flags[batch[0]]), batches))
    sys.exit(findings or 0)


if __name__ == "__main__":
    main()
