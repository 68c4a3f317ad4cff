"""What one look at one process shows.

A `View` holds what ranks have in common and is shared between them; a `Sample` adds one rank's numbers.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import msgspec

Value = int | bool | str
FrameKind = Literal["python", "native", "device"]
Condition = Literal["alive", "stopped", "traced", "uninterruptible", "zombie", "gone"]


class Frame(msgspec.Struct, frozen=True, cache_hash=True, array_like=True, gc=False):
    function: str
    file: str = ""  # for a native frame without a source file, its library
    line: int = 0  # 0: unknown
    kind: FrameKind = "python"


class Thread(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    frames: tuple[Frame, ...]  # outermost first
    name: str = ""
    main: bool = False
    state: str = ""  # the kernel's letter (R, S, D, T); empty if unknown
    wchan: str = ""  # the kernel function it sleeps in, and `under jaxlib` if JAX's runtime has called that
    holds_gil: bool = False
    # Frame index and name of each local, and of each integer that a frame reaches: `STEP`, `self.state.global_step`.
    variables: tuple[tuple[int, str], ...] = ()  # `Sample` has the values


class View:
    """The threads of a process. Not a Struct, so that files can store it as an index into a table."""

    __slots__ = ("_hash", "condition", "problem", "threads")

    def __init__(self, threads: tuple[Thread, ...] = (), condition: Condition = "alive", problem: str = "") -> None:
        self.threads = threads
        self.condition = condition
        self.problem = problem  # why there are no frames, or how the process ended
        self._hash = hash((threads, condition, problem))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, View):
            return NotImplemented
        return (self.threads, self.condition, self.problem) == (other.threads, other.condition, other.problem)

    def __repr__(self) -> str:
        return f"View({self.threads!r}, {self.condition!r}, {self.problem!r})"


class Usage(NamedTuple):
    """What a thread did since the sample before."""

    cpu_ms: int
    wakeups: int
    io_bytes: int


USAGE_WIDTH = len(Usage._fields)


class Background(NamedTuple):
    """What a process did outside its Python threads since the sample before."""

    io_bytes: int = 0  # of native threads, and of children that have ended
    socket_wakeups: int = 0  # of native threads that wait on a socket
    reaped_ms: int = 0  # CPU time of children that have ended; at least 1 if any has


class Sample(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    view: View
    values: tuple[Value, ...] = ()  # of every thread's `variables`, end to end
    usage: tuple[int, ...] = ()  # every thread's `Usage`, end to end; -1 or absent where unknown
    native_ms: int = -1  # CPU time of the threads that have no Python frames; -1 if unknown
    slept: tuple[int, ...] = ()  # of every thread, in tenths of a second; -1 or absent where unknown
    background: tuple[int, ...] = ()  # a `Background`; absent if it is all zero or unknown

    def locals_of(self, thread: int) -> dict[tuple[int, str], Value]:
        start = sum(len(earlier.variables) for earlier in self.view.threads[:thread])
        return dict(zip(self.view.threads[thread].variables, self.values[start:], strict=False))

    def slept_of(self, thread: int) -> float | None:
        """Return the seconds for which a blocked thread has not run. Its wait may be older: timers wake it."""
        tenths = self.slept[thread] if thread < len(self.slept) else -1
        return tenths / 10 if tenths >= 0 else None

    def in_background(self) -> Background:
        return Background(*self.background[: len(Background._fields)])

    def usage_of(self, thread: int) -> Usage | None:
        numbers = self.usage[thread * USAGE_WIDTH : (thread + 1) * USAGE_WIDTH]
        return Usage(*numbers) if len(numbers) == USAGE_WIDTH and numbers[0] >= 0 else None
