"""Fixtures that all tests share."""

import signal
from contextlib import ExitStack
from functools import partial

import pytest

from stacktree import readers
from tests import support
from tests.support.lab import started_lab


def pytest_configure():
    # nohup and a script's `&` ignore these. Jobs inherit an ignored signal, but not a handler that does nothing.
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def stacktree(tmp_path):
    """Runs the installed command in the test's own folder: `stacktree("attach", "--pid", 12).json()`."""
    return partial(support.stacktree, cwd=tmp_path)


@pytest.fixture
def start_job(tmp_path):
    """Starts a `Job` in the test's own folder. All its processes end with the test."""
    with ExitStack() as stack:
        yield lambda *command, env=None, cwd=tmp_path: stack.enter_context(support.running(*command, env=env, cwd=cwd))


@pytest.fixture(scope="session")
def cluster():
    """The Slurm lab, one for each test process. For a job that several tests share, use `with cluster.scope()`."""
    with started_lab() as lab:
        yield lab


@pytest.fixture
def lab(cluster):
    """The Slurm lab. The jobs that the test submits end with it."""
    with cluster.scope():
        yield cluster


@pytest.fixture
def read(tmp_path):
    """Reads one log, or a folder of files given by name."""

    def read(content):
        files = content if isinstance(content, dict) else {"job.log": content}
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return readers.read([tmp_path])

    return read
