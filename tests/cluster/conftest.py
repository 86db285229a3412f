import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from lab import Lab, why_unavailable
from runs import Site, install

# Under nohup, the commands that the tests start would ignore it too.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def lacking(reason):
    """Skips the test on a developer's machine; in CI everything must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextlib.contextmanager
def folder():
    with tempfile.TemporaryDirectory(prefix="rankwatch-test-", dir="/tmp") as name:
        yield Path(name)


@pytest.fixture(scope="session")
def installed():
    with folder() as path:
        install(path)
        yield path


@pytest.fixture
def here(installed):
    with folder() as path, contextlib.closing(Site(installed, path)) as site:
        yield site


@pytest.fixture
def make_lab(installed):
    if reason := why_unavailable():
        lacking(reason)
    with contextlib.ExitStack() as stack:
        yield lambda count: stack.enter_context(
            contextlib.closing(Lab(installed, stack.enter_context(folder()), count))
        ).open()


@pytest.fixture
def lab(make_lab):
    return make_lab(2)
