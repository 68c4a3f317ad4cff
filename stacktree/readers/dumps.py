"""The stacks of one process at one time, whichever tool took them."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from stacktree.model.stacks import Frame, Sample, Thread, Value, View
from stacktree.readers.formats.native import UNKNOWN
from stacktree.readers.formats.tokens import LEAF_FIRST, Syntax, ThreadStart
from stacktree.readers.identity.labels import Label

# From the most telling to the least. Only dumps of one tool can be compared over time.
Tool = Literal["py-spy", "pystack", "faulthandler", "python", "debugger", "traceback", "flight-recorder"]
_ROOTS = frozenset({"<module>", "_run_module_as_main", "_shutdown", "_start", "main", "Py_BytesMain"})


class ProcessDump(msgspec.Struct, frozen=True, gc=False):
    label: Label
    tool: Tool
    sample: Sample
    pid: int | None = None
    program: str = ""
    parent: int | None = None
    main_thread: str = ""  # its id tells processes apart where no pid is given
    prefix: str = ""  # of its first line, which may hold the time

    @property
    def can_be_a_sample(self) -> bool:
        """Return whether it can be a sample. A thread that raises or prints its own stack twice has run in between."""
        if self.tool == "python":
            return bool(self.main_thread)
        return self.tool not in ("traceback", "flight-recorder")


class RawThread(NamedTuple):
    start: ThreadStart
    frames: tuple[Frame, ...]  # as printed
    locals: dict[int, dict[str, str]]  # by index into `frames`, as printed
    main: bool


def starts_the_program(syntax: Syntax, frames: tuple[Frame, ...]) -> bool:
    """Return whether a stack, as printed, is a main thread's."""
    outermost_first = reversed(frames) if syntax in LEAF_FIRST else frames
    for frame in outermost_first:
        if frame.kind == "python" or syntax == "debugger":
            return frame.function in _ROOTS
    return False


def sample_of(threads: list[RawThread]) -> Sample:
    built: list[Thread] = []
    values: list[Value] = []
    for raw in threads:
        start = raw.start
        thread = _thread(raw.frames, start.syntax, start.name, raw.main, start.state, start.holds_gil)
        if raw.locals:
            chosen = _chosen_locals(raw, thread)
            variables = tuple((depth, name) for depth, name, _ in chosen)
            thread = msgspec.structs.replace(thread, variables=variables)
            values += [value for _, _, value in chosen]
        built.append(thread)
    return Sample(_view(tuple(built)), tuple(values))


_view = lru_cache(maxsize=128)(View)


@lru_cache(maxsize=256)
def _thread(frames: tuple[Frame, ...], syntax: Syntax, name: str, main: bool, state: str, holds_gil: bool) -> Thread:
    kept = tuple(frames[index] for index in _kept_indices(frames, syntax))
    return Thread(kept, name, main, state, holds_gil=holds_gil)


def _kept_indices(frames: tuple[Frame, ...], syntax: Syntax) -> list[int]:
    """Return the indices of the frames that are kept, outermost first."""
    order = range(len(frames))
    if syntax in LEAF_FIRST:
        order = order[::-1]
    # What starts the interpreter says nothing, and would keep stacks with and without native frames apart.
    for depth, index in enumerate(order):
        if frames[index].kind == "python":
            order = order[depth:]
            break
    kept = []
    previous = None
    for index in order:
        frame = frames[index]
        # How many nameless frames a library has in a row is chance.
        is_repeat = frame.function == UNKNOWN and frame == previous
        if not is_repeat:
            kept.append(index)
        previous = frame
    return kept


def _chosen_locals(raw: RawThread, thread: Thread) -> list[tuple[int, str, Value]]:
    """Return (depth, name, value) of the same few numbers that `attach` keeps, so a report is as safe to share."""
    from stacktree.agent.sample import pyspy, variables

    frames = []
    for index, frame in zip(_kept_indices(raw.frames, raw.start.syntax), thread.frames, strict=True):
        frames.append(pyspy.PySpyFrame(frame.function, frame.file, frame.line, raw.locals.get(index, {})))
    return variables.choose(frames, strings=False)
