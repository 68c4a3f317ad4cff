"""Cuts a block into paragraphs: a line, and the run of lines below it that ranks tend to share.

Mostly that is a thread and its frames. Taking them as one piece is what makes a log of many ranks quick to read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from stacktree.readers.identity.labels import PREFIXES

_SHARED = r"[ \t]+[^\s\d].*|Python v.*|$"
_REMEMBERED = 64


class Paragraphs:
    def __init__(self) -> None:
        self._start = re.compile(rf"({PREFIXES})(.*)(?=\n\1({_SHARED})|)", re.MULTILINE)
        self._whole = re.compile(rf"({PREFIXES}).*((?:\n\1(?:{_SHARED})){{0,256}})", re.MULTILINE)
        self._runs: dict[str, tuple[str, list[str]]] = {}  # by first line: the last such run, whole and as lines

    def split(self, block: str) -> Iterator[tuple[int, str, str, str]]:
        """Where each begins, its prefixes, its line, and its run without prefixes, each line after a newline."""
        at = 0
        while at < len(block) and (found := self._start.match(block, at)):
            prefix, line, below = found.groups()
            run, end = ("", found.end()) if below is None else self._run(block, found)
            yield at, prefix, line, run
            at = end + 1

    def _run(self, block: str, start: re.Match[str]) -> tuple[str, int]:
        """Also gives its end. Comparing with a run that began the same is quicker than matching each line."""
        joint, below, at = "\n" + start[1], start[3], start.end()
        if known := self._runs.get(below):
            expected = joint.join(known[1])
            end = at + len(expected)
            goes_on = block.startswith(joint + "  ", end)
            if block.startswith(expected, at) and block.startswith("\n", end) and not goes_on:
                return known[0], end
        whole = self._whole.match(block, start.start(), len(block) - 1)
        assert whole  # every part of the pattern is optional
        run = whole[2].replace(joint, "\n")
        if len(self._runs) >= _REMEMBERED:
            self._runs.clear()
        self._runs[below] = run, run.split("\n")
        return run, whole.end()
