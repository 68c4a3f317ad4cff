"""`summary.md`, for a CI job's page."""

from __future__ import annotations

import re

from stacktree.model.report import Report
from stacktree.render import text
from stacktree.render.safe import clip

_MAX_REPORT = 60_000  # characters; GitHub drops a summary of over 1 MiB, and a step can have several
_TREE = re.compile(r"^Call tree", re.MULTILINE)


def render(report: Report, reason: str = "") -> bytes:
    """Whatever comes from the job stands in code, where no link, mention or tag is made of it."""
    whole = text.render(report).decode()[:_MAX_REPORT]
    start = max((match.start() for match in _TREE.finditer(whole)), default=len(whole))
    parts = [f"### stacktree: {report.verdict.status}", _inline(reason), _inline(report.verdict.summary)]
    parts.append(_block(whole[:start]))
    if whole[start:]:
        parts.append(f"<details><summary>Call tree</summary>\n\n{_block(whole[start:])}\n\n</details>")
    return ("\n\n".join(filter(None, parts)) + "\n").encode()


def _inline(sentence: str) -> str:
    sentence = clip(sentence, 1000)
    fence = _fence(sentence, 1)
    return f"**{fence} {sentence} {fence}**" if sentence else ""


def _block(lines: str) -> str:
    fence = _fence(lines, 3)
    return f"{fence}text\n{lines.rstrip()}\n{fence}"


def _fence(content: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])
