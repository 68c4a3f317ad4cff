"""The exception that a process's main thread is handling, or died of."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.agent.memory.interpreter import Interpreter, SourceLine
from stacktree.agent.memory.objects import EXCEPTION, STR
from stacktree.agent.memory.raw import require

_MAX_CHAIN = 2000
_MAX_MESSAGE = 200
_TOP_LEVEL = ("<module>", "_run_module_as_main")


class Raised(NamedTuple):
    type: str
    message: str
    place: SourceLine | None
    fatal: bool


def current(python: Interpreter, thread: int) -> Raised | None:
    """Return the exception that the thread is handling, or else the one that has ended the program."""
    if handled := _being_handled(python, thread):
        return _describe(python, _cause_of_exit(python, handled), fatal=False)
    last = python.in_sys("last_value")
    if not python.is_a(last, EXCEPTION):
        return None
    # pytest and notebooks set `sys.last_value` too, but they catch the exception below the top level.
    traceback = _traceback(python, last)
    if traceback and _place(python, traceback[0]).function in _TOP_LEVEL:
        return _describe(python, last, fatal=True)
    return None


def _being_handled(python: Interpreter, thread: int) -> int:
    """Return the exception of the innermost `except` block that the thread is in, or 0."""
    layout, memory = python.layout, python.memory
    item = memory.word(thread + layout.thread_handling)
    for _ in range(_MAX_CHAIN):
        if not item:
            break
        value = memory.word(item + layout.handling_value)
        if python.is_a(value, EXCEPTION):
            return value
        item = memory.word(item + layout.handling_previous)
    return 0


def _cause_of_exit(python: Interpreter, exception: int) -> int:
    """Return the error that a handler answered with `sys.exit`, or else the exception itself."""
    context = python.memory.word(exception + python.layout.exception_traceback + 8)
    if python.type_name(exception) == "SystemExit" and python.is_a(context, EXCEPTION):
        return context
    return exception


def _describe(python: Interpreter, exception: int, fatal: bool) -> Raised:
    arguments = python.items(python.memory.word(exception + 24), 4)
    message = ", ".join(python.text(argument) for argument in arguments if python.is_a(argument, STR))
    traceback = _traceback(python, exception)
    place = _place(python, traceback[-1]) if traceback else None
    return Raised(python.type_name(exception), message[:_MAX_MESSAGE], place, fatal)


def _traceback(python: Interpreter, exception: int) -> list[int]:
    """Return the entries of the exception's traceback, the outermost first."""
    found: list[int] = []
    entry = python.memory.word(exception + python.layout.exception_traceback)
    while entry and python.type_name(entry) == "traceback":
        require(len(found) < _MAX_CHAIN)
        found.append(entry)
        entry = python.memory.word(entry + 16)
    return found


def _place(python: Interpreter, entry: int) -> SourceLine:
    frame, offset, line = python.memory.unpack("24xQii", entry)
    if python.layout.minor >= 11:
        frame = python.memory.word(frame + 24)
    place = python.place(python.value_in(frame + python.layout.frame_code), offset)
    return place._replace(line=line) if line > 0 else place
