"""`py-spy dump --json`: one array of threads, or several in a row."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from stacktree.model.stacks import Frame
from stacktree.readers.dumps import Dump, RawThread, sample_of
from stacktree.readers.formats.native import native_frame
from stacktree.readers.formats.tokens import ThreadStart
from stacktree.readers.identity.labels import Origin
from stacktree.readers.limits import Refusal, check_depth, check_threads

_START = re.compile(rb'\[\s*\{\s*"(?:pid|active|frames|owns_gil|process_info|thread_name|(?:os_)?thread_id)"')
_BETWEEN = re.compile(rb"(?<=\])\s*(?=" + _START.pattern + rb")")
Number = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 32)]


class _Local(msgspec.Struct):
    name: str
    repr: str | None = None


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: Number = 0
    module: str | None = None
    locals: list[_Local] | None = None


class _Thread(msgspec.Struct):
    pid: Number
    frames: list[_Frame]
    thread_name: str | None = None
    os_thread_id: int | None = None
    active: bool = False
    owns_gil: bool = False


def recognises(head: bytes) -> bool:
    return bool(_START.match(head))


def read(data: bytes, _: Origin) -> Iterator[Dump]:
    for text in _BETWEEN.split(data):
        try:
            threads = msgspec.json.decode(text, type=list[_Thread])[::-1]
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Refusal(f"is damaged py-spy JSON ({error}).", "Dump it again.") from error
        check_threads(len(threads))
        if threads:
            pid = threads[0].pid
            main = next((thread for thread in threads if thread.os_thread_id == pid), threads[0])
            yield Dump((), "py-spy", sample_of([_raw(each, each is main) for each in threads]), pid)


def _raw(thread: _Thread, main: bool) -> RawThread:
    check_depth(len(thread.frames))
    start = ThreadStart("py-spy", "", thread.thread_name or "", "R" if thread.active else "S", thread.owns_gil)
    known = {
        index: {each.name: each.repr or "" for each in frame.locals}
        for index, frame in enumerate(thread.frames)
        if frame.locals
    }
    return RawThread(start, tuple(map(_frame, thread.frames)), known, main)


def _frame(frame: _Frame) -> Frame:
    line = max(frame.line, 0)
    if frame.module is not None and not frame.filename.endswith(".py"):
        return native_frame(frame.name, frame.filename, line)
    return Frame(frame.name, frame.filename, line)
