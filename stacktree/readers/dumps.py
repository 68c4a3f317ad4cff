"""One look at one process, whichever tool took it."""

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


class Dump(msgspec.Struct, frozen=True, gc=False):
    label: Label
    tool: Tool
    sample: Sample
    pid: int | None = None
    program: str = ""
    parent: int | None = None
    main_thread: str = ""  # its id tells processes apart where no pid is given
    prefix: str = ""  # of its first line, which may hold the time

    @property
    def is_a_look(self) -> bool:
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
    """Whether a stack, as printed, is a main thread's."""
    outward = reversed(frames) if syntax in LEAF_FIRST else frames
    root = next((frame for frame in outward if frame.kind == "python" or syntax == "debugger"), None)
    return root is not None and root.function in _ROOTS


def sample_of(threads: list[RawThread]) -> Sample:
    built: list[Thread] = []
    values: list[Value] = []
    for raw in threads:
        start = raw.start
        thread = _thread(raw.frames, start.syntax, start.name, raw.main, start.state, start.holds_gil)
        if raw.locals:
            depths = {index: depth for depth, index in enumerate(_kept(raw.frames, start.syntax))}
            chosen = _choose(thread, {depths[at]: known for at, known in raw.locals.items() if at in depths})
            thread = msgspec.structs.replace(thread, variables=tuple((depth, name) for depth, name, _ in chosen))
            values += [value for _, _, value in chosen]
        built.append(thread)
    return Sample(_view(tuple(built)), tuple(values))


_view = lru_cache(maxsize=128)(View)


@lru_cache(maxsize=256)
def _thread(frames: tuple[Frame, ...], syntax: Syntax, name: str, main: bool, state: str, holds_gil: bool) -> Thread:
    return Thread(tuple(frames[index] for index in _kept(frames, syntax)), name, main, state, holds_gil=holds_gil)


def _kept(frames: tuple[Frame, ...], syntax: Syntax) -> list[int]:
    """Their indices, outermost first. How many nameless frames a library has in a row is chance."""
    order = range(len(frames))[:: -1 if syntax in LEAF_FIRST else 1]
    # What starts the interpreter says nothing, and would keep stacks with and without native frames apart.
    root = next((place for place, index in enumerate(order) if frames[index].kind == "python"), 0)
    kept: list[int] = []
    for index in order[root:]:
        if not (kept and frames[index].function == UNKNOWN and frames[index] == frames[kept[-1]]):
            kept.append(index)
    return kept


def _choose(thread: Thread, known: dict[int, dict[str, str]]) -> list[tuple[int, str, Value]]:
    """The same few numbers that `attach` keeps, so that a report is as safe to share."""
    from stacktree.agent.sample import pyspy, variables

    frames = [
        pyspy.Frame(each.function, each.file, each.line, known.get(at, {})) for at, each in enumerate(thread.frames)
    ]
    return variables.choose(frames, strings=False)
