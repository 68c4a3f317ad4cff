"""What a thread is doing in one sample: walk outward from its leaf to the first frame that says."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import msgspec

from stacktree.analysis.rules import Match, Rules, bare_name
from stacktree.analysis.rules.states import DEFERRED, POINT_TO_POINT, STATES, Role
from stacktree.model.snapshot import Sources
from stacktree.model.stacks import Frame, Thread
from stacktree.model.states import State
from stacktree.model.tree import Location

FrameKey = tuple[str, str, int]
_INSTALL_PREFIX = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python\d[\d.]*t?)/")
_WAIT = re.compile(r"(?<![\w.])(\w+)\.[Ww]ait\(")
_POSTING = re.compile(r"\b[Ii](s?send|recv)\(")
_CONSOLE_SCRIPT = re.compile(r"sys\.exit\([\w.]+\(\)\)")
_POSTING_REACH = 40  # lines
# A thread that sleeps in one of these is in no collective, whatever its frames say.
_NEVER_COMMUNICATION = frozenset({State.PIPE, State.FILE_IO, State.FILE_LOCK, State.SUBPROCESS, State.DISK_WAIT})
# mpi4py's calls for objects. Not the reductions: the first of those keeps the GIL while it copies the communicator.
_WAIT_WITHOUT_GIL = frozenset({"bcast", "gather", "scatter", "allgather", "alltoall", "send", "recv"})


class Activity(msgspec.Struct, frozen=True):
    state: State
    depth: int  # frames down to the communication call; those below it are the library's business
    block: State | None = None  # the state of role `block` that the thread sleeps in, if any
    operation: str = ""
    peer: tuple[str, ...] = ()  # the locals or arguments that may name the other rank

    @property
    def role(self) -> Role:
        return STATES[self.state].role

    @property
    def waits(self) -> bool:
        return self.role in ("peers", "device")

    @property
    def deferred(self) -> bool:
        """The call that started the operation has returned, so others may be under way too."""
        return self.state in DEFERRED or bool(_POSTING.search(f"{self.operation}("))

    @property
    def label(self) -> str:
        if self.state in DEFERRED or not (self.waits and self.operation):
            return STATES[self.state].label
        return self.operation


class Reader:
    """Reads meaning into frames and threads, once for each distinct one."""

    def __init__(self, rules: Rules, sources: Sources) -> None:
        self.rules = rules
        self._sources = sources
        self.locate = cache(self._locate)
        self.key = cache(frame_key)
        self.activity = cache(self._activity)
        self.locations = cache(self._locations)
        self.site = cache(self._site)
        self._match = cache(self._find_match)
        self._is_library = cache(rules.is_library)
        self._kernel_state = cache(rules.kernel_state)

    def place(self, thread: Thread) -> tuple[FrameKey, ...]:
        """Equal for threads at the same line through the same calls."""
        return tuple(map(self.key, thread.frames[: self.activity(thread).depth]))

    def _computes_in_own_line(self, thread: Thread) -> bool:
        """A call with no frame that holds the GIL may be at its arguments, or pickle them."""
        return thread.holds_gil and thread.state == "R" and not self.locate(thread.frames[-1]).library

    def _site(self, thread: Thread) -> int | None:
        """The index of the frame to show: the innermost of the user's own, else the deepest that matters."""
        depth = self.activity(thread).depth
        stack = self.locations(thread)[:depth]
        program = _installed_program(stack)
        own = (
            at for at in reversed(range(depth)) if not stack[at].library or (program and _package(stack[at]) == program)
        )
        compiled = (index for index in reversed(range(depth)) if thread.frames[index].line)  # a C program's own
        return next(own, next(compiled, depth - 1 if depth else None))

    def statement(self, frame: Frame) -> str:
        """Its source, with `request.wait()` spelled out as `irecv(...).wait()` if only one line sets `request`."""
        source = self.locate(frame).source
        if not (waited := _WAIT.search(source)):
            return source
        known, start = self._sources[frame.file], f"{waited[1]} = "
        earlier = (known.get(line, "") for line in range(frame.line - _POSTING_REACH, frame.line))
        calls = {text.removeprefix(start) for text in earlier if text.startswith(start)}
        return f"{min(calls)}.wait()" if len(calls) == 1 and _POSTING.search(min(calls)) else source

    def _locations(self, thread: Thread) -> tuple[Location, ...]:
        return tuple(map(self.locate, thread.frames))

    def _locate(self, frame: Frame) -> Location:
        path = _INSTALL_PREFIX.sub("", frame.file, count=1)
        generated = frame.file.startswith("<frozen") or frame.file == "<string>"
        library = path != frame.file or generated or frame.kind != "python" or self._is_library(frame.file)
        source = self._sources.get(frame.file, {}).get(frame.line, "")
        return Location(frame.function, frame.file, frame.line, path, source, library, frame.kind)

    def _find_match(self, frame: Frame, is_leaf: bool) -> list[Match]:
        return self.rules.matches(frame, self.statement(frame), is_leaf)

    def _matches(self, thread: Thread) -> Iterator[tuple[int, Match, bool]]:
        """From the leaf outward: depth, match, and whether the user's code runs below that frame."""
        under_user_code = under_python = False
        for depth in range(len(thread.frames), 0, -1):
            frame = thread.frames[depth - 1]
            for match in self._match(frame, not under_python):
                yield depth, match, under_user_code
            under_python |= frame.kind == "python"
            under_user_code |= not self.locate(frame).library

    def _activity(self, thread: Thread) -> Activity:
        kernel = State.DISK_WAIT if thread.state == "D" else self._kernel_state(thread.wchan)
        block: State | None = None
        matches = self._matches(thread)
        for depth, match, under_user_code in matches:
            state = match.state
            role = STATES[state].role
            if role == "task" and match.rule.file and _is_being_imported(thread.frames[:depth]):
                continue
            if role == "task":
                return Activity(state, len(thread.frames), _block(block, kernel), match.operation)
            if under_user_code:
                continue  # a hook or a dataset has been called back: the library is not what holds us
            if role == "block":
                # Queue.get says more than the Condition.wait below it, but a process Barrier runs a thread's code.
                block = block if (block, state) == (State.PROCESS_LOCK, State.LOCK) else state
            elif role == "idle":
                if block or depth == len(thread.frames) or kernel is State.SLEEP:
                    return Activity(state, len(thread.frames))
            elif role == "unknown":
                return Activity(state, len(thread.frames))
            elif match.operation in _WAIT_WITHOUT_GIL and self._computes_in_own_line(thread):
                break
            elif kernel not in _NEVER_COMMUNICATION or state is State.RENDEZVOUS:
                return _outermost_call(depth, match, matches)
        block = _block(block, kernel)
        state = block or (State.RUNNING if thread.state == "R" else kernel or State.UNKNOWN)
        return Activity(state, len(thread.frames), block)


def frame_key(frame: Frame) -> FrameKey:
    """The same across install prefixes, and for qualified and bare names."""
    return bare_name(frame), frame.file.rpartition("/")[2], frame.line


def _is_being_imported(frames: tuple[Frame, ...]) -> bool:
    """Return whether the last frame is run by the import of its own file, which is not yet that file's task."""
    return any(frame.function == "<module>" and frame.file == frames[-1].file for frame in frames[1:])


def _installed_program(stack: tuple[Location, ...]) -> str | None:
    """The package that a console script or `python -m` runs, which is the user's program as much as a script is."""
    if not all(each.library or _launches(each) for each in stack):
        return None
    return next(filter(None, map(_package, stack)), None)


def _launches(location: Location) -> bool:
    return location.function == "<module>" and bool(_CONSOLE_SCRIPT.fullmatch(location.source))


def _package(location: Location) -> str:
    return location.path.partition("/")[0] if "-packages/" in location.file and location.kind == "python" else ""


def _block(from_frames: State | None, from_kernel: State | None) -> State | None:
    vague = from_frames in (None, State.FILE_IO, State.SOCKET_IO)  # a file can be a pipe, and a `connect` a database's
    if from_kernel is State.DISK_WAIT or (from_kernel and vague and STATES[from_kernel].role == "block"):
        return from_kernel
    return from_frames


def _outermost_call(depth: int, match: Match, outer: Iterator[tuple[int, Match, bool]]) -> Activity:
    """The call that the user made: `broadcast_object_list`, not the `broadcast` or the `wait` inside it."""
    for outer_depth, outer_match, under_user_code in outer:
        state = outer_match.state
        if under_user_code:
            break
        if state is State.EXITING:
            return Activity(state, outer_depth, operation=outer_match.operation)
        built_of_messages = state is State.COLLECTIVE and match.state in POINT_TO_POINT
        deferred = match.state in DEFERRED and STATES[state].role == "peers"
        if state == match.state or deferred or built_of_messages:
            depth, match = outer_depth, outer_match
    return Activity(match.state, depth, operation=match.operation, peer=match.rule.peer)
