"""The ledger that is read from real gloo ranks, against torch's own dump and the job's own count."""

import re
import sys

import pytest
from msgspec.structs import replace

from stacktree.model.ranks import RankSet
from stacktree.readers.formats import flight_recorder
from stacktree.watch.history import join
from tests.agent.memory.builds import BUILDS, JOBS, every_python
from tests.agent.ranks import look
from tests.support import require, wait_for

pytestmark = pytest.mark.live

JOB = JOBS / "collectives.py"
BLOCKING_LINE = next(number for number, text in enumerate(JOB.read_text().split("\n"), 1) if "# blocks" in text)
TRIO, ENDS = "1:gloo", "2:gloo"


def by_group(ledger, rank):
    return {entry.group: entry for entry in ledger.entries if rank in entry.ranks}


def unfinished(ledger):
    return sum(len(entry.ranks) for entry in ledger.entries for call in entry.calls if not call.finished)


def hung(job):
    """Its snapshot, once all three of its last calls are issued and nothing moves."""
    job.wait_for_output("ready", 3)
    snapshots = []

    def settled():
        snapshots.append(look(job.pid, samples=2, interval=0.1))
        ledger = snapshots[-1].ledger
        return unfinished(ledger) == 3 and {entry.moved for entry in ledger.entries} == {0}

    wait_for(settled, lambda: f"three unfinished calls in {snapshots[-1].ledger} {snapshots[-1].notes}")
    return snapshots[-1]


def test_a_second_python_and_torch_are_installed():
    require("tests/install-torch to have run", available=len(BUILDS) > 1)


@every_python
def test_the_recorder_reads_as_torch_dumps_it(start_job, tmp_path, python):
    job = start_job(python, JOB, 1, env={"TORCH_FR_BUFFER_SIZE": "32"})  # it wraps on ranks 0 and 2
    snapshot = hung(job)
    (tmp_path / "dump").touch()
    job.wait_for_output("dumped", 3)
    ledger = snapshot.ledger
    assert (ledger.recorded, snapshot.notes) == (RankSet([0, 1, 2]), ())
    assert [(group.id, group.name, str(group.members)) for group in ledger.groups] == [
        ("0:gloo", "default_pg", "0-2"),
        (TRIO, "a trio with a long description", "0-2"),
        (ENDS, "", "0,2"),
    ]
    for rank in range(3):
        dumped = by_group(flight_recorder.ledger((tmp_path / f"trace_rank_{rank}").read_bytes(), rank), rank)
        read = by_group(ledger, rank)
        assert read["0:gloo"].entered == read["0:gloo"].finished == 1
        for group in read.keys() - {"0:gloo"}:
            assert replace(read[group], ranks=RankSet([rank]), moved=None, age=None) == dumped[group]
    assert 0 <= by_group(ledger, 2)[TRIO].age < 600
    assert by_group(ledger, 2)[ENDS].age is None
    assert snapshot.sources[str(JOB)][BLOCKING_LINE] == "dist.all_reduce(gradient, group=trio)"


@every_python
def test_without_the_recorder_the_counters_and_the_blocked_frame_tell(start_job, python):
    job = start_job(python, JOB, 2, env={"TORCH_FR_BUFFER_SIZE": "0"})
    ledger = hung(job).ledger
    in_trio, in_ends = map(int, re.search(r"after (\d+) and (\d+)", job.output()).groups())
    assert ledger.recorded == RankSet([0, 1, 2])
    positions = {(rank, name): entry for rank in range(3) for name, entry in by_group(ledger, rank).items()}
    assert {key: (entry.entered, entry.finished) for key, entry in positions.items() if key[1] != "0:gloo"} == {
        (0, TRIO): (in_trio + 1, in_trio),
        (1, TRIO): (in_trio, in_trio),
        (2, TRIO): (in_trio + 1, in_trio),
        (0, ENDS): (in_ends, in_ends),
        (2, ENDS): (in_ends + 1, in_ends),
    }
    (blocked,), (issued,), (barrier,) = (positions[key].calls for key in [(0, TRIO), (2, TRIO), (2, ENDS)])
    assert (blocked.number, blocked.operation, blocked.oldest) == (in_trio + 1, "all_reduce", True)
    assert (blocked.sizes, blocked.elements, blocked.dtype) == ("[3, 5]", 15, "BFloat16")
    assert (blocked.site.file, blocked.site.line) == (str(JOB), BLOCKING_LINE)
    assert (issued.operation, issued.sizes, issued.site) == ("all_reduce", "", None)
    assert barrier.operation == "barrier"


def test_a_moving_job_shows_how_far_it_moved_also_across_snapshots(start_job):
    job = start_job(sys.executable, JOB, 3, "moving", env={"TORCH_FR_BUFFER_SIZE": "500"})
    job.wait_for_output("ready", 3)
    first, last = look(job.pid), look(job.pid)
    assert {entry.moved for entry in first.ledger.entries} == {None}
    joined = join([first, last]).ledger
    for rank in range(3):
        before, after = by_group(first.ledger, rank)[TRIO], by_group(joined, rank)[TRIO]
        # torch marks calls as finished late, so either count may have risen more.
        rise = max(after.entered - before.entered, after.finished - before.finished)
        assert abs(after.moved - rise) <= 1 < after.moved
        assert by_group(joined, rank)["0:gloo"].moved == 0
    assert by_group(look(job.pid, samples=2, interval=0.5).ledger, 0)[TRIO].moved > 0


def test_an_unknown_backend_is_not_read_and_never_counts_as_idle(start_job):
    program = (
        "import time, torch.distributed as dist; from torch.testing._internal.distributed.fake_pg import FakeStore;"
        "dist.init_process_group('fake', rank=1, world_size=4, store=FakeStore()); print('ready'); time.sleep(3600)"
    )
    job = start_job(sys.executable, "-c", program)
    job.wait_for_output("ready")
    snapshot = look(job.pid)
    assert not snapshot.ledger.recorded
    assert snapshot.notes == (
        "Collectives were not read from the memory of rank 1: its backend c10d::FakeProcessGroup is not supported.",
    )
