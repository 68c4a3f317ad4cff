"""Where one dump ends and the next begins. Few tools mark that."""

from __future__ import annotations

from stacktree.model.stacks import Frame
from stacktree.readers.dumps import ProcessDump, RawThread, sample_of, starts_the_program
from stacktree.readers.findings import Findings
from stacktree.readers.formats import faulthandler
from stacktree.readers.formats.tokens import DumpStart, Message, ThreadStart, Title
from stacktree.readers.identity.labels import Label, label_of_title
from stacktree.readers.limits import check_threads

_TITLE_LINES = 4  # of text between a title and its dump, at most
_NO_TITLE = Title()
_PRINT_KERNEL_IDS = frozenset({"py-spy", "pystack", "debugger"})  # the main thread's is the pid
_PID_DIGITS = 7


class Assembler:
    """Gathers the threads under one label into dumps, and gives each dump its title."""

    __slots__ = (
        "_findings",
        "_label",
        "_last_process",
        "_last_title",
        "_main",
        "_prefix",
        "_start",
        "_thread_ids",
        "_threads",
        "_title",
        "_title_lines_left",
        "parent",
    )

    def __init__(self, label: Label, findings: Findings) -> None:
        self._label = label
        self._findings = findings
        self._title = _NO_TITLE
        self._title_lines_left = 0
        self._last_process: int | str = ""  # the pid or thread id of the last dump
        self._last_title = _NO_TITLE
        self.discard()

    def discard(self) -> None:
        self._start: DumpStart | None = None
        self._threads: list[RawThread] = []
        self._thread_ids: set[str] | None = None  # None when empty, to save memory
        self._main: RawThread | None = None
        self._prefix: str | None = None  # None until a dump begins
        self.parent: int | None = None

    def set_title(self, title: Title) -> None:
        names_a_process = title.label and not title.is_only_a_host
        if names_a_process and self._title.is_only_a_host:
            title = Title(self._title.label + title.label)
        self._title = title
        self._title_lines_left = _TITLE_LINES

    def age_title(self) -> None:
        """Count a line of other text. A title that no dump follows soon is forgotten."""
        is_within_a_dump = self._prefix is not None
        if is_within_a_dump or not self._title_lines_left:
            return
        self._title_lines_left -= 1
        if not self._title_lines_left:
            self._title = _NO_TITLE

    def report(self, message: Message) -> None:
        self._findings.event(self._label + self._title.label + message.label, message)

    def is_interrupted_by(self, start: DumpStart) -> bool:
        """Return whether another process began a dump just before."""
        if not self._start or self._threads:
            return False
        # A framework may announce the dump that py-spy then begins, but without the program's name.
        is_another_process = bool(self._start.program) and self._start.pid != start.pid
        return is_another_process or self._start == start

    def start_dump(self, start: DumpStart) -> None:
        if self._threads:
            self.end_dump()
        self._start = start
        self._prefix = self._findings.prefix

    def start_thread(self, header: ThreadStart) -> None:
        if self._threads and not self._belongs_to_dump(header):
            self.end_dump()
        if self._prefix is None:
            self._prefix = self._findings.prefix

    def _belongs_to_dump(self, header: ThreadStart) -> bool:
        first = self._threads[0].start
        if header.raised or first.raised:
            return False
        is_new_thread = not self._thread_ids or header.id not in self._thread_ids
        return is_new_thread and header.syntax == first.syntax

    def add_thread(self, header: ThreadStart, frames: tuple[Frame, ...], variables: dict[int, dict[str, str]]) -> None:
        thread = RawThread(header, frames, variables, self._is_main(header, frames))
        if thread.main and self._main:
            self.end_dump()
            self._prefix = self._findings.prefix
        self._threads.append(thread)
        check_threads(len(self._threads))
        if header.id:
            self._thread_ids = self._thread_ids or set()
            self._thread_ids.add(header.id)
        if thread.main:
            self._main = thread
            if header.main_is_last:
                self.end_dump()

    def _is_main(self, header: ThreadStart, frames: tuple[Frame, ...]) -> bool:
        if header.name == "MainThread":
            return True
        if self._start and header.id == str(self._start.pid):
            return True
        if header.name and header.syntax in ("py-spy", "python"):
            return False
        root_is_cut_off = header.syntax == "faulthandler" and len(frames) >= faulthandler.MAX_DEPTH
        return root_is_cut_off or starts_the_program(header.syntax, frames)

    def end_dump(self) -> None:
        if any(thread.frames for thread in self._threads):
            self._save_dump()
        if self._prefix is not None:
            self._title = _NO_TITLE
        self.discard()

    def _save_dump(self) -> None:
        start = self._start or DumpStart()
        if self._threads[0].start.main_is_last:
            self._threads.reverse()
        header = (self._main or self._threads[0]).start
        pid = start.pid or self._main_thread_id()
        titles = self._title_of(pid or header.id).labels()
        label = self._label + label_of_title(start.program)
        sample = sample_of(self._threads)
        for title in titles:
            dump = ProcessDump(
                label=label + title,
                tool="traceback" if header.raised else header.syntax,
                sample=sample,
                pid=pid if len(titles) == 1 else None,
                program=start.program,
                parent=self.parent,
                main_thread=header.id,
                prefix=self._prefix or "",
            )
            self._findings.dump(dump)

    def _main_thread_id(self) -> int | None:
        """Return the main thread's id if it is the kernel's, and so the pid."""
        if not self._main or self._main.start.syntax not in _PRINT_KERNEL_IDS:
            return None
        number = self._main.start.id
        is_a_pid = number.isdecimal() and len(number) <= _PID_DIGITS
        return int(number) if is_a_pid else None

    def _title_of(self, process: int | str) -> Title:
        """Return the title above this dump. Several dumps of one process in a row share the title of the first."""
        is_same_process = bool(process) and process == self._last_process
        if self._title is not _NO_TITLE or not is_same_process:
            self._last_process = process
            self._last_title = self._title
        return self._last_title
