"""`summary.md`, for a CI job's page."""

from __future__ import annotations

import re

from stacktree.model.report import Report
from stacktree.render import text
from stacktree.render.safe import clip

_MAX_REPORT = 60_000  # characters; GitHub drops a summary of over 1 MiB, and a step can have several


def render(report: Report, reason: str = "") -> bytes:
    """Return the summary. All text from the job is marked as code, so that it cannot become a link, mention or tag."""
    first_screen, tree = text.screen_and_tree(report)
    first_screen = first_screen[:_MAX_REPORT]
    tree = tree[: _MAX_REPORT - len(first_screen)]
    parts = [
        f"### stacktree: {report.verdict.status}",
        _inline(reason),
        _inline(report.verdict.summary),
        _block(first_screen),
    ]
    if tree:
        parts.append(f"<details><summary>Call tree</summary>\n\n{_block(tree)}\n\n</details>")
    return ("\n\n".join(filter(None, parts)) + "\n").encode()


def _inline(sentence: str) -> str:
    sentence = clip(sentence, 1000)
    fence = _fence(sentence, 1)
    return f"**{fence} {sentence} {fence}**" if sentence else ""


def _block(lines: str) -> str:
    fence = _fence(lines, 3)
    return f"{fence}text\n{lines.rstrip()}\n{fence}"


def _fence(content: str, least: int) -> str:
    """Return more backticks than the content has in a row, and at least `least`."""
    longest_run = max(map(len, re.findall("`+", content)), default=0)
    return "`" * max(least, longest_run + 1)
