"""The readers on a real rank's memory, of which some reads come back as garbage, or short, or not at all."""

import os
import random
import sys
from array import array

import pytest

from stacktree.agent import proc
from stacktree.agent.discover import programs
from stacktree.agent.memory import numbering, raw, reader, ring
from stacktree.agent.memory.counters import CounterRules
from stacktree.agent.memory.lines import line_at
from stacktree.agent.sample.pyspy import PySpy
from stacktree.agent.sample.sampler import Sampler
from stacktree.analysis import load_rules
from stacktree.fanout.bundle import py_spy_path
from tests.agent.memory.builds import JOBS, processes
from tests.agent.ranks import look
from tests.support import running, wait_for

pytestmark = [pytest.mark.live, pytest.mark.xdist_group("torn")]

RULES = CounterRules(*load_rules().counter_rules)
MAX_READS = 300_000


def damaged(seed, share, damages):
    """A `Memory` that damages a share of its reads, and fails the test if a reader does not stop."""
    chance = random.Random(seed)

    class Damaged(raw.Memory):
        reads = 0

        def read(self, address, size):
            Damaged.reads += 1
            assert Damaged.reads < MAX_READS
            assert size <= 4 << 20
            data = super().read(address, size)
            return chance.choice(damages)(chance, data, address) if data and chance.random() < share else data

    return Damaged


def noise(chance, data, address):
    return chance.randbytes(len(data))


def short(chance, data, address):
    return data[: chance.randrange(len(data))]


def unmapped(chance, data, address):
    raise OSError


def zeros(chance, data, address):
    return bytes(len(data))


def loop(chance, data, address):
    """Every word points back to where it came from."""
    return (max(address - chance.choice([0, 8, 16]), 0).to_bytes(8, "little") * len(data))[: len(data)]


def one_byte(chance, data, address):
    changed = bytearray(data)
    changed[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(changed)


def read(pid, threads):
    return reader.RankReader(pid, RULES).read(threads)


def threads_of(pid):
    return Sampler(PySpy(py_spy_path(), 60), programs.inspect(proc.stat(pid))).look().threads


@pytest.fixture(scope="module", params=["32", "0"], ids=["recorder", "counters"])
def rank(request, tmp_path_factory):
    """Rank 0, blocked in its all_reduce."""
    settings = {"env": {"TORCH_FR_BUFFER_SIZE": request.param}, "cwd": tmp_path_factory.mktemp("rank")}
    with running(sys.executable, JOBS / "collectives.py", 4, **settings) as job:
        job.wait_for_output("ready", 3)
        pid = next(process.pid for process in processes(look(job.pid)) if process.rank == 0)
        wait_for(lambda: any(sites(read(pid, threads_of(pid)))), "the blocked call")
        yield pid, threads_of(pid)


def sites(reading):
    return [call.site for entry in reading.collectives.entries for call in entry.position.calls if not call.finished]


def positions(reading):
    return {(entry.group.id, entry.position.entered, entry.position.finished) for entry in reading.collectives.entries}


def test_garbage_never_crashes_a_reader_or_makes_it_endless(rank, monkeypatch):
    pid, threads = rank
    maps = proc.read(f"/proc/{pid}/maps")
    for seed in range(90):
        memory = damaged(seed, [0.0003, 0.003, 0.05][seed % 3], [noise, short, unmapped, zeros, loop, one_byte])
        monkeypatch.setattr(reader, "Memory", memory)
        monkeypatch.setattr(numbering, "Memory", memory)
        assert isinstance(read(pid, threads), reader.RankMemory)
        numbering.standing_of(pid, maps)


def test_a_failed_read_never_passes_for_an_idle_rank(rank, monkeypatch):
    pid, threads = rank
    truth = read(pid, threads)
    outcomes = set()
    for seed in range(90):
        monkeypatch.setattr(reader, "Memory", damaged(seed, [0.001, 0.01][seed % 2], [noise, short, unmapped]))
        found = read(pid, threads)
        outcomes.add(found.collectives.whole)
        assert found.standing in (None, truth.standing), seed
        assert positions(found) <= positions(truth), seed
        assert positions(found) == positions(truth) or not found.collectives.whole, seed
    assert outcomes == {True, False}


def test_garbage_invents_no_counter(start_job, monkeypatch):
    job = start_job(sys.executable, JOBS / "values.py")
    job.wait_for_output("ready")
    wait_for(lambda: threads_of(job.pid)[0].state == "S", "it to sleep")
    threads = threads_of(job.pid)

    def values():
        return {(counter.name, counter.value) for counter in read(job.pid, threads).counters.get(0, ())}

    truth, sizes = values(), set()
    for seed in range(200):
        monkeypatch.setattr(reader, "Memory", damaged(seed, [0.0003, 0.005][seed % 2], [noise, short, unmapped, zeros]))
        found = values()
        sizes.add(len(found))
        assert found <= truth, seed
    assert min(sizes) < max(sizes) == len(truth)


def test_lines_are_those_of_the_interpreter():
    code = random.Random.sample.__code__
    table = code.co_linetable
    for start, _, line in code.co_lines():
        assert line_at(table, code.co_firstlineno, start, sys.version_info.minor) == (line or 0)


def test_a_static_pointer_is_found_wherever_the_heap_lies():
    pointers = [0xC0_0000, 0x30B0_3BC0, 0x55_0000_0010, 0x7F12_3456_7000]
    statics = array("Q", [word for pointer in [0, 16, *pointers] for word in (1, pointer)])
    start, words = statics.buffer_info()
    with raw.Memory(os.getpid()) as memory:
        found = ring._static_pointers(memory, range(start, start + 8 * words))
        assert [pointer for _, pointer in found] == pointers
