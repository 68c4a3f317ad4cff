"""`py-spy dump --json`: one array of threads, or several in a row."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from stacktree.model.stacks import Frame
from stacktree.readers.dumps import ProcessDump, RawThread, sample_of
from stacktree.readers.formats.native import native_frame
from stacktree.readers.formats.tokens import ThreadStart
from stacktree.readers.identity.labels import Origin
from stacktree.readers.limits import Refusal, check_depth, check_threads

_START = re.compile(rb'\[\s*\{\s*"(?:pid|active|frames|owns_gil|process_info|thread_name|(?:os_)?thread_id)"')
_BETWEEN = re.compile(rb"(?<=\])\s*(?=" + _START.pattern + rb")")
Number = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 32)]


class _JsonLocal(msgspec.Struct):
    name: str
    repr: str | None = None


class _JsonFrame(msgspec.Struct):
    name: str
    filename: str
    line: Number = 0
    module: str | None = None
    locals: list[_JsonLocal] | None = None


class _JsonThread(msgspec.Struct):
    pid: Number
    frames: list[_JsonFrame]
    thread_name: str | None = None
    os_thread_id: int | None = None
    active: bool = False
    owns_gil: bool = False


def recognises(head: bytes) -> bool:
    return bool(_START.match(head))


def read(data: bytes, _: Origin) -> Iterator[ProcessDump]:
    for text in _BETWEEN.split(data):
        try:
            threads = msgspec.json.decode(text, type=list[_JsonThread])
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Refusal(f"is damaged py-spy JSON ({error}).", "Dump it again.") from error
        check_threads(len(threads))
        if threads:
            yield _dump(threads[::-1])


def _dump(threads: list[_JsonThread]) -> ProcessDump:
    pid = threads[0].pid
    with_pid_as_id = [thread for thread in threads if thread.os_thread_id == pid]
    main = with_pid_as_id[0] if with_pid_as_id else threads[0]
    raw = [_raw(thread, main=thread is main) for thread in threads]
    return ProcessDump((), "py-spy", sample_of(raw), pid)


def _raw(thread: _JsonThread, main: bool) -> RawThread:
    check_depth(len(thread.frames))
    state = "R" if thread.active else "S"
    start = ThreadStart("py-spy", name=thread.thread_name or "", state=state, holds_gil=thread.owns_gil)
    locals_by_index = {}
    for index, frame in enumerate(thread.frames):
        if frame.locals:
            locals_by_index[index] = {local.name: local.repr or "" for local in frame.locals}
    return RawThread(start, tuple(map(_frame, thread.frames)), locals_by_index, main)


def _frame(frame: _JsonFrame) -> Frame:
    line = max(frame.line, 0)
    if frame.module is not None and not frame.filename.endswith(".py"):
        return native_frame(frame.name, frame.filename, line)
    return Frame(frame.name, frame.filename, line)
