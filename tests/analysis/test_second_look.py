"""Whom a second look chooses, and what the analysis makes of evidence that only some ranks have."""

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.fanout import Depth, deep
from stacktree.flow import deeper
from stacktree.model import snapshot_file
from stacktree.model.depth import NOT_PYTHON, DeepLook
from stacktree.model.snapshot import merge
from stacktree.model.stacks import Frame, Thread, View
from tests.agent.deep.jobs import at_line, gpu_job, with_nodes
from tests.analysis.build import stuck, waiting
from tests.corpus.cases import CASES, recording

ON_DEVICE = (
    Frame("cudaStreamSynchronize", "libcudart.so.12", kind="native"),
    Frame("??", "libcuda.so.1", kind="native"),
)
ON_LOCK = (Frame("PyThread_acquire_lock_timed", "python3.12", kind="native"),)
UNKNOWN = (Frame("??", "libtorch_cpu.so", kind="native"),)
NCCL = ("ncclDevKernel_SendRecv",)


def looked_at(snapshot, native=None, kernels=None):
    """Both map a rank to what was seen of it."""
    native, kernels = native or {}, kernels or {}

    def look(process):
        threads = process.samples[-1].view.threads
        view = View(tuple(replace(thread, frames=thread.frames + native.get(process.rank, ())) for thread in threads))
        return DeepLook(process.pid, view, kernels.get(process.rank))

    return with_nodes(
        snapshot,
        deep=lambda node: tuple(look(process) for process in node.processes if process.rank in native | kernels),
    )


def classes(snapshot):
    return [
        (str(rank_class.members), rank_class.state.value, rank_class.suspect)
        for rank_class in stacktree.analyze(snapshot).classes
    ]


def chosen(snapshot, depth):
    found = deeper.choose(snapshot, stacktree.analyze(snapshot), depth)
    return [process.rank for processes in found.values() for process in processes]


def test_the_suspects_and_one_of_each_class_are_chosen():
    snapshot = gpu_job([stuck() if rank in (5, 9) else waiting() if rank < 12 else at_line(30) for rank in range(16)])
    assert chosen(snapshot, Depth(native=True)) == [0, 5, 9, 12]
    assert chosen(snapshot, Depth(native=True, all_ranks=True)) == list(range(16))


def test_a_job_of_suspects_is_not_paused_whole():
    assert len(chosen(gpu_job([stuck()] * 400), Depth(native=True))) == deeper.MAX_SUSPECTS


def test_ranks_that_are_not_python_are_all_unwound_but_few_get_cuda_gdb():
    unread = gpu_job([View((Thread((), main=True),), problem=NOT_PYTHON)] * 8)
    assert sum(map(len, deep.not_python(unread).values())) == 8
    unwound = gpu_job([View((Thread(ON_DEVICE, main=True),))] * 8)
    assert (chosen(unwound, Depth(gdb=True)), chosen(unwound, Depth(gdb=True, cuda_gdb=True))) == ([], [0])


def test_dead_ranks_and_silent_nodes_are_not_chosen():
    snapshot = gpu_job([View((), "zombie"), *[waiting()] * 7], silent=["gpu02"])
    assert chosen(snapshot, Depth(gdb=True, all_ranks=True)) == [1, 2, 3]


@pytest.mark.parametrize("name", [name for name in CASES if recording(name).exists()])
def test_frames_that_say_nothing_change_nothing(name):
    snapshot = snapshot_file.load(recording(name))
    deeper = looked_at(snapshot, dict.fromkeys(chosen(snapshot, Depth(native=True)), UNKNOWN))
    assert classes(deeper) == classes(snapshot)
    assert stacktree.analyze(deeper).verdict.summary == stacktree.analyze(snapshot).verdict.summary


def test_one_rank_speaks_for_a_class_that_waits_but_only_it_has_the_frames():
    snapshot = looked_at(gpu_job([at_line(31)] * 8), {0: ON_DEVICE})
    assert classes(snapshot) == [("0-7", "device", False)]
    nodes = stacktree.analyze(snapshot).tree.nodes[1:]
    assert [(node.location.function, str(node.members)) for node in nodes] == [
        ("main", "0-7"),
        ("cudaStreamSynchronize", "0"),
        ("??", "0"),
    ]


def test_one_ranks_own_trouble_is_not_laid_on_its_class():
    snapshot = gpu_job([at_line(31)] * 8)
    assert classes(looked_at(snapshot, {0: ON_LOCK})) == classes(snapshot)


def test_native_frames_turn_a_hint_into_evidence():
    snapshot = gpu_job([at_line(32 if rank == 3 else 31) for rank in range(8)])
    assert stacktree.analyze(snapshot).verdict.confidence == "low"
    verdict = stacktree.analyze(looked_at(snapshot, {0: ON_DEVICE, 3: ON_LOCK})).verdict
    assert (verdict.status, str(verdict.suspects), verdict.confidence) == ("hung", "3", "high")


@pytest.mark.parametrize(("library", "suspects"), [("libimage.so", "3"), ("libtorch_cpu.so", ""), ("libc.so.6", "")])
def test_a_wait_outside_every_gpu_library_is_not_the_devices(library, suspects):
    native = dict.fromkeys(range(8), ON_DEVICE) | {3: (Frame("??", library, kind="native"),)}
    assert str(stacktree.analyze(looked_at(gpu_job([at_line(31)] * 8), native)).verdict.suspects) == suspects


def test_a_class_that_could_not_be_read_does_not_become_the_odd_one():
    snapshot = gpu_job([at_line(32 if rank >= 4 else 31) for rank in range(8)])
    assert classes(looked_at(snapshot, {0: ON_DEVICE})) == classes(snapshot)


def test_a_rank_without_a_kernel_is_not_accused_for_its_class():
    snapshot = gpu_job([at_line(30) if rank < 4 else waiting() for rank in range(8)])
    verdict = stacktree.analyze(looked_at(snapshot, kernels={0: (), 4: NCCL})).verdict
    assert verdict.suspects == stacktree.analyze(snapshot).verdict.suspects
    assert "Rank 0 runs no NCCL kernel, while one is running on rank 4." in verdict.evidence


def test_a_rank_whose_gpu_was_not_reached_is_no_evidence():
    snapshot = looked_at(gpu_job([at_line(30)] * 3), kernels={0: NCCL, 1: None, 2: NCCL})
    assert not stacktree.analyze(snapshot).verdict.suspects


def test_looks_survive_saving_and_merging():
    plain = gpu_job([at_line(31)] * 8)
    deeper = looked_at(plain, {0: ON_DEVICE}, {0: NCCL, 5: ()})
    assert snapshot_file.decode(snapshot_file.encode(deeper), "") == deeper
    assert merge([plain, deeper]) == merge([deeper, plain]) == deeper
