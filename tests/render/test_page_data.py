"""What the analysis tells the page about locals, samples and single ranks, from the snapshot to the browser."""

import pytest
from msgspec.structs import replace

from stacktree import analyze, load, render
from stacktree.model.stacks import Sample, View
from tests.analysis import build

pytestmark = pytest.mark.live
ORANGE = "#d55e00"


def job_with(size, name, samples_of):
    """Return a job's report. `samples_of(rank)` is a stack and the value of one local for each sample."""
    views = {
        stack: View((build.thread(stack, wchan, variables=((0, name),)),))
        for stack, wchan in ((build.ALL_REDUCE, "futex_wait"), (build.READING, "rpc_wait_bit_killable"))
    }

    def with_samples(process):
        samples = tuple(Sample(views[stack], (value,)) for stack, value in samples_of(process.rank))
        return replace(process, samples=samples)

    snapshot = build.job([build.waiting()] * size)
    nodes = tuple(replace(node, processes=tuple(map(with_samples, node.processes))) for node in snapshot.nodes)
    return analyze(replace(snapshot, nodes=nodes))


def test_one_rank_of_4096_has_another_value(visit):
    report = job_with(4096, "seq_len", lambda rank: [(build.ALL_REDUCE, 1977 if rank == 2925 else 2048)] * 3)
    difference = "seq_len=1977 on rank 2925, but seq_len=2048 on 4,095 others"
    assert difference in render(report, "text").decode()
    page = visit(report, "#class=0")
    assert difference in page.text("#details")
    assert "seq_len" not in page.text("#details .excerpt")
    assert page.texts(".local-value") == ["2048 ranks 0-2924,2926-4095 (4,095)", "1977 rank 2925"]


def test_the_stuck_ranks_value_comes_first_and_all_can_be_opened(visit):
    def samples(rank):
        return [(build.READING if rank == 13 else build.ALL_REDUCE, f"part-{rank}")] * 3

    page = visit(job_with(16, "shard", samples))
    assert page.texts(".local-value")[0] == "part-13 rank 13"
    page.click(".local .more", "12 more values")
    assert len(page.texts(".local-value")) == 16
    page.click(".class", "all_reduce")
    assert page.texts(".local-value")[0] == "part-13 rank 13"


def test_a_sample_has_its_own_locals_classes_and_map(visit):
    def samples(rank):
        first = (build.READING, 40) if rank == 2 else (build.ALL_REDUCE, 41)
        return [first, (build.ALL_REDUCE, 42), (build.ALL_REDUCE, 43)]

    page = visit(job_with(4, "step", samples), "#ranks=2")
    assert page.texts(".class .ranks:not(.site)") == ["ranks 0-3"]
    assert "step=43" in page.text("#details .excerpt")
    assert page.pixels("#009e73") == []

    page.choose("#sample", "1")
    assert page.texts(".class .ranks:not(.site)") == ["ranks 0-1,3", "rank 2"]
    assert "train.py:7 step=40" in page.text("#details .excerpt")
    assert page.texts(".local-value") == ["40 rank 2", "41 ranks 0-1,3"]
    assert page.pixels("#009e73") != []
    assert "earlier" not in page.text("#tree")

    page.choose("#sample", "2")
    assert "step=42" in page.text("#details .excerpt")
    page.choose("#colour", "step")
    assert page.texts("#legend .chip") == ["step=43", "These colours show the last sample."]


def test_any_rank_has_its_own_host_pid_and_command(visit):
    report = analyze(build.job(build.with_stuck({137}, 4096)))
    page = visit(report)
    page.search("2403", "Only rank 2403.")
    assert page.text("#selected") == "rank 2403 on gpu301, pid 3403"
    of_the_suspect = report.classes[0].command
    assert page.texts("#details .command code") == [of_the_suspect.replace("gpu18", "gpu301").replace("1137", "3403")]
    page.search("pid 3403", "Only rank 2403.")
    page.search("5000", "Only rank 4000.")


def test_the_headlines_own_hosts_can_be_searched_for(visit):
    report = analyze(build.job(build.with_stuck({3, 11, 35}, 64)))
    assert report.verdict.hosts == "gpu[01-02,05]"
    visit(report).search(report.verdict.hosts, "Only ranks 0-15,32-39 (24).")


def test_a_log_that_lacks_some_ranks(visit, tmp_path):
    lines = []
    for rank in set(range(16)) - {5, 6, 11}:
        innermost = '"/job/train.py", line 7 in load'
        if rank % 8 != 7:
            innermost = f'"{build.SITE}torch/distributed/distributed_c10d.py", line 2900 in all_reduce'
        stack = ["Thread 0x00007f0000000001 (most recent call first):", f"  File {innermost}"]
        lines += [f"[rank{rank}]: {line}" for line in (*stack, '  File "/job/train.py", line 20 in main')]
    (tmp_path / "job.log").write_text("\n".join(lines) + "\n")
    page = visit(analyze(load(tmp_path / "job.log")))
    assert "no stack for ranks 5-6,11" in page.text("header").lower()
    assert "the only ranks" not in page.text("header")
    stripe = {x for x, _ in page.pixels(ORANGE)}
    assert 0 < max(stripe) - min(stripe) < 28, "ranks 7 and 15 are in one column"
    page.search("5-6", "Only ranks 5-6.")
    assert "There is no stack for ranks 5-6." in page.text("#details")
