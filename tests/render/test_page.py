"""report.html, in a real Chromium."""

import re

import msgspec
import pytest

from stacktree import analyze, load, render
from stacktree.model.ranks import RankSet
from tests.render import reports
from tests.support import ROOT, require

pytestmark = pytest.mark.live
ORANGE, BLUE = [0xD5, 0x5E, 0x00], [0x00, 0x72, 0xB2]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
# The topmost pixel of this colour in each column of the map.
TOPS = """(colour) => {
  const canvas = document.getElementById("map");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = new Map();
  for (let at = 0; at < data.length; at += 4) {
    const x = (at / 4) % canvas.width;
    if (!found.has(x) && data[at + 3] === 255 && colour.every((byte, part) => data[at + part] === byte)) {
      found.set(x, Math.floor(at / 4 / canvas.width));
    }
  }
  return [...found];
}"""


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect(locator)


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    require("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report from a file. The test fails if the page then errs, or asks for anything else."""
    file, trouble, pages = tmp_path / "report.html", [], []

    def open_page(report, **settings):
        file.write_bytes(render(report, "html"))
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | settings)
        pages.append(page)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.goto(file.as_uri())
        if settings.get("java_script_enabled", True):
            page.wait_for_selector("#tree > *")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


def search(page, text, outcome):
    page.fill("#search", text)
    expect(page.locator("#matches")).to_have_text(outcome)


def tab_to(page, selector):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}.")


def test_the_verdict_and_the_suspects_class(visit):
    page = visit(reports.straggler(), permissions=["clipboard-read", "clipboard-write"])
    assert "It is the only rank not waiting for a peer." in page.inner_text("header")
    assert page.inner_text("h1") == "Look at rank 137 on gpu018 (pid 15102)."
    page.get_by_text("pid 15146 (python train.py): reading a pipe").click()
    for fact in ("batch = next(batches)", "index=13", "3 on 137; 4 on", "thread QueueFeederThread", "_worker_loop"):
        expect(page.locator("#class")).to_contain_text(fact)
    page.click("#class .command button")
    expect(page.locator("#class .command button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == reports.COMMAND


def test_the_map_shows_where_the_suspect_is(visit):
    page = visit(reports.straggler())
    x, y = page.evaluate(TOPS, ORANGE)[0]
    page.hover("#map", position={"x": x, "y": y})
    expect(page.locator("#readout")).to_have_text("rank 137 on gpu018: data loading (suspect)")
    page.click("#map", position={"x": x + 40, "y": y})
    expect(page.locator("#class h2")).to_contain_text("all_reduce")


def test_the_tree_collapses_unfolds_and_focuses(visit):
    page = visit(reports.straggler())
    tree = page.locator("#tree")
    tree.get_by_text("3 library frames in torch").click()
    expect(tree).to_contain_text("_next_data")
    page.click("#collapse")
    assert tree.locator(".name").all_inner_texts() == ["<module>"]
    page.click("#expand")
    assert "sync_gradients" in tree.inner_text()
    page.check("#focus")
    assert "sync_gradients" not in tree.inner_text()
    page.locator("#classes").get_by_text("all_reduce").click()
    assert "sync_gradients" in tree.inner_text()
    assert "next(batches)" not in tree.inner_text()


def test_the_tree_by_function_and_without_libraries(visit):
    page = visit(reports.straggler())
    names = page.locator("#tree .name")
    assert names.all_inner_texts().count("main") == 2
    page.select_option("#by", "function")
    assert names.all_inner_texts().count("main") == 1
    page.select_option("#libraries", "hidden")
    assert names.all_inner_texts() == ["<module>", "main", "sync_gradients"]


def test_samples_threads_and_full_stacks(visit):
    page = visit(reports.moving())
    names = page.locator("#tree .name")
    assert re.search(r"selectors.py:415\s+in an earlier sample", page.inner_text("#tree"))
    page.select_option("#sample", "3")
    assert names.all_inner_texts() == ["<module>", "main", "sync_gradients", "wrapper"]
    page.check("#fullStacks")
    page.check("#allThreads")
    assert names.all_inner_texts()[-3:] == ["all_reduce", "[heartbeat]", "wait"]


def test_search_by_rank_host_and_text(visit):
    page = visit(reports.straggler())
    search(page, "130-140", "Only ranks 130-140 (11).")
    search(page, "gpu002", "Only ranks 8-15.")
    assert page.evaluate(TOPS, ORANGE) == []
    search(page, "_NEXT_data", "Only rank 137.")
    assert "_next_data" in page.inner_text("#tree .match")
    search(page, "no such thing", "Nothing matches.")


def test_the_keyboard_alone_is_enough(visit):
    page = visit(reports.straggler())
    tab_to(page, "#map")
    expect(page.locator("#readout")).to_contain_text("rank 137 ")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#readout")).to_have_text("rank 145 on gpu019: all_reduce")
    page.keyboard.press("Enter")
    expect(page.locator("#class h2")).to_contain_text("all_reduce")
    page.keyboard.type("/137")
    expect(page.locator("#matches")).to_have_text("Only rank 137.")
    tab_to(page, "#tree summary")
    page.keyboard.press("Enter")
    expect(page.locator("#tree .name").first).to_be_hidden()


def test_dark_follows_the_system_until_switched(visit):
    page = visit(reports.straggler(), color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(242, 244, 246)")


def test_hostile_text_stays_text(visit):
    page = visit(reports.hostile())
    for summary in page.locator("#class summary").all():
        summary.click()
    search(page, "</script>", re.compile("Only rank"))
    for part in ("h1", "#tree .name", "#class .command", "#classes"):
        assert '</script><img src=x onerror="window.hacked=1">' in page.inner_text(part)
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 2]
    assert "\u202e" not in page.inner_text("main")


def test_dead_ranks_silent_hosts_and_waits(visit):
    page = visit(reports.absent())
    assert "gpu002: no answer in 15 s" in page.inner_text("header")
    search(page, "21", "Only rank 21.")
    assert "dead (suspect)" in page.inner_text("#tree")
    assert "rank 2 → rank 0" in visit(reports.deadlock()).inner_text("header")
    assert "No stacks." in visit(reports.empty()).inner_text("#tree")


def test_a_hundred_thousand_ranks(visit):
    report = reports.strided(100_000)
    page = visit(report)
    assert len(render(report, "html")) < 150_000
    stripes, rest = ({x for x, _ in page.evaluate(TOPS, colour)} for colour in (ORANGE, BLUE))
    assert not stripes & rest, "a stride is a stripe down every column of hosts"
    assert len(rest) == 7 * len(stripes) > 0
    search(page, "50003", "Only rank 50003.")
    assert len(page.evaluate(TOPS, ORANGE)) > 10, "one small cell gets a frame"
    search(page, "gpu12500", "Only ranks 99992-99999.")
    assert page.locator("main *").count() < 3000


def test_ten_thousand_classes_are_built_as_they_are_asked_for(visit):
    page = visit(reports.all_different(10_000))
    assert page.locator("main *").count() < 3000
    search(page, "task7777", "Only rank 7777.")
    assert "train.py:7778" in page.inner_text("#class")


def test_a_recorded_job_on_a_phone(visit):
    report = analyze(load(ROOT / "tests/corpus/hangs/dataloader_worker/snapshot.json.gz"))
    chosen = msgspec.structs.replace(report, options=msgspec.structs.replace(report.options, ranks=RankSet([1])))
    page = visit(chosen, viewport={"width": 390, "height": 800})
    assert page.inner_text("#matches") == "Only rank 1."
    assert "os.read(source, 1)" in page.inner_text("#class")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#allThreads").is_hidden()


def test_a_viewer_that_runs_no_script_gets_the_text_report(visit):
    page = visit(reports.straggler(), java_script_enabled=False)
    assert "Look at rank 137" in page.inner_text("#fallback")
