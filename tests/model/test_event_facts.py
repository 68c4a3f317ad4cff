"""The facts of a log line: from a rule's texts to fields, and from older snapshot files."""

import gzip
import json
import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest

import stacktree
from stacktree import readers
from stacktree.model import snapshot_file
from stacktree.model.errors import StacktreeError
from stacktree.model.event_facts import EventFacts, parse_facts
from stacktree.model.line_rules import LineRule
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Event, EventKind
from stacktree.model.secrets import without_secrets
from stacktree.model.snapshot import Snapshot
from stacktree.readers.logs.messages import _built_in

HERE = Path(__file__).parent
FIELDS = msgspec.structs.fields(EventFacts)


def with_events(version, events):
    tables = {"frames": [], "stacks": [], "views": []}
    file = {"format": snapshot_file.FORMAT, "format_version": version, "snapshot": {"events": events}, "tables": tables}
    return snapshot_file.decode(json.dumps(file).encode(), "x")


def saved_again(snapshot):
    return snapshot_file.decode(snapshot_file.encode(snapshot), "x")


def test_each_fact_gets_its_type():
    texts = {"number": "-1", "pid": "7", "timed_out": "Timed out", "absent": "1, 3", "cause": "code", "peer": "n1"}
    expected = EventFacts(number=-1, pid=7, timed_out=True, absent=RankSet([1, 3]), cause="code", peer="n1")
    assert parse_facts(texts) == expected


@pytest.mark.parametrize(
    "pair",
    [
        ("colour", "red"),
        ("unparsed", "x"),
        ("number", "seven"),
        ("pid", "-1"),
        ("timeout_ms", "9" * 400),
        ("cause", "weather"),
        ("absent", "3-1"),
        ("tasks", "0-9999999"),
    ],
)
def test_a_fact_that_fits_no_field_is_kept_as_text(pair):
    snapshot = with_events(2, [{"kind": "watchdog", "text": "x", "facts": [pair]}])
    assert snapshot.events[0].facts == EventFacts(unparsed=(pair,))
    assert saved_again(snapshot) == snapshot


def test_the_built_in_rules_give_only_facts_that_have_a_field():
    names = set()
    for rule in _built_in():
        assert not parse_facts(rule.facts).unparsed
        for pattern in rule.patterns():
            names.update(re.compile(pattern).groupindex)
    assert names <= {field.name for field in FIELDS}


@pytest.mark.parametrize("kind", get_args(EventKind))
@pytest.mark.parametrize("value", ["nonsense", "0", "-1", "18446744073709551615"])
def test_a_rule_with_odd_facts_does_no_harm(tmp_path, kind, value):
    (tmp_path / "job.log").write_text("[rank0]: ourlib failed\n[rank1]: ourlib failed\n")
    facts = {field.name: value for field in FIELDS} | {"colour": value}
    snapshot = readers.read([tmp_path], rules=[LineRule(kind, "ourlib failed", facts=facts)])
    assert stacktree.analyze(snapshot).verdict.summary
    assert saved_again(snapshot) == snapshot


def test_secrets_are_masked_in_every_text():
    texts = {field.name: "token=hunter2" for field in FIELDS} | {"colour": "token=hunter2"}
    snapshot = Snapshot(events=(Event("exception", "token=hunter2", parse_facts(texts)),))
    assert b"hunter2" not in snapshot_file.encode(without_secrets(snapshot))


@pytest.mark.parametrize(
    ("name", "version", "summary"),
    [
        ("format-1-events.json.gz", 1, "Rank 2 ran out of host memory: it asked for 4,194,304.00 GiB."),
        ("format-2-events.json.gz", 2, "Task 2 on node3 still ran after the others had timed out and exited."),
    ],
)
def test_the_events_of_an_older_file_open_whole(name, version, summary):
    saved = json.loads(gzip.decompress((HERE / name).read_bytes()))
    assert saved["format_version"] == version
    snapshot = snapshot_file.load(HERE / name)
    events = json.loads(snapshot_file.encode(snapshot))["snapshot"]["events"]
    for event in events:
        event["facts"] = {name: str(value) for name, value in event["facts"].items()}
    assert events == [old | {"facts": dict(old["facts"])} for old in saved["snapshot"]["events"]]
    assert stacktree.analyze(snapshot).verdict.summary == summary


def test_formats_2_and_3_of_one_log_open_alike():
    assert snapshot_file.load(HERE / "format-2-events.json.gz") == snapshot_file.load(HERE / "format-3.json.gz")


def test_a_monitored_barrier_of_format_1_names_the_absent():
    old = {"kind": "watchdog", "text": "x", "facts": [["absent", "1, 2"], ["timeout_ms", "5"]]}
    [event] = with_events(1, [old]).events
    assert event.kind == "absent"
    assert event.facts == EventFacts(absent=RankSet([1, 2]), timeout_ms=5, call="monitored_barrier", timed_out=True)


@pytest.mark.parametrize("events", [3, [3], [{"kind": "exit"}], [{"kind": "exit", "text": "", "facts": [["code"]]}]])
def test_damaged_events_of_format_2_get_a_clear_error(events):
    with pytest.raises(StacktreeError, match="damaged snapshot"):
        with_events(2, events)
