"""NCCL's objects in the CUDA wheel, which `make torch-matrix` installs. No GPU is needed, and no NCCL call runs."""

import pytest
from msgspec.structs import replace

from stacktree.model.ranks import RankSet
from stacktree.readers.formats import flight_recorder
from tests.agent.memory.builds import BUILDS, JOBS
from tests.agent.ranks import look
from tests.support import ROOT, require, run

pytestmark = [
    pytest.mark.live,
    pytest.mark.parametrize("python", [pytest.param(path, id=name) for name, path in BUILDS.items() if "cuda" in name]),
]


@pytest.fixture
def snapshot_of(start_job, tmp_path):
    library = tmp_path / "no_gpu.so"
    built = run(require("g++"), "-std=c++17", "-shared", "-fPIC", "-o", library, JOBS / "no_gpu.cpp")
    assert built.returncode == 0, built.stderr

    env = {"LD_PRELOAD": str(library), "PYTHONPATH": str(ROOT), "TORCH_FR_BUFFER_SIZE": "100"}

    def snapshot_of(python, mode):
        job = start_job(python, JOBS / "nccl.py", mode, env=env)
        job.wait_for_output("ready")
        return look(job.pid)

    return snapshot_of


def comparable(ledger):
    """torch's dump cannot name peers here: it learns a group's members only when NCCL connects them."""
    return {
        replace(entry, age=None, calls=tuple(replace(call, peer=None) for call in entry.calls))
        for entry in ledger.entries
    }


def test_its_recorder_reads_as_torch_dumps_it(snapshot_of, python, tmp_path):
    ledger = snapshot_of(python, "recorder").ledger
    dumped = flight_recorder.ledger((tmp_path / "trace_rank_1").read_bytes(), 1)
    assert ledger.recorded == RankSet([1])
    assert [(group.id, str(group.members)) for group in ledger.groups] == [("0", "0-3"), ("1", "1,3")]
    assert comparable(ledger) == comparable(dumped)
    world, pair = ledger.entries
    assert (world.entered, world.finished) == (8, 1)
    assert [(call.operation, call.peer, call.oldest) for call in pair.calls] == [("send", 3, True), ("recv", 3, True)]


def test_its_counters_are_those_that_torch_reports(snapshot_of, python):
    (entry,) = snapshot_of(python, "counters").ledger.entries
    assert (entry.group, entry.entered, entry.finished) == ("0", 7, 5)
    assert [(call.number, call.oldest) for call in entry.calls] == [(6, True), (7, False)]


def test_nccl2_is_said_to_be_unread(snapshot_of, python):
    if "-2.9." in python:
        pytest.skip("This torch has no nccl2.")
    snapshot = snapshot_of(python, "nccl2")
    assert not snapshot.ledger.recorded
    (note,) = snapshot.notes
    assert "nccl2" in note
    assert "rank 1" in note
