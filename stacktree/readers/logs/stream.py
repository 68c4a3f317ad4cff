"""The lines that share one label, put together into threads and dumps."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from stacktree.model.stacks import Frame
from stacktree.readers.findings import Findings
from stacktree.readers.formats import tokens
from stacktree.readers.formats.pytest_timeout import FailureReport
from stacktree.readers.formats.tokens import LEAF_FIRST, Text, ThreadStart
from stacktree.readers.identity.labels import Label
from stacktree.readers.limits import check_depth
from stacktree.readers.logs.assembler import Assembler
from stacktree.readers.logs.lines import Line, read_line

_MAX_GAP = 50  # lines of other output within a dump
_WRAPPED = 2  # lines of arguments between a debugger's frame and its file
_TANGLE_GAP = 10  # that end a stretch which is beyond recovery
_LOCAL = re.compile(r"([A-Za-z_]\w{0,60}): (.{1,40})")
_WITHIN_A_STACK = re.compile(r"[~^ ]+$|\.\.\.|\[Previous line repeated|locals:")
_NOTES = {
    "deduplicated": "lacks lines that Ray took for repeats. Run with RAY_DEDUP_LOGS=0 to get every worker's.",
    "json": "has a dump in JSON amid other text, which is left out. Give the JSON as a file of its own.",
    "flattened": "has a stack that has lost its newlines. It is beyond recovery and left out.",
}


class Stream:
    __slots__ = (
        "_assembler",
        "_chained",
        "_failure",
        "_findings",
        "_frames",
        "_gap",
        "_head",
        "_headless",
        "_indent",
        "_last_text",
        "_locals",
        "_tangled",
        "_wants_source",
    )  # fmt: skip

    def __init__(self, label: Label, findings: Findings) -> None:
        self._findings = findings
        self._assembler = Assembler(label, findings)
        self._head: ThreadStart | None = None
        self._frames: tuple[Frame, ...] = ()
        self._locals: dict[int, dict[str, str]] = {}
        self._failure: FailureReport | None = None
        self._gap = 0  # lines since the last that belonged to a dump
        self._indent = 0  # of the last frame
        self._tangled = 0  # writers whose lines cannot be told apart
        self._last_text = ""
        self._headless = self._chained = self._wants_source = False

    def add(self, line: Line) -> None:
        indent, found = line
        for token in found:
            _HANDLERS[type(token)](self, token, indent)

    def close(self) -> None:
        self._end_thread()
        self._assembler.end_dump()

    def _title(self, title: tokens.Title, _: int) -> None:
        self.close()
        self._tangled = 0
        self._assembler.entitle(title)

    def _dump_start(self, start: tokens.DumpStart, _: int) -> None:
        self._end_thread()
        if self._gap == 0 and self._assembler.is_rival(start):
            self._tangle()
        if not self._tangled:
            self._assembler.start_dump(start)
        self._gap = 0

    def _parent(self, parent: tokens.Parent, _: int) -> None:
        self._assembler.parent = parent.pid

    def _thread_start(self, head: ThreadStart, _: int) -> None:
        if self._tangled:
            self._tangled += head.raised
        elif self._gap == 0 and self._interrupts(head):
            self._tangle()
        else:
            self._end_thread()
            self._assembler.expect(head)
            self._head, self._headless = head, False
        self._gap = 0

    def _interrupts(self, head: ThreadStart) -> bool:
        """Whether the thread before it cannot have been whole."""
        if not self._head or self._headless:
            return False
        return (head.raised and self._head.raised) or (head.syntax == "faulthandler" and not self._frames)

    def _add_frames(self, line: tokens.Frames, indent: int) -> None:
        if not self._tangled and not self._continues(line):
            if line.doubtful:
                return
            self._end_thread()
            self._head, self._headless = ThreadStart(line.syntax, main_is_last=True), True
            self._assembler.expect(self._head)
        if not self._tangled:
            self._frames += line.frames
            check_depth(len(self._frames))
        self._gap, self._indent, self._last_text = 0, indent, ""
        self._wants_source = line.syntax not in LEAF_FIRST and line.frames[-1].kind == "python"

    def _continues(self, line: tokens.Frames) -> bool:
        if not self._head or self._head.syntax != line.syntax or (line.first and self._frames):
            return False
        if not self._gap or not self._frames or line.syntax == "debugger":
            return True
        return not self._headless and not (line.syntax in LEAF_FIRST and self._frames[-1].function == "<module>")

    def _frame_file(self, place: tokens.FrameFile, _: int) -> None:
        if self._gap <= _WRAPPED and self._frames and self._frames[-1].kind == "native" and not self._frames[-1].file:
            last = msgspec.structs.replace(self._frames[-1], file=place.file, line=place.line)
            self._frames = (*self._frames[:-1], last)

    def _raised(self, error: tokens.Raised, indent: int) -> None:
        in_traceback = self._head is not None and self._head.syntax == "python" and bool(self._frames)
        if not (in_traceback or self._tangled) or (self._wants_source and indent > self._indent):
            self._text(Text(error.text), indent)
            return
        leaf = [("at", f"{frame.function}:{frame.line}") for frame in self._frames[-1:]]
        self._assembler.report(tokens.Message("exception", error.text[:400], (("type", error.exception), *leaf)))
        self._tangled = max(self._tangled - 1, 0)
        if self._head and self._headless:
            self._head = ThreadStart("python", raised=True)
        self.close()

    def _message(self, message: tokens.Message, _: int) -> None:
        self._assembler.report(message)

    def _mark(self, mark: tokens.Mark, _: int) -> None:
        if mark.meaning == "garbled":
            self._tangle()
        elif mark.meaning == "chained":
            self._chained = True
        elif mark.meaning in _NOTES:
            self._findings.note(_NOTES[mark.meaning])
        elif mark.meaning == "failure":
            self._end_thread()
            self._failure = FailureReport()
        elif mark.meaning == "fence" and (self._head or self._tangled):
            self._tangled = 0
            self.close()

    def _text(self, line: Text, indent: int) -> None:
        wanted, self._wants_source = self._wants_source, False
        if self._failure:
            self._add_to_failure(self._failure, line)
        elif self._head and (self._part_of_stack(line.text, indent, wanted) or self._rejoined(line.text, indent)):
            return
        self._gap += 1
        self._assembler.pass_line(blank=not line.text)
        if self._gap > _TANGLE_GAP:
            self._tangled = 0
        if self._gap == _MAX_GAP and not self._failure:
            self.close()

    def _part_of_stack(self, text: str, indent: int, wants_source: bool) -> bool:
        """Takes the last frame's source or one of its locals."""
        last, below = len(self._frames) - 1, indent > self._indent
        if last < 0 or not text or text.startswith('File "'):
            return False
        if text in ("Arguments:", "Locals:"):
            self._locals.setdefault(last, {})
        elif last in self._locals and ": " in text:
            if found := _LOCAL.fullmatch(text):
                self._locals[last][found[1]] = found[2]
        elif _WITHIN_A_STACK.match(text):
            return True
        elif wants_source and (below or not self._indent):
            self._findings.source(self._frames[last], text.removeprefix("line: "))
        else:
            return below and not self._gap
        return True

    def _rejoined(self, text: str, indent: int) -> bool:
        """Takes the second half of a frame that a terminal has wrapped."""
        before, self._last_text = self._last_text, text[:1000]
        for joint in ("", " ") if before and text and self._gap == 1 else ():
            _, (token, *_) = read_line(before + joint + text)
            if isinstance(token, tokens.Frames) and before.startswith(('File "', token.frames[0].function)):
                self._gap = 0
                self._add_frames(token, self._indent or indent)
                return True
        if before.startswith('File "') and not self._tangled:
            self._findings.note("has frames that are cut or wrapped beyond recovery; they are left out.")
        return False

    def _add_to_failure(self, failure: FailureReport, line: Text) -> None:
        failure.add(line)
        if failure.complete:
            for frame, statement in failure.statements.items():
                self._findings.source(frame, statement)
            self._head, self._frames = ThreadStart("python", name="MainThread"), tuple(failure.frames)
            self._headless, self._failure, self._gap = False, None, 0
            self._assembler.expect(self._head)
            self._end_thread()
        elif line.text.startswith(("=====", "-----")):
            self._failure = None

    def _tangle(self) -> None:
        self._findings.note(
            "has stacks of several processes interleaved with no labels. They are beyond recovery and left out; "
            "label the lines with `srun --label` or `torchrun --tee 3`, or write a file for each rank."
        )
        self._tangled, self._gap = max(self._tangled, 2), 0
        self._head, self._frames, self._locals = None, (), {}
        self._assembler.discard()

    def _end_thread(self) -> None:
        head, frames, known = self._head, self._frames, self._locals
        if head is None:
            return
        if _is_two_stacks(frames):
            self._tangle()
            return
        # One frame with no header may be any line that looks like one.
        if not (self._headless and len(frames) < 2) and not (self._chained and head.raised):
            self._assembler.add(head, frames[::-1] if head.upside_down else frames, known)
        self._head, self._frames, self._locals, self._chained, self._last_text = None, (), {}, False, ""


@lru_cache(maxsize=128)
def _is_two_stacks(frames: tuple[Frame, ...]) -> bool:
    """No stack passes twice through one line at the top of a file."""
    roots = [frame for frame in frames if frame.function == "<module>" and not frame.file.startswith("<")]
    return len(set(roots)) < len(roots)


_HANDLERS: dict[type, Callable[[Stream, Any, int], None]] = {
    tokens.Title: Stream._title,
    tokens.DumpStart: Stream._dump_start,
    tokens.Parent: Stream._parent,
    tokens.ThreadStart: Stream._thread_start,
    tokens.Frames: Stream._add_frames,
    tokens.FrameFile: Stream._frame_file,
    tokens.Raised: Stream._raised,
    tokens.Message: Stream._message,
    tokens.Mark: Stream._mark,
    tokens.Text: Stream._text,
}
