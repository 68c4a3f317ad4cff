"""A text of any size: dumps and messages among other output, from many processes at once."""

from __future__ import annotations

import re
from collections.abc import Iterable

from stacktree.readers.findings import Findings
from stacktree.readers.formats.tokens import Text
from stacktree.readers.identity.labels import Label, label_of_prefix
from stacktree.readers.logs.lines import may_matter, read_line, read_run
from stacktree.readers.logs.paragraphs import Paragraphs
from stacktree.readers.logs.stream import Stream

_MARGIN = 2000  # characters around a dump that may hold its title or its last lines
_NUMBERED = re.compile(r"^\[(\d{1,12})\] ", re.MULTILINE)
_GLUED = re.compile(r"(?=\[rank\d{1,18}\]:)")
# A job's own label, such as `[Rank 3] `. It is a prefix once it is seen before a frame; until then it may be a title.
_OWN_LABEL = r"(?:\[[Rr]ank[ :=]{0,2}(\d{1,18})(?:/\d+)?\]:?|(?<![^\s])[Rr]ank ?(\d{1,18}):)(?: |$)"
_LABELLED_FRAME = re.compile(r'ank(?:[ :=]{1,2}\d+(?:/\d+)?\]:?|\d+\]| ?\d+:) {3,5}(?:File "|\S+ \(\S+\.py:\d+\))')
# torch's own messages number ranks within a group.
_LABELLED_LINE = re.compile(rf"^(?!.*(?:NCCL|atchdog|based barrier)).{{0,80}}?{_OWN_LABEL}", re.MULTILINE)


class Log:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._streams: dict[Label, Stream] = {}
        self._paragraphs = Paragraphs()
        self._counters: bool | None = None
        self._own_labels = False

    def read(self, blocks: Iterable[str]) -> None:
        """Skips the blocks that are far from any sign of a dump or a message."""
        offset, skipped, due = 0, "", _MARGIN
        for block in blocks:
            matters = may_matter(block)
            if matters or offset < due:
                self._read_block(skipped + block, offset - len(skipped))
                skipped = ""
            elif len(skipped := skipped + block) > _MARGIN:
                skipped = skipped[-_MARGIN:].partition("\n")[2]
            offset += len(block)
            due = offset + _MARGIN if matters else due
        for stream in self._streams.values():
            stream.close()

    def _read_block(self, block: str, offset: int) -> None:
        brackets = "[" in block  # one character is found ten times as fast as several
        if self._counters is None and brackets and "\n[" in block and len(numbers := _NUMBERED.findall(block)) > 1:
            self._counters = len(set(numbers)) == len(numbers)
        self._own_labels = self._own_labels or bool(_LABELLED_FRAME.search(block))
        if self._own_labels:
            block = _LABELLED_LINE.sub(_as_torch_prefix, block)
        findings, may_be_glued = self._findings, (brackets or self._own_labels) and "[rank" in block
        for start, prefix, line, run in self._paragraphs.split(block):
            findings.prefix, findings.offset = prefix, offset + start
            if may_be_glued and ("[rank" in line or "[rank" in run):
                self._read_glued(prefix, line + run)
            else:
                self._read_paragraph(prefix, line, run)

    def _read_paragraph(self, prefix: str, text: str, run: str) -> None:
        label = label_of_prefix(prefix, self._counters is not False) if prefix else ()
        lines = (read_line(text), *read_run(run)) if run else (read_line(text),)
        stream = self._streams.get(label)
        if stream is None:
            self._findings.saw(label)
            if type(lines[0][1][0]) is Text and all(type(tokens[0]) is Text for _, tokens in lines):
                return
            stream = self._streams[label] = Stream(label, self._findings)
        for line in lines:
            stream.add(line)

    def _read_glued(self, prefix: str, text: str) -> None:
        """A rank's line that begins behind a progress bar, or a paste that has lost its newlines."""
        outer = _GLUED.split(prefix)[0]
        for line in text.split("\n"):
            first, *rest = _GLUED.split(line)
            if first.strip() or not rest:
                self._read_paragraph(prefix, first, "")
            for piece in rest:
                self._findings.offset += 1
                rank, _, content = piece.partition(":")
                self._read_paragraph(f"{outer}{rank}:", content.removeprefix(" "), "")


def _as_torch_prefix(line: re.Match[str]) -> str:
    """What stands before the label stays, since it may hold the time. Other kinds of rank are left as they are."""
    before = re.split(r"\[?[Rr]ank", line[0], maxsplit=1)[0]
    other = line[0].lower().count("rank") > 1 or before.lower().endswith(("local ", "node ", "group "))
    return line[0] if other else f"{before}[rank{line[1] or line[2]}]: "
