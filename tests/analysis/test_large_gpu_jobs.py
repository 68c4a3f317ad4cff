"""What NCCL jobs look like: waiters that spin, threads beside the main one, and one rank of many caught oddly."""

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.model.stacks import Sample, View
from tests.analysis.build import ALL_REDUCE, READING, job, stuck, thread, verdict_on, waiting

ITEM = "train.py:run:40 train.py:main:22"
BACKWARD = "train.py:main:21 torch/autograd/graph.py:_engine_run_backward:800"
QUEUE = "train.py:main:17 queue.py:get:171 threading.py:wait:320"
SOURCES = {22: "total += loss.item()", 23: "batch = batches.get().to(device)", 30: "stream.synchronize()"}


def spinning(stack, **fields):
    return thread(stack, "", state="R", **fields)


def in_item():
    return View((spinning(ITEM),))


def gpu_verdict(views):
    return verdict_on(views, gpu=True, sources=SOURCES)


def with_one_sample(views, rank, number, view):
    snapshot = job(views, gpu=True, sources=SOURCES)

    def altered(process):
        samples = (*process.samples[:number], Sample(view), *process.samples[number + 1 :])
        return replace(process, samples=samples) if process.rank == rank else process

    nodes = tuple(replace(node, processes=tuple(map(altered, node.processes))) for node in snapshot.nodes)
    return stacktree.analyze(replace(snapshot, nodes=nodes)).verdict


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize(
    "slip",
    [spinning("train.py:run:40"), spinning("train.py:main:22"), thread(ITEM, "folio_wait_bit_common", state="D")],
    ids=["leaf lost", "root lost", "page fault"],
)
def test_one_bad_look_at_a_waiting_rank_changes_nothing(slip, number):
    verdict = with_one_sample([stuck()] + [in_item()] * 511, 300, number, View((slip,)))
    assert (verdict.status, str(verdict.suspects), verdict.confidence) == ("hung", "0", "high")


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("first", [stuck, in_item])
def test_one_rank_caught_in_a_signal_handler_is_neither_progress_nor_surely_guilty(first, number):
    handler = View((spinning(f"{ITEM} train.py:on_signal:5"),))
    verdict = with_one_sample([first()] + [in_item()] * 511, 300, number, handler)
    assert verdict.status != "progressing"
    assert 300 not in verdict.suspects or verdict.confidence == "low"
    assert (0 in verdict.suspects) == (first is stuck)


@pytest.mark.parametrize(
    "helper",
    [
        "train.py:prefetch:30",
        "train.py:prefetch:31",
        "torch/utils/data/_utils/pin_memory.py:do_one_step:40 torch/utils/data/_utils/pin_memory.py:pin_memory:64",
    ],
)
def test_a_rank_whose_own_thread_waits_for_the_device_is_not_the_cause(helper):
    behind_thread = View((thread(QUEUE), spinning(helper, main=False)))
    assert str(gpu_verdict([behind_thread, stuck(), in_item(), in_item()]).suspects) == "1"
    assert gpu_verdict([behind_thread, in_item(), in_item()]).confidence != "high"


def test_a_thread_that_spins_is_past_the_blocking_call_of_its_statement():
    verdict = gpu_verdict([View((spinning("train.py:main:23"),))] + [in_item()] * 7)
    assert (verdict.status, verdict.confidence) == ("unknown", "low")


def test_backward_on_a_gpu_may_only_be_long():
    backward = View((thread(BACKWARD),))
    verdict = gpu_verdict([backward] + [waiting()] * 7)
    assert (verdict.status, verdict.confidence) == ("unknown", "low")


def test_a_rank_that_ran_ahead_into_shutdown_is_not_surely_the_cause():
    leaving = View((spinning("train.py:main:50 torch/distributed/distributed_c10d.py:destroy_process_group:2100"),))
    assert gpu_verdict([leaving] + [View((thread(ALL_REDUCE),))] * 7).confidence == "medium"


@pytest.mark.parametrize(
    ("wchan", "confidence"), [("sk_wait_data", "medium"), ("hrtimer_nanosleep", "medium"), ("nfs_wait", "high")]
)
def test_a_majority_that_sleeps_or_listens_may_wait_for_the_one_in_the_collective(wchan, confidence):
    verdict = verdict_on([waiting()] + [View((thread(READING, wchan),))] * 7)
    assert (str(verdict.suspects), verdict.confidence) == ("1-7", confidence)


def test_a_program_run_from_site_packages_is_shown_at_its_own_lines():
    stack = "tuner/cli.py:main:9 tuner/loop.py:step:31 torch/distributed/distributed_c10d.py:all_reduce:2900"
    for launcher in ("", "train.py:<module>:8 "):
        report = stacktree.analyze(job([View((thread(launcher + stack),))] * 2, sources={8: "sys.exit(main())"}))
        assert report.classes[0].site.path == "tuner/loop.py"
