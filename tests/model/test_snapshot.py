"""Merging, and the snapshot file."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stacktree
from stacktree.model import snapshot_file
from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Job, Node, Process, Snapshot, merge
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.model.target import Target
from stacktree.render import FORMATS
from stacktree.util.files import atomic_write
from tests.readers.samples import RECORDED

seeded = settings(derandomize=True, deadline=None, max_examples=60)
VERSION_1 = Path(__file__).with_name("format-1.json.gz")


def tuples(items, most=3):
    return st.lists(items, max_size=most).map(tuple)


text = st.text(max_size=5)
small = st.integers(0, 4)
frames = st.builds(Frame, text, text, small, st.sampled_from(["python", "native", "device"]))
threads = st.builds(Thread, tuples(frames), text, st.booleans(), st.sampled_from(["", "R", "S", "D"]))
views = st.builds(View, tuples(threads, 2), st.sampled_from(["alive", "stopped", "zombie"]), text)
samples = st.builds(Sample, views, tuples(small | st.booleans() | text), tuples(small), small)
children = st.builds(Process, pid=small, samples=tuples(samples, 1))
processes = st.builds(Process, st.none() | small, small, tuples(samples, 2), text, children=tuples(children, 1))
nodes = st.builds(
    Node,
    st.sampled_from(["", "a", "b"]),
    tuples(processes),
    st.sampled_from(["silent", "failed", "partial", "answered"]),
    text,
    tuples(st.floats(0, 1e6)),
    st.builds(RankSet, st.sets(small)),
)
jobs = st.builds(Job, st.sampled_from(["files", "slurm"]), text, world_size=st.none() | st.integers(1, 8))
sources = st.dictionaries(text, st.dictionaries(small, text, max_size=2), max_size=2)
snapshots = st.builds(Snapshot, jobs, tuples(nodes, 2), sources, tuples(text, 2))


@seeded
@given(snapshots, snapshots, snapshots)
def test_merging_is_commutative_associative_and_idempotent(a, b, c):
    assert merge([a, b]) == merge([b, a])
    assert merge([merge([a, b]), c]) == merge([a, merge([b, c])]) == merge([a, b, c, a])


@seeded
@given(snapshots)
def test_a_snapshot_survives_its_file(snapshot):
    assert snapshot_file.decode(snapshot_file.encode(snapshot), "x") == snapshot


@settings(seeded, max_examples=150)
@given(snapshots)
def test_any_snapshot_gets_a_report(snapshot):
    report = stacktree.analyze(merge([snapshot]))
    assert report.verdict.summary
    assert all(stacktree.render(report, format) is not None for format in FORMATS if format != "png")


def holds(new, old):
    """All of `old` is in `new`, which may have gained keys, or fields at the end of an array."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(holds, new, old))
    return new == old


def test_format_1_opens_whole():
    snapshot = snapshot_file.load(VERSION_1)
    saved, again = json.loads(gzip.decompress(VERSION_1.read_bytes())), json.loads(snapshot_file.encode(snapshot))
    assert snapshot.job.again == saved["snapshot"]["job"].pop("again")
    assert holds(again, saved | {"format_version": snapshot_file.FORMAT_VERSION})
    assert str(stacktree.analyze(snapshot).verdict.suspects) == "5"


@pytest.mark.parametrize(
    ("old", "target", "job_id"),
    [
        ({"name": "job 7_3.0", "slurm_id": "9", "again": "--job 7_3.0 --via ssh"}, Target("7_3.0", via="ssh"), "7_3"),
        ({"name": "pid 5 and 1 more", "again": "--pid 5 --pid 6"}, Target(pids=(5, 6)), ""),
        (
            {"again": "--hosts 'n[1-2]' --exec 'a {host}' --match -x"},
            Target(hosts="n[1-2]", exec="a {host}", match="-x"),
            "",
        ),
        ({"again": "--job '7"}, None, ""),
        ({}, None, ""),
    ],
)
def test_the_job_of_format_1_is_converted(old, target, job_id):
    job = snapshot_file.decode(edited(snapshot={"job": old}), "x").job
    assert (job.target, job.id) == (target, job_id)


def test_the_ledger_of_format_1_is_converted():
    old = snapshot_file.load(VERSION_1.with_name("format-1-ledger.json.gz"))
    assert old.ledger == stacktree.load(RECORDED / "flight" / "chain").ledger
    assert str(stacktree.analyze(old).verdict.suspects) == "2"


@pytest.mark.parametrize(("version", "suspects"), [(2, "3"), (3, "2")])
def test_a_later_format_opens_whole(version, suspects):
    file = VERSION_1.with_name(f"format-{version}.json.gz")
    snapshot = snapshot_file.load(file)
    saved, again = json.loads(gzip.decompress(file.read_bytes())), json.loads(snapshot_file.encode(snapshot))
    assert saved["format_version"] == version
    assert holds(again, saved | {"format_version": snapshot_file.FORMAT_VERSION})
    assert str(stacktree.analyze(snapshot).verdict.suspects) == suspects


def edited(**changes):
    return json.dumps(json.loads(gzip.decompress(VERSION_1.read_bytes())) | changes).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: VERSION_1.read_bytes()[:-40], "cut short or damaged"),
        (lambda: gzip.decompress(VERSION_1.read_bytes())[:500], "cut short or damaged"),
        (lambda: b"", "not a stacktree snapshot"),
        (lambda: b'{"nodes": []}', "not a stacktree snapshot"),
        (lambda: b"[" * 100_000, "not a stacktree snapshot"),
        (lambda: edited(format_version=99), "Upgrade stacktree"),
        (lambda: edited(tables={"frames": [], "stacks": [], "views": []}), "damaged snapshot"),
        (lambda: edited(snapshot={"nodes": [{"host": "a", "started": "3-1"}]}), "damaged snapshot"),
    ],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, content, words):
    path = tmp_path / "snapshot.json.gz"
    path.write_bytes(content())
    with pytest.raises(StacktreeError, match=words):
        snapshot_file.load(path)


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]
