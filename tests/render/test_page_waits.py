"""The page's wait graph and its view of the collectives, in Chromium and in Firefox."""

import sys

import pytest

from stacktree import analyze, load
from tests.render import images, reports

pytestmark = pytest.mark.live


def test_a_chain_of_twelve_waits_starts_with_its_root(visit):
    page = visit(reports.chain(12))
    assert page.texts(".node.root") == ["rank 12 data loading"]
    assert (page.count(".node"), page.count(".arrow")) == (13, 12)
    page.scroll_to("#waits")
    assert page.in_view(".node.root")
    assert page.style(".node.root", "backgroundColor") != page.style(".node:not(.root)", "backgroundColor")
    page.click(".node", "rank 10")
    assert "Waits for rank 10 → rank 11 in recv Holds up rank 9 → rank 10" in page.text("#details")


def test_a_cycle_stands_out_and_a_long_one_still_closes(visit):
    page = visit(reports.deadlock(3))
    assert sorted(page.texts(".node.root")) == ["rank 0 recv", "rank 1 recv", "rank 2 recv"]
    page = visit(reports.deadlock(60))
    assert page.count(".arrow") == page.count(".node")
    assert page.count(".arrow.rest") == 2


def test_hundreds_of_waits_are_drawn_from_the_root_and_all_are_listed(visit):
    page = visit(reports.fan_in(300))
    drawn = page.count(".arrow:not(.rest)")
    assert {"rank 0 data loading", "rank 1 recv", "rank 8 recv"} <= set(page.texts(".node"))
    assert page.text(".node.rest").startswith(f"{299 - drawn} more waits")
    assert page.box(".graph")["width"] <= page.box("#wait-graph")["width"]
    page.click("#wait-list summary", "299 waits")
    page.expect("#wait-list", "→ rank 0 in recv")


def test_without_graphviz_the_waits_are_listed(visit, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert visit(reports.chain(12)).texts("#wait-list .wait")[0] == "rank 11 → rank 12 in recv"


def test_who_has_entered_each_collective(visit):
    page = visit(reports.two_groups())
    first, second, *_ = page.texts(".call")
    for fact in (
        "all_reduce #91022 group 12 (tp) waiting for 7 min",
        "model.py:88",
        "7 of 8 entered",
        "Missing: rank 137",
    ):
        assert fact in first
    assert "63 of 64 entered: ranks 0,8,16,24,… (63) Missing: rank 136" in second
    page.click(".call .link", "rank 136")
    assert page.text("#selected") == "rank 136 on gpu018"


def test_a_recorded_gloo_job_with_two_kinds_of_groups(visit):
    page = visit(analyze(load(images.recording("page"))), "#colour=group")
    assert page.texts(".node.root") == ["rank 3 sleep"]
    assert sorted(page.texts(".tally")) == [
        "1 of 2 entered: rank 0 Missing: rank 2",
        "1 of 2 entered: rank 1 Missing: rank 3",
        "1 of 2 entered: rank 2 Missing: rank 3",
    ]
    for fact in ("all_reduce #4 group 2 waiting for", "train.py:23 dist.all_reduce(x, group=tp)"):
        assert fact in page.text("#calls")
    assert sorted(page.texts("#legend .chip")) == ["suspect", *(f"waits in group {group}" for group in (2, 3, 4))]
    page.choose("#colour", "step")
    assert page.texts("#legend .chip") == ["step=3"]
