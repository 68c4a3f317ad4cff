"""Where one dump ends and the next begins. Few tools mark that."""

from __future__ import annotations

from stacktree.model.stacks import Frame
from stacktree.readers.dumps import Dump, RawThread, sample_of, starts_the_program
from stacktree.readers.findings import Findings
from stacktree.readers.formats import faulthandler
from stacktree.readers.formats.tokens import DumpStart, Message, ThreadStart, Title
from stacktree.readers.identity.labels import Label, label_of_title
from stacktree.readers.limits import check_threads

_TITLE_REACH = 4  # lines of text between a title and its dump
_NO_TITLE = Title()
_PRINT_KERNEL_IDS = frozenset({"py-spy", "pystack", "debugger"})  # the main thread's is the pid


class Assembler:
    __slots__ = (
        "_findings",
        "_ids",
        "_label",
        "_last",
        "_main",
        "_prefix",
        "_reach",
        "_start",
        "_threads",
        "_title",
        "parent",
    )

    def __init__(self, label: Label, findings: Findings) -> None:
        self._label, self._findings = label, findings
        self._title, self._reach = _NO_TITLE, 0
        self._last: tuple[object, Title] = (None, _NO_TITLE)  # whose the last dump was, and its title
        self.discard()

    def discard(self) -> None:
        self._start: DumpStart | None = None
        self._threads: list[RawThread] = []
        self._ids: set[str] | None = None
        self._main: RawThread | None = None
        self._prefix: str | None = None  # None until a dump begins
        self.parent: int | None = None

    def entitle(self, title: Title) -> None:
        self._title, self._reach = title, _TITLE_REACH

    def pass_line(self, blank: bool) -> None:
        if self._reach and not blank and self._prefix is None:
            self._reach -= 1
            if not self._reach:
                self._title = _NO_TITLE

    def report(self, message: Message) -> None:
        self._findings.event(self._label + self._title.label + message.label, message)

    def is_rival(self, start: DumpStart) -> bool:
        """Whether another process began a dump just before. A framework may announce the one that py-spy then names."""
        mine = self._start
        return bool(mine and not self._threads and (mine == start or (mine.program and mine.pid != start.pid)))

    def start_dump(self, start: DumpStart) -> None:
        if self._threads:
            self.end_dump()
        self._start, self._prefix = start, self._findings.prefix

    def expect(self, head: ThreadStart) -> None:
        """A thread begins."""
        if self._threads:
            first = self._threads[0].start
            if head.raised or first.raised or head.syntax != first.syntax or head.id in (self._ids or ()):
                self.end_dump()
        if self._prefix is None:
            self._prefix = self._findings.prefix

    def add(self, head: ThreadStart, frames: tuple[Frame, ...], known: dict[int, dict[str, str]]) -> None:
        thread = RawThread(head, frames, known, self._is_main(head, frames))
        if thread.main and self._main:
            self.end_dump()
            self._prefix = self._findings.prefix
        self._threads.append(thread)
        check_threads(len(self._threads))
        if head.id:
            self._ids = self._ids or set()
            self._ids.add(head.id)
        if thread.main:
            self._main = thread
            if head.main_is_last:
                self.end_dump()

    def _is_main(self, head: ThreadStart, frames: tuple[Frame, ...]) -> bool:
        if head.name == "MainThread" or (self._start and head.id == str(self._start.pid)):
            return True
        if head.name and head.syntax in ("py-spy", "python"):
            return False
        cut = head.syntax == "faulthandler" and len(frames) >= faulthandler.MAX_DEPTH
        return cut or starts_the_program(head.syntax, frames)

    def end_dump(self) -> None:
        if any(thread.frames for thread in self._threads):
            self._hand_over()
        if self._prefix is not None:
            self._title = _NO_TITLE
        self.discard()

    def _hand_over(self) -> None:
        start, threads = self._start or DumpStart(), self._threads
        if threads[0].start.main_is_last:
            threads.reverse()
        head = (self._main or threads[0]).start
        by_thread = self._main and head.syntax in _PRINT_KERNEL_IDS and head.id.isdecimal() and len(head.id) < 8
        pid = start.pid or (int(head.id) if by_thread else None)
        if self._title is not _NO_TITLE or not (pid or head.id) or self._last[0] != (pid or head.id):
            self._last = pid or head.id, self._title
        titles, sample = self._last[1].labels(), sample_of(threads)
        label, tool = self._label + label_of_title(start.program), "traceback" if head.raised else head.syntax
        for title in titles:
            own = pid if len(titles) == 1 else None
            dump = Dump(label + title, tool, sample, own, start.program, self.parent, head.id, self._prefix or "")
            self._findings.dump(dump)
