"""The page's map of ranks, in Chromium and in Firefox."""

import pytest
from msgspec.structs import replace

from stacktree import render
from stacktree.model.ranks import RankSet
from stacktree.model.report import Placement
from tests.render import reports

pytestmark = pytest.mark.live
ORANGE, BLUE, GREEN = "#d55e00", "#0072b2", "#009e73"


def on_pods(report):
    name = "llama3-70b-pretrain-7f9c6d-worker-{}.training.svc.cluster.local"
    pods = (replace(host, host=name.format(number)) for number, host in enumerate(report.placements))
    return replace(report, placements=tuple(pods))


@pytest.mark.parametrize("size", [(1280, 800), (390, 800)], ids=["laptop", "phone"])
def test_a_click_on_a_cell_shows_its_details_in_view(visit, size):
    page = visit(reports.straggler(), size=size)
    page.scroll_to("#ranks")
    x, y = page.pixels(BLUE)[0]
    page.hover("#map-canvas", at=(x + 2, y + 2))
    page.expect("#tooltip", "rank 0 on gpu001 all_reduce train.py:43")
    page.click("#map-canvas", at=(x + 2, y + 2))
    assert page.text("#selected") == "rank 0 on gpu001"
    assert page.in_view("#selected")
    assert page.in_view("#details .excerpt", "dist.all_reduce(grad)")
    page.scroll_to("#tree")
    assert page.in_view("#details .excerpt"), "they stay beside the tree too"


def test_a_click_selects_what_is_outlined(visit):
    page = visit(reports.one_stuck(16_384, 9001), "#ranks=0")
    frame, canvas = page.box(".map-frame"), page.box("#map-canvas")
    page.click("#map-canvas", at=(frame["left"] - canvas["left"] + 2, frame["top"] - canvas["top"] + 2))
    assert page.text("#selected") == "rank 9001 on gpu1126"


def test_hosts_are_named_at_scale_and_the_zoom_goes_to_the_suspect(visit):
    page = visit(reports.one_stuck(16_384, 9001))
    assert len(page.texts(".tick")) > 5
    assert page.texts(".map-tag") == ["gpu1126"]
    while not page.texts(".map-label.suspect"):
        page.click("#zoom-in:enabled")
    assert page.texts(".map-label.suspect") == ["gpu1126"]
    x, y = page.pixels(ORANGE)[0]
    page.click("#map-canvas", at=(x + 20, y + 3))
    assert page.text("#selected") == "rank 9002 on gpu1126"
    page.click("#zoom-fit")
    assert page.texts(".map-tag") == ["gpu1126"]


def test_the_names_of_pods_are_legible(visit):
    page = visit(on_pods(reports.one_stuck(64, 20)))
    assert page.texts(".map-label") == [f"…worker-{number}…" for number in range(8)]
    x, y = page.pixels(ORANGE)[0]
    page.hover("#map-canvas", at=(x + 2, y + 4))
    page.expect("#tooltip", "rank 20 on llama3-70b-pretrain-7f9c6d-worker-2.training.svc.cluster.local")


@pytest.mark.parametrize(
    "hosts",
    [{"": range(16)}, {"a": range(8), "b": range(8, 16)}, {"a": range(0, 16, 2), "b": range(1, 16, 2)}],
    ids=["no hosts", "blocks", "in turn"],
)
def test_absent_ranks_leave_empty_cells(visit, hosts):
    absent = RankSet.parse("5-6,11")
    seventh = [rank for ranks in hosts.values() for rank in ranks][7::8]  # the last of each row
    stuck = reports.rank_class(",".join(map(str, seventh)), "data loading", reports.LOADING, suspect=True)
    others = RankSet.below(16) - absent - stuck.members.ranks
    placements = (Placement(name, tuple(RankSet(ranks) - absent), True) for name, ranks in hosts.items())
    report = reports.report_of([stuck, reports.rank_class(str(others), "all_reduce", reports.ALL_REDUCE)])
    page = visit(replace(report, placements=tuple(placements)))
    stripe = {x for x, _ in page.pixels(ORANGE)}
    assert 0 < max(stripe) - min(stripe) < 28, "the last rank of each row is in one column"
    assert page.texts("#legend .chip") == ["no stack"]


def test_colour_by_step_by_group_and_by_one_call(visit):
    page = visit(reports.two_groups())
    page.choose("#colour", "step")
    assert page.texts("#legend .chip") == ["step=18205", "step=18204"]
    x, y = page.pixels(GREEN)[0]
    page.hover("#map-canvas", at=(x + 1, y + 1))
    page.expect("#tooltip", "rank 136 on gpu018 all_reduce train.py:43 step=18204")
    page.choose("#colour", "group")
    assert page.texts("#legend .chip")[:2] == ["waits in tp", "waits in dp"]
    page.click(".on-map")
    assert page.texts("#legend .chip") == ["has entered", "has not entered (suspect)", "not in the group"]
    assert len({y for _, y in page.pixels(BLUE)}) <= 3, "one row"
    page.choose("#colour", "call1")
    assert page.texts("#legend .chip") == ["has entered", "has not entered", "not in the group"]
    assert page.pixels(ORANGE) == [], "rank 136 is missing only because it waits for the suspect"


def test_a_hundred_thousand_ranks(visit):
    report = reports.strided(100_000)
    page = visit(report)
    assert len(render(report, "html")) < 200_000
    stripes = {x for x, _ in page.pixels(ORANGE)}
    rest = {x for x, _ in page.pixels(BLUE)}
    assert not stripes & rest, "a stride is a stripe down every column of hosts"
    assert len(rest) == 7 * len(stripes) > 0
    page.search("50003", "Only rank 50003.")
    assert page.texts(".map-tag") == ["gpu6251"]
    page.search("gpu12500", "Only ranks 99992-99999.")
    assert page.count("main *") < 3000
