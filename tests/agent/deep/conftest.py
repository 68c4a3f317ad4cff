import sys

import pytest

from tests.agent.deep.jobs import STAND_INS
from tests.support import require, run, state_of, wait_for


@pytest.fixture
def start_ranks(start_job):
    """Starts stand_ins/rank.py once for each list of arguments. Returns their pids, once all are parked."""

    def start(*ranks, env=lambda rank: {}):
        jobs = [
            start_job(
                sys.executable,
                STAND_INS / "rank.py",
                *([arguments] if isinstance(arguments, str) else arguments),
                env={"RANK": rank, "WORLD_SIZE": len(ranks)} | env(rank),
            )
            for rank, arguments in enumerate(ranks)
        ]
        for job in jobs:
            job.wait_for_output("parked")
        wait_for(lambda: all(state_of(job.pid) in "SD" for job in jobs), "the ranks to sleep")
        return [job.pid for job in jobs]

    return start


@pytest.fixture
def attach(stacktree):
    """`attach(pids, *flags)` gives the result of a short look, in JSON unless the flags say otherwise."""

    def look(pids, *flags, env=None):
        quick = ("--samples", 2, "--interval", 0.1, "--format", "json", "-o", "out")
        result = stacktree("attach", *quick, *flags, "--pid", *pids, env=env)
        assert result.returncode == 0, result.stderr
        return result

    return look


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """stand_ins/waits.c, built."""
    path = tmp_path_factory.mktemp("library") / "libwaits.so"
    built = run(require("gcc"), "-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", "-o", path, STAND_INS / "waits.c")
    assert built.returncode == 0, built.stderr
    return path
