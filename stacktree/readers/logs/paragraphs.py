"""Cuts a block into paragraphs: a line, and the run of lines below it that ranks tend to share.

Mostly that is a thread and its frames. Taking them as one piece is what makes a log of many ranks quick to read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from stacktree.readers.identity.labels import PREFIXES

_SHARED = r"[ \t]+[^\s\d].*|Python v.*|$"  # a line of a run: indented, py-spy's version line, or empty
_REMEMBERED = 64  # runs


class Paragraphs:
    def __init__(self) -> None:
        self._start = re.compile(rf"({PREFIXES})(.*)(?=\n\1({_SHARED})|)", re.MULTILINE)
        self._whole = re.compile(rf"({PREFIXES}).*((?:\n\1(?:{_SHARED})){{0,256}})", re.MULTILINE)
        self._runs: dict[str, tuple[str, list[str]]] = {}  # by first line: the last such run, whole and as lines

    def split(self, block: str) -> Iterator[tuple[int, str, str, str]]:
        """Yield each paragraph's offset, its prefixes, its line and its run.

        The lines of the run have no prefixes, and each follows a newline.
        """
        offset = 0
        while offset < len(block):
            start = self._start.match(block, offset)
            assert start  # every part of the pattern is optional
            prefix, line, first_of_run = start.groups()
            if first_of_run is None:
                run, end = "", start.end()
            else:
                run, end = self._run(block, start)
            yield offset, prefix, line, run
            offset = end + 1

    def _run(self, block: str, start: re.Match[str]) -> tuple[str, int]:
        """Return the run below a line, and where it ends.

        Comparing with a run that began the same is quicker than matching each line.
        """
        separator = "\n" + start[1]
        first_of_run = start[3]
        if known := self._runs.get(first_of_run):
            run, lines = known
            expected = separator.join(lines)
            end = start.end() + len(expected)
            ends_there = block.startswith("\n", end) and not block.startswith(separator + "  ", end)
            if ends_there and block.startswith(expected, start.end()):
                return run, end
        whole = self._whole.match(block, start.start(), len(block) - 1)
        assert whole  # every part of the pattern is optional
        run = whole[2].replace(separator, "\n")
        if len(self._runs) >= _REMEMBERED:
            self._runs.clear()
        self._runs[first_of_run] = run, run.split("\n")
        return run, whole.end()
