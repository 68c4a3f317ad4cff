"""The lines that share one label, put together into threads and dumps."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from stacktree.model.event_facts import EventFacts
from stacktree.model.stacks import Frame
from stacktree.readers.findings import Findings
from stacktree.readers.formats import failed_collective, tokens
from stacktree.readers.formats.pytest_timeout import FailureReport
from stacktree.readers.formats.tokens import LEAF_FIRST, Text, ThreadStart
from stacktree.readers.identity.labels import Label
from stacktree.readers.limits import check_depth
from stacktree.readers.logs import messages
from stacktree.readers.logs.assembler import Assembler
from stacktree.readers.logs.lines import Line, stack_token

_MAX_GAP = 50  # lines of other output within a dump
_WRAPPED = 2  # lines of arguments between a debugger's frame and its file
_INTERLEAVED_GAP = 10  # lines of other output that end a stretch of interleaved stacks
_LOCAL = re.compile(r"([A-Za-z_]\w{0,60}): (.{1,40})")
_WITHIN_A_STACK = re.compile(r"[~^ ]+$|\.\.\.|\[Previous line repeated|locals:")
_NOTES = {
    "deduplicated": "lacks lines that Ray dropped as repeats. Run with RAY_DEDUP_LOGS=0 to keep all lines.",
    "json": "has a dump in JSON amid other text, which is left out. Give the JSON as a file of its own.",
    "flattened": "has a stack that has lost its newlines. It is beyond recovery and left out.",
}
_INTERLEAVED = (
    "has stacks of several processes interleaved with no labels. They are beyond recovery and left out. "
    "Label the lines with `srun --label` or `torchrun --tee 3`, or write a file for each rank."
)


class Stream:
    """Reads the tokens under one label into threads, and hands those to an assembler."""

    # A log can have a million streams.
    __slots__ = (
        "_assembler",
        "_expects_source",
        "_failure",
        "_findings",
        "_frames",
        "_gap",
        "_header",
        "_header_is_missing",
        "_indent",
        "_interleaved",
        "_is_chained",
        "_last_text",
        "_locals",
        "_open_list",
    )

    def __init__(self, label: Label, findings: Findings) -> None:
        self._findings = findings
        self._assembler = Assembler(label, findings)
        # The thread that is being read:
        self._header: ThreadStart | None = None
        self._header_is_missing = False  # a paste began within the stack
        self._frames: tuple[Frame, ...] = ()
        self._locals: dict[int, dict[str, str]] = {}
        self._is_chained = False  # its exception followed from the one before
        # The last lines:
        self._gap = 0  # lines since the last that belonged to a dump
        self._indent = 0  # of the last frame
        self._expects_source = False
        self._last_text = ""
        self._interleaved = 0  # writers whose lines cannot be told apart
        self._failure: FailureReport | None = None
        self._open_list: tokens.Message | None = None  # a message whose list goes on in the next lines

    def add(self, line: Line) -> None:
        for token in line.tokens:
            _HANDLERS[type(token)](self, token, line.indent)

    def close(self) -> None:
        self._end_thread()
        self._assembler.end_dump()

    def _on_title(self, title: tokens.Title, _: int) -> None:
        self.close()
        self._interleaved = 0
        self._assembler.set_title(title)

    def _on_dump_start(self, start: tokens.DumpStart, _: int) -> None:
        self._end_thread()
        if self._gap == 0 and self._assembler.is_interrupted_by(start):
            self._drop_interleaved()
        if not self._interleaved:
            self._assembler.start_dump(start)
        self._gap = 0

    def _on_parent(self, parent: tokens.Parent, _: int) -> None:
        self._assembler.parent = parent.pid

    def _on_thread_start(self, header: ThreadStart, _: int) -> None:
        if self._interleaved:
            if header.raised:
                self._interleaved += 1
        elif self._gap == 0 and self._is_interrupted_by(header):
            self._drop_interleaved()
        else:
            self._start_thread(header)
        self._gap = 0

    def _start_thread(self, header: ThreadStart, is_missing: bool = False) -> None:
        self._end_thread()
        self._assembler.start_thread(header)
        self._header = header
        self._header_is_missing = is_missing

    def _is_interrupted_by(self, header: ThreadStart) -> bool:
        """Return whether the current thread cannot be whole, if another begins here."""
        if not self._header or self._header_is_missing:
            return False
        if header.raised:
            return self._header.raised
        return header.syntax == "faulthandler" and not self._frames

    def _on_frames(self, line: tokens.Frames, indent: int) -> None:
        if not self._interleaved and not self._continues(line):
            if line.doubtful:
                return
            self._start_thread(ThreadStart(line.syntax, main_is_last=True), is_missing=True)
        if not self._interleaved:
            self._frames += line.frames
            check_depth(len(self._frames))
        self._gap = 0
        self._indent = indent
        self._last_text = ""
        self._expects_source = line.syntax not in LEAF_FIRST and line.frames[-1].kind == "python"

    def _continues(self, line: tokens.Frames) -> bool:
        """Return whether these frames belong to the current thread."""
        if not self._header or self._header.syntax != line.syntax:
            return False
        if not self._frames:
            return True
        if line.first:
            return False
        if not self._gap or line.syntax == "debugger":
            return True
        reached_the_root = line.syntax in LEAF_FIRST and self._frames[-1].function == "<module>"
        return not self._header_is_missing and not reached_the_root

    def _on_frame_file(self, place: tokens.FrameFile, _: int) -> None:
        if self._gap > _WRAPPED or not self._frames:
            return
        *callers, last = self._frames
        if last.kind == "native" and not last.file:
            self._frames = (*callers, replace(last, file=place.file, line=place.line))

    def _on_raised(self, error: tokens.ExceptionLine, indent: int) -> None:
        if not self._ends_a_traceback(indent):
            self._on_other_text(Text(error.text), indent)
            return
        at = f"{self._frames[-1].function}:{self._frames[-1].line}" if self._frames else ""
        facts = EventFacts(type=error.exception, at=at)
        self._assembler.report(tokens.Message("exception", error.text[: messages.MAX_TEXT], facts))
        self._interleaved = max(self._interleaved - 1, 0)
        if self._header and self._header_is_missing:
            self._header = ThreadStart("python", raised=True)
        self.close()

    def _ends_a_traceback(self, indent: int) -> bool:
        """Return whether a line that looks like an exception is one, and not source code or other output."""
        is_source_line = self._expects_source and indent > self._indent
        if is_source_line:
            return False
        if self._interleaved:
            return True
        if not self._header or not self._frames:
            return False
        return self._header.syntax == "python"

    def _on_message(self, message: tokens.Message, _: int) -> None:
        self._assembler.report(message)
        self._open_list = message if message.next_lines else None

    def _on_mark(self, mark: tokens.Mark, _: int) -> None:
        if mark.meaning == "garbled":
            self._drop_interleaved()
        elif mark.meaning == "chained":
            self._is_chained = True
        elif mark.meaning in _NOTES:
            self._findings.note(_NOTES[mark.meaning])
        elif mark.meaning == "failure":
            self._end_thread()
            self._failure = FailureReport()
        elif mark.meaning == "fence":
            self._on_fence()

    def _on_fence(self) -> None:
        if self._header or self._interleaved:
            self._interleaved = 0
            self.close()

    def _on_text(self, line: Text, indent: int) -> None:
        if self._open_list:
            item = messages.next_item(self._open_list, line.text)
            if item:
                self._assembler.report(item)
                return
            self._open_list = None
        self._on_other_text(line, indent)

    def _on_other_text(self, line: Text, indent: int) -> None:
        expected_source = self._expects_source
        self._expects_source = False
        if self._failure:
            self._add_to_failure(self._failure, line)
        elif self._header:
            if self._take_source_or_local(line.text, indent, expected_source):
                return
            if self._take_wrapped_frame(line.text, indent):
                return
        self._gap += 1
        if line.text:
            self._assembler.age_title()
        if self._gap > _INTERLEAVED_GAP:
            self._interleaved = 0
        if self._gap == _MAX_GAP and not self._failure:
            self.close()

    def _take_source_or_local(self, text: str, indent: int, expects_source: bool) -> bool:
        """Return whether the line belongs to the last frame."""
        if not self._frames or not text:
            return False
        if text.startswith('File "'):
            return False
        if self._take_local(text) or _WITHIN_A_STACK.match(text):
            return True
        is_indented = indent > self._indent
        may_be_source = is_indented or not self._indent  # a paste may have lost all indentation
        if expects_source and may_be_source:
            self._findings.source(self._frames[-1], text.removeprefix("line: "))
            return True
        return is_indented and not self._gap

    def _take_local(self, text: str) -> bool:
        """Return whether the line is a variable of the last frame, or the heading above them."""
        last = len(self._frames) - 1
        if text in ("Arguments:", "Locals:"):
            self._locals.setdefault(last, {})
            return True
        if last not in self._locals or ": " not in text:
            return False
        if found := _LOCAL.fullmatch(text):
            self._locals[last][found[1]] = found[2]
        return True

    def _take_wrapped_frame(self, text: str, indent: int) -> bool:
        """Return whether the line is the second half of a frame that a terminal has wrapped."""
        before = self._last_text
        self._last_text = text[:1000]
        frames = _joined_frame(before, text) if self._gap == 1 else None
        if frames:
            self._gap = 0
            self._on_frames(frames, self._indent or indent)
            return True
        if before.startswith('File "') and not self._interleaved:
            self._findings.note("has frames that are cut or wrapped beyond recovery. They are left out.")
        return False

    def _add_to_failure(self, failure: FailureReport, line: Text) -> None:
        failure.add(line)
        if failure.complete:
            for frame, statement in failure.statements.items():
                self._findings.source(frame, statement)
            self._start_thread(ThreadStart("python", name="MainThread"))
            self._frames = tuple(failure.frames)
            self._failure = None
            self._gap = 0
            self._end_thread()
        elif line.text.startswith(("=====", "-----")):
            self._failure = None

    def _drop_interleaved(self) -> None:
        self._findings.note(_INTERLEAVED)
        self._interleaved = max(self._interleaved, 2)
        self._gap = 0
        self._forget_thread()
        self._assembler.discard()

    def _end_thread(self) -> None:
        header, frames = self._header, self._frames
        if header is None:
            return
        if _is_two_stacks(frames):
            self._drop_interleaved()
            return
        if header.syntax == "flight-recorder":
            self._report_call_site(frames)
        may_be_any_line = self._header_is_missing and len(frames) < 2
        is_later_in_chain = self._is_chained and header.raised
        if not may_be_any_line and not is_later_in_chain:
            self._assembler.add_thread(header, frames[::-1] if header.upside_down else frames, self._locals)
        self._forget_thread()
        self._is_chained = False
        self._last_text = ""

    def _report_call_site(self, frames: tuple[Frame, ...]) -> None:
        if site := failed_collective.call_site(frames):
            self._assembler.report(site)

    def _forget_thread(self) -> None:
        self._header = None
        self._frames = ()
        self._locals = {}


def _joined_frame(first: str, second: str) -> tokens.Frames | None:
    """Return the frame that two lines make together, if they do."""
    if not first or not second:
        return None
    for joint in ("", " "):
        token = stack_token(first + joint + second)
        if isinstance(token, tokens.Frames) and first.startswith(('File "', token.frames[0].function)):
            return token
    return None


@lru_cache(maxsize=128)
def _is_two_stacks(frames: tuple[Frame, ...]) -> bool:
    """Return whether the frames pass twice through one line at the top of a file, as no single stack does."""
    at_top_level = [frame for frame in frames if frame.function == "<module>"]
    in_files = [frame for frame in at_top_level if not frame.file.startswith("<")]
    return len(set(in_files)) < len(in_files)


_HANDLERS: dict[type, Callable[[Stream, Any, int], None]] = {
    tokens.Title: Stream._on_title,
    tokens.DumpStart: Stream._on_dump_start,
    tokens.Parent: Stream._on_parent,
    tokens.ThreadStart: Stream._on_thread_start,
    tokens.Frames: Stream._on_frames,
    tokens.FrameFile: Stream._on_frame_file,
    tokens.ExceptionLine: Stream._on_raised,
    tokens.Message: Stream._on_message,
    tokens.Mark: Stream._on_mark,
    tokens.Text: Stream._on_text,
}
