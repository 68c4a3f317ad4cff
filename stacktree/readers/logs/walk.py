"""A text of any size: dumps and messages among other output, from many processes at once."""

from __future__ import annotations

import re
from collections.abc import Iterable

from stacktree.model.snapshot import Snapshot
from stacktree.readers.findings import Findings
from stacktree.readers.formats import ras_text
from stacktree.readers.formats.tokens import Frames, Text, ThreadStart, Token
from stacktree.readers.identity.labels import Label, label_of_prefix
from stacktree.readers.logs import json_lines, wrapping
from stacktree.readers.logs.lines import Line, LineReader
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
    """Reads one text, and hands each line to the stream of its label."""

    def __init__(self, findings: Findings, reader: LineReader) -> None:
        self._findings = findings
        self._reader = reader
        self._streams: dict[Label, Stream] = {}
        self._paragraphs = Paragraphs()
        self._ras = ras_text.Reports(findings.origin)
        self._numbers_count_lines: bool | None = None  # `[12] ` may also be a rank
        self._has_own_labels = False
        self._writers: dict[Label, Label] = {}  # of the last failed collective, by the label less its rank

    def read(self, blocks: Iterable[str]) -> list[Snapshot]:
        """Return the RAS report, if there is one. Dumps and messages go to the findings.

        Blocks that are far from any sign of a dump or a message are skipped.
        """
        offset = 0
        read_until = _MARGIN
        skipped = ""
        for block in blocks:
            self._ras.read(block)
            matters = self._reader.may_matter(block)
            if matters or offset < read_until:
                self._read_block(skipped + block, offset - len(skipped))
                skipped = ""
            else:
                skipped = _last_lines(skipped + block)
            offset += len(block)
            if matters:
                read_until = offset + _MARGIN
        for stream in self._streams.values():
            stream.close()
        report = self._ras.snapshot()
        return [report] if report else []

    def _read_block(self, block: str, offset: int) -> None:
        block = json_lines.unpacked(block)
        block = wrapping.unwrapped(block, self._reader.messages)
        self._learn_labels(block)
        if self._has_own_labels:
            block = _LABELLED_LINE.sub(_as_torch_prefix, block)
        may_be_glued = "[" in block and "[rank" in block  # one character is found ten times as fast as several
        for start, prefix, line, run in self._paragraphs.split(block):
            self._findings.prefix = prefix
            self._findings.offset = offset + start
            is_glued = may_be_glued and ("[rank" in line or "[rank" in run)
            if is_glued:
                self._read_glued(prefix, line + run)
            else:
                self._read_paragraph(prefix, line, run)

    def _learn_labels(self, block: str) -> None:
        if self._numbers_count_lines is None:
            self._numbers_count_lines = _numbers_count_lines(block)
        if not self._has_own_labels:
            self._has_own_labels = bool(_LABELLED_FRAME.search(block))

    def _read_paragraph(self, prefix: str, text: str, run: str) -> None:
        brackets_count_lines = self._numbers_count_lines is not False  # until a number is seen twice
        label = label_of_prefix(prefix, brackets_count_lines) if prefix else ()
        first = self._reader.line(text)
        lines = (first, *self._reader.run(run)) if run else (first,)
        label = self._with_writer(label, first.tokens[0])
        stream = self._streams.get(label)
        if stream is None:
            self._findings.saw(label)
            if all(map(_is_plain_text, lines)):
                return
            stream = self._streams[label] = Stream(label, self._findings)
        for line in lines:
            stream.add(line)

    def _with_writer(self, label: Label, token: Token) -> Label:
        """Return the line's full label. torch puts `[rank3]:` before a failed collective, but not before its frames."""
        if type(token) is ThreadStart and token.syntax == "flight-recorder":
            without_rank = tuple(part for part in label if part[0] != "rank")
            self._writers[without_rank] = label
        elif type(token) is Frames and token.syntax == "flight-recorder":
            return self._writers.get(label, label)
        return label

    def _read_glued(self, prefix: str, text: str) -> None:
        """Read a rank's line that begins behind a progress bar, or a paste that has lost its newlines."""
        outer = _GLUED.split(prefix)[0]
        for line in text.split("\n"):
            first, *rest = _GLUED.split(line)
            if first.strip() or not rest:
                self._read_paragraph(prefix, first, "")
            for piece in rest:
                self._findings.offset += 1
                rank, _, content = piece.partition(":")
                self._read_paragraph(f"{outer}{rank}:", content.removeprefix(" "), "")


def _numbers_count_lines(block: str) -> bool | None:
    """Return whether no `[12] ` begins two lines, as a rank's number would. None if the block has too few to tell."""
    if "[" not in block or "\n[" not in block:
        return None
    numbers = _NUMBERED.findall(block)
    if len(numbers) < 2:
        return None
    return len(set(numbers)) == len(numbers)


def _is_plain_text(line: Line) -> bool:
    return type(line.tokens[0]) is Text


def _last_lines(text: str) -> str:
    if len(text) <= _MARGIN:
        return text
    return text[-_MARGIN:].partition("\n")[2]


def _as_torch_prefix(line: re.Match[str]) -> str:
    """Return the job's own label as `[rank3]: `. What stands before it stays, since it may hold the time."""
    before = re.split(r"\[?[Rr]ank", line[0], maxsplit=1)[0]
    is_another_kind = line[0].lower().count("rank") > 1 or before.lower().endswith(("local ", "node ", "group "))
    if is_another_kind:
        return line[0]
    return f"{before}[rank{line[1] or line[2]}]: "
