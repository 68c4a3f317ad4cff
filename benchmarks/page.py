"""report.html at 100,000 ranks in Chromium, beside the page that the first release makes of the same job."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.measure import Row
from tests.render import browsers
from tests.support import ROOT

RANKS = 100_000
FIRST_RELEASE = "b2f34b0"
_ROUNDS = 7
# Each runs in both source trees, with a folder and a number of ranks as its arguments.
_JOBS = {
    "one suspect, and a pid and a local of its own on each rank": """
from benchmarks import simulate, synthetic
synthetic.write_answers(folder / "answers", ranks)
simulate.attach(ranks, str(folder / "answers"), str(folder))
""",
    "every eighth a suspect": """
from stacktree import render
from tests.render.reports import strided
(folder / "report.html").write_bytes(render(strided(ranks), "html"))
""",
}
_ARGUMENTS = "import pathlib, sys; folder, ranks = pathlib.Path(sys.argv[1]), int(sys.argv[2])"
_PAINTED = """async (selector) => {
  const nextFrame = () => new Promise(requestAnimationFrame);
  while (!document.querySelector(selector)) await nextFrame();
  await nextFrame();
  await nextFrame();
}"""


class _Visit(NamedTuple):
    """In seconds of CPU on the page's main thread, which other work on the machine does not stretch."""

    opening: float
    search: float


def against_first_release(folder: Path) -> Iterator[Row]:
    release = folder / "release"
    release.mkdir()
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    with browsers.chromium() as browser:
        for number, (job, script) in enumerate(_JOBS.items()):
            page = _write_page(script, ROOT, folder / f"now{number}")
            old_page = _write_page(script, release, folder / f"then{number}")
            # In turns, so that a change in the machine's speed hits both.
            rounds = [(_visit(browser, page), _visit(browser, old_page)) for _ in range(_ROUNDS)]
            now = _median([visit for visit, _ in rounds])
            then = _median([visit for _, visit in rounds])
            result = f"{_figures(page, now)}; first release {_figures(old_page, then)}"
            yield Row(f"page of {RANKS:,} ranks, {job}", result, "opens in 1.1x", now.opening <= 1.1 * then.opening)


def _write_page(script: str, source_tree: Path, folder: Path) -> Path:
    folder.mkdir()
    subprocess.run([sys.executable, "-c", _ARGUMENTS + script, folder, str(RANKS)], cwd=source_tree, check=True)
    return folder / "report.html"


def _visit(browser: browsers.Chromium, file: Path) -> _Visit:
    browser.open("about:blank", 1280, 800)
    page = browser.page
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu_seconds() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    page.goto(file.as_uri())
    page.evaluate(_PAINTED, "#tree *")
    opening = cpu_seconds()
    page.fill("#search", "50003")
    page.evaluate(_PAINTED, "#matches:not(:empty)")
    return _Visit(opening, cpu_seconds() - opening)


def _median(visits: list[_Visit]) -> _Visit:
    return _Visit(median(visit.opening for visit in visits), median(visit.search for visit in visits))


def _figures(file: Path, visit: _Visit) -> str:
    return f"{file.stat().st_size / 1000:.0f} kB, opens in {visit.opening:.2f} s, searches in {visit.search:.2f} s"
