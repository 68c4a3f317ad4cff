"""report.html in Chromium and in Firefox: the verdict, the tree, the details and the links."""

import pytest
from msgspec.structs import replace

from stacktree import analyze, load
from stacktree.model.ranks import RankSet
from stacktree.model.report import Local
from stacktree.model.tree import TreeOptions
from tests.render import reports
from tests.support import ROOT, wait_for

pytestmark = pytest.mark.live
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)  # Firefox cannot be told to do it
PHONE = (390, 800)


def recorded_job():
    return analyze(load(ROOT / "tests/corpus/hangs/dataloader_worker/snapshot.json.gz"))


def with_verdict(report, **fields):
    return replace(report, verdict=replace(report.verdict, **fields))


def tab_to(page, selector):
    for _ in range(30):
        page.press("Tab")
        if page.evaluate(f"document.activeElement.matches('{selector}')"):
            return
    pytest.fail(f"Tab does not reach {selector}.")


def test_the_verdict_and_the_suspects_details(visit):
    page = visit(with_verdict(reports.straggler(), evidence=("`step` in main differs.",)))
    assert page.text("h1") == "Look at rank 137 on gpu018 (pid 15102)."
    assert "step in main differs." in page.text("header")
    assert page.texts("header p > code") == ["step"]
    page.click("#details summary", "pid 15146 (python train.py): reading a pipe")
    for fact in ("batch = next(batches)", "index=13", "3 rank 137", "thread QueueFeederThread", "_worker_loop"):
        page.expect("#details", fact)


def test_the_summary_is_not_repeated_as_evidence(visit):
    page = visit(with_verdict(reports.straggler(), summary="Calls differ.", evidence=("Calls differ.", "Steps too.")))
    assert page.text("header").count("Calls differ.") == 1
    assert "Steps too." in page.text("header")


def test_a_large_number_is_not_rounded(visit):
    seeds = Local("main", "seed", (0, 137), (), (2**63 + 1, 2**63 + 2))
    tokens = Local("main", "tokens", (0, 137), (), (-5, 2**40))
    page = visit(replace(reports.straggler(), locals=(seeds, tokens)))
    assert page.texts(".local-value code") == [str(2**63 + 2), str(2**63 + 1), str(2**40), "-5"]


def test_low_confidence_is_as_loud_as_the_accusation(visit):
    page = visit(with_verdict(reports.straggler(), confidence="low"))
    assert page.text(".confidence") == "Confidence: low"
    assert int(page.style(".confidence", "fontWeight")) > int(page.style("h1", "fontWeight"))
    assert "This is not certain." in page.text("header")


def test_only_the_last_command_says_that_it_was_copied(visit):
    page = visit(reports.straggler())
    page.click("header .copy")
    page.expect("header .copy", "Copied")
    page.click("#details .copy")
    wait_for(lambda: page.texts(".copy") == ["Copy", "Copied"])
    wait_for(lambda: page.texts(".copy") == ["Copy", "Copy"])


@only_chromium
def test_a_command_reaches_the_clipboard(visit):
    page = visit(reports.straggler())
    page.click("#details .copy")
    page.expect("#details .copy", "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == reports.COMMAND


def test_the_tree_collapses_expands_and_follows_the_selection(visit):
    page = visit(reports.straggler())
    page.click("#tree .fold", "3 library frames in torch")
    page.expect("#tree", "_next_data")
    page.click("#collapse")
    assert page.texts("#tree .name") == ["<module>"]
    page.click("#expand")
    assert {"sync_gradients", "_next_data"} <= set(page.texts("#tree .name"))
    assert page.count("#tree .fold") == 0
    page.click("#onlySelection")
    assert "sync_gradients" not in page.text("#tree")
    page.click(".class", "all_reduce")
    assert "sync_gradients" in page.text("#tree")
    assert "next(batches)" not in page.text("#tree")


def test_the_tree_by_function_and_without_libraries(visit):
    page = visit(reports.straggler())
    assert page.texts("#tree .name").count("main") == 2
    page.choose("#by", "function")
    assert page.texts("#tree .name").count("main") == 1
    page.choose("#libraries", "hidden")
    assert page.texts("#tree .name") == ["<module>", "main", "sync_gradients"]

    server = reports.report_of([reports.rank_class("0-3", "data loading", reports.LOADING[2:])])
    assert visit(server, "#libraries=hidden").texts("#tree .name") == ["[only library frames, which are hidden]"]


def test_samples_threads_and_full_stacks(visit):
    page = visit(reports.moving())
    assert "selectors.py:415 in an earlier sample" in page.text("#tree")
    page.choose("#sample", "3")
    assert page.texts("#tree .name") == ["<module>", "main", "sync_gradients", "wrapper"]
    page.click("#fullStacks")
    page.click("#allThreads")
    assert page.texts("#tree .name")[-3:] == ["all_reduce", "[heartbeat]", "wait"]


def test_focus_and_hide_apply_until_they_are_switched_off(visit):
    options = TreeOptions(focus=r"(?P<python_only>_next_data)", hide=r"train\.py:80\Z")
    page = visit(replace(reports.straggler(), options=options))
    assert page.texts("#tree .match .name") == ["_next_data"]
    assert not {"<module>", "sync_gradients"} & set(page.texts("#tree .name"))
    page.click("#focus")
    page.click("#hide")
    assert {"<module>", "sync_gradients"} <= set(page.texts("#tree .name"))


def test_search_by_rank_host_and_text(visit):
    page = visit(reports.straggler())
    page.search("130-140", "Only ranks 130-140 (11).")
    page.search("gpu002", "Only ranks 8-15.")
    page.search("gpu[001-002,018]", "Only ranks 0-15,136-143 (24).")
    page.search("gpu001,gpu003", "Only ranks 0-7,16-23 (16).")
    page.search("_NEXT_data", "Only rank 137.")
    assert "_next_data" in page.text("#tree .match")
    page.search("nope", "Nothing matches.")
    assert page.text("#selected") == "Nothing matches"
    assert "data loading" not in page.text("#panel, #classes")


def test_search_finds_a_stuck_worker(visit):
    page = visit(reports.straggler())
    for text in ("Images.decode", "data.py:36", "15146"):
        page.search(text, "Only rank 137.")
        assert "_worker_loop" in page.text("#details"), "the worker's stack is open"


def test_a_link_holds_the_selection_and_the_controls(visit):
    report = reports.two_groups()
    page = visit(report)
    page.click(".member", "139")
    page.choose("#colour", "step")
    page.choose("#by", "function")
    link = page.evaluate("location.hash")
    assert link == "#ranks=139&colour=step&by=function"

    page = visit(report, link)
    assert page.text("#selected") == "rank 139 on gpu018"
    assert "step=18204" in page.text("#legend")
    assert page.texts("#tree .name").count("main") == 1
    page.evaluate("location.hash = '#class=1'")
    page.expect("#selected", "ranks 0-136,138-511 (511) on 64 hosts")
    page.evaluate("location.hash = '#ranks=9999&colour=call99&sample=x&class='")
    page.expect("#selected", "rank 137")


def test_the_keyboard_alone_is_enough(visit):
    page = visit(reports.straggler())
    tab_to(page, "#map")
    page.expect("#tooltip", "rank 137 ")
    page.press("ArrowDown")
    page.expect("#tooltip", "rank 145 on gpu019 all_reduce")
    page.press("Enter")
    page.expect("#selected", "rank 145")
    page.press(*"/137")
    page.expect("#matches", "Only rank 137.")
    tab_to(page, "#tree summary")
    page.press("Enter")
    wait_for(lambda: not page.texts("#tree .name"))


def test_the_switch_makes_it_dark(visit):
    page = visit(reports.straggler())
    page.click("#theme")
    assert page.style("body", "backgroundColor") == "rgb(17, 20, 24)"


@only_chromium
def test_dark_follows_the_system_until_switched(visit):
    page = visit(reports.straggler(), dark=True)
    assert page.style("body", "backgroundColor") == "rgb(17, 20, 24)"
    page.click("#theme")
    assert page.style("body", "backgroundColor") == "rgb(242, 244, 246)"


def test_hostile_text_stays_text(visit):
    page = visit(reports.hostile(), "#search=</script>&colour=step&ranks=0")
    for part in ("h1", "#tree .name", "#details .command", "#details .local", "#classes", "#calls", "#legend"):
        assert '</script><img src=x onerror="window.hacked=1">' in page.text(part)
    assert "</script><img" in page.text("#wait-graph")
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert "\u202e" not in page.text("main")


def test_a_host_name_cannot_add_to_a_command(visit):
    report = reports.hostile()
    assert visit(report, "#ranks=2").texts("#details .command") == []
    plain_host = replace(report.placements[0], host="gpu1")
    page = visit(replace(report, placements=(plain_host,)), "#ranks=2")
    assert page.texts("#details .command code") == ["ssh gpu1 py-spy dump --pid 3"]


def test_dead_ranks_silent_hosts_and_no_ranks_at_all(visit):
    page = visit(reports.absent())
    assert "gpu002: no answer in 15 s" in page.text("header")
    page.search("21", "Only rank 21.")
    assert "dead (suspect)" in page.text("#tree")
    assert "No rank could be read." in visit(reports.empty()).text("h1")


def test_ten_thousand_classes_are_built_as_they_are_asked_for(visit):
    page = visit(reports.all_different(10_000))
    assert page.count("main *") < 3000
    page.search("task7777", "Only rank 7777.")
    assert "train.py:7778" in page.text("#details")


def test_a_recorded_job_on_a_phone(visit):
    page = visit(replace(recorded_job(), options=TreeOptions(ranks=RankSet([1]))), size=PHONE)
    assert "attached to pid 3," in page.text(".scope")
    assert page.text("#matches") == "Only rank 1."
    page.click("#sheet")
    assert "os.read(source, 1)" in page.text("#details")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "All threads" not in page.text("#tree-controls")


@only_chromium
def test_a_viewer_that_runs_no_script_gets_the_text_report(visit):
    page = visit(reports.straggler(), scripts=False)
    assert "Look at rank 137" in page.text("#fallback")
