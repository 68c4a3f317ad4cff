"""What a thread is doing in one sample: walk outward from its leaf to the first frame that says."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import msgspec

from stacktree.analysis.rules import Match, Rules, bare_name
from stacktree.analysis.rules.states import DEFERRED, POINT_TO_POINT, STATES, Role
from stacktree.model.snapshot import Sources
from stacktree.model.stacks import Frame, Thread
from stacktree.model.states import State
from stacktree.model.tree import Location

FrameKey = tuple[str, str, int]  # the function, the last part of its path, and the line
_INSTALL_PREFIX = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python\d[\d.]*t?)/")
_WAIT = re.compile(r"(?<![\w.])(\w+)\.[Ww]ait\(")
_ASYNC_SEND_OR_RECV = re.compile(r"\b[Ii](s?send|recv)\(")
_CONSOLE_SCRIPT = re.compile(r"sys\.exit\([\w.]+\(\)\)")
_REQUEST_REACH = 40  # how many lines above `request.wait()` the request is looked for
# A thread that sleeps in one of these is in no collective, whatever its frames say.
_NEVER_COMMUNICATION = frozenset({State.PIPE, State.FILE_IO, State.FILE_LOCK, State.SUBPROCESS, State.DISK_WAIT})
# mpi4py's calls for objects. Not the reductions: the first of those keeps the GIL while it copies the communicator.
_WAIT_WITHOUT_GIL = frozenset({"bcast", "gather", "scatter", "allgather", "alltoall", "send", "recv"})


class Activity(msgspec.Struct, frozen=True):
    """What a thread is doing."""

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
        """Whether it waits for other ranks or for the GPU."""
        return self.role in ("peers", "device")

    @property
    def deferred(self) -> bool:
        """Whether the call that started the operation has returned. Then others may be under way too."""
        return self.state in DEFERRED or bool(_ASYNC_SEND_OR_RECV.search(f"{self.operation}("))

    @property
    def label(self) -> str:
        """Its name in a table: `all_reduce`, `data loading`."""
        in_named_call = self.waits and self.operation
        if in_named_call and self.state not in DEFERRED:
            return self.operation
        return STATES[self.state].label


class _FrameMatch(NamedTuple):
    """A rule that matches one frame of a stack."""

    depth: int  # of the frame; the outermost has 1
    match: Match
    calls_user_code: bool  # the user's code runs below this frame


class StackReader:
    """Finds out what frames and threads mean, once for each distinct one."""

    def __init__(self, rules: Rules, sources: Sources) -> None:
        self.rules = rules
        self._sources = sources
        self.locate = cache(self._locate)
        self.key = cache(frame_key)
        self.activity = cache(self._activity)
        self.locations = cache(self._locations)
        self.site = cache(self._site)
        self._frame_matches = cache(self._match_frame)
        self._is_library = cache(rules.is_library)
        self._wchan_state = cache(rules.kernel_state)

    def place(self, thread: Thread) -> tuple[FrameKey, ...]:
        """Return a key that is equal for threads that came to the same line through the same calls."""
        depth = self.activity(thread).depth
        return tuple(map(self.key, thread.frames[:depth]))

    def statement(self, frame: Frame) -> str:
        """Return the frame's source. `request.wait()` becomes `irecv(...).wait()` if only one line sets `request`."""
        source = self.locate(frame).source
        wait = _WAIT.search(source)
        if not wait:
            return source
        calls = self._assigned_above(frame, variable=wait[1])
        if len(calls) != 1:
            return source
        (call,) = calls
        return f"{call}.wait()" if _ASYNC_SEND_OR_RECV.search(call) else source

    def _assigned_above(self, frame: Frame, variable: str) -> set[str]:
        """Return the expressions that the lines above the frame's assign to the variable."""
        statements = self._sources[frame.file]
        start = f"{variable} = "
        expressions = set()
        for line in range(frame.line - _REQUEST_REACH, frame.line):
            statement = statements.get(line, "")
            if statement.startswith(start):
                expressions.add(statement.removeprefix(start))
        return expressions

    def _site(self, thread: Thread) -> int | None:
        """Return the index of the frame to show: the innermost of the user's own, else the deepest that matters."""
        depth = self.activity(thread).depth
        stack = self.locations(thread)[:depth]
        program = _installed_program(stack)
        for index in reversed(range(depth)):
            in_program = program and _package(stack[index]) == program
            if in_program or not stack[index].library:
                return index
        for index in reversed(range(depth)):
            if thread.frames[index].line:  # in a C program, its own frames have lines
                return index
        return depth - 1 if depth else None

    def _locations(self, thread: Thread) -> tuple[Location, ...]:
        return tuple(map(self.locate, thread.frames))

    def _locate(self, frame: Frame) -> Location:
        path = _INSTALL_PREFIX.sub("", frame.file, count=1)
        installed = path != frame.file
        library = installed or _has_no_python_file(frame) or self._is_library(frame.file)
        source = self._sources.get(frame.file, {}).get(frame.line, "")
        return Location(frame.function, frame.file, frame.line, path, source, library, frame.kind)

    def _match_frame(self, frame: Frame, is_leaf: bool) -> list[Match]:
        return self.rules.matches(frame, self.statement(frame), is_leaf)

    def _matches(self, thread: Thread) -> Iterator[_FrameMatch]:
        """Yield the rules that match the thread's frames, from the leaf outward."""
        calls_user_code = calls_python = False
        for depth in range(len(thread.frames), 0, -1):
            frame = thread.frames[depth - 1]
            is_leaf = not calls_python
            for match in self._frame_matches(frame, is_leaf):
                yield _FrameMatch(depth, match, calls_user_code)
            calls_python |= frame.kind == "python"
            calls_user_code |= not self.locate(frame).library

    def _activity(self, thread: Thread) -> Activity:
        """Return what the innermost telling frame says. A block, such as a lock, tells only if nothing else does."""
        kernel = self._kernel_state(thread)
        full_depth = len(thread.frames)
        block: State | None = None
        matches = self._matches(thread)
        for found in matches:
            if not _applies(found, thread):
                continue
            state = found.match.state
            role = STATES[state].role
            if role == "task":
                return Activity(state, full_depth, _best_block(block, kernel), found.match.operation)
            if role == "unknown":
                return Activity(state, full_depth)
            if role == "block":
                block = _outer_block(block, state)
            elif role == "idle":
                if _is_asleep(block, kernel, in_last_frame=found.depth == full_depth):
                    return Activity(state, full_depth)
            elif self._computes_before_call(thread, found.match):
                break
            elif _may_communicate(state, kernel):
                return _outermost_call(found, matches)
        return _blocked_or_running(thread, block, kernel)

    def _kernel_state(self, thread: Thread) -> State | None:
        """Return what the kernel says that the thread sleeps on."""
        if thread.state == "D":
            return State.DISK_WAIT
        return self._wchan_state(thread.wchan)

    def _computes_before_call(self, thread: Thread, match: Match) -> bool:
        """Return whether the thread still computes or pickles the arguments of a call that has no frame."""
        if match.operation not in _WAIT_WITHOUT_GIL:
            return False
        computes = thread.holds_gil and thread.state == "R"
        return computes and not self.locate(thread.frames[-1]).library


def frame_key(frame: Frame) -> FrameKey:
    """Return a key that is the same across install prefixes, and for qualified and bare names."""
    file_name = frame.file.rpartition("/")[2]
    return bare_name(frame), file_name, frame.line


def _has_no_python_file(frame: Frame) -> bool:
    generated = frame.file.startswith("<frozen") or frame.file == "<string>"
    return generated or frame.kind != "python"


def _installed_program(stack: tuple[Location, ...]) -> str:
    """Return the package that a console script or `python -m` runs. It is the user's program as much as a script is."""
    for location in stack:
        if not location.library and not _is_console_script(location):
            return ""
    for location in stack:
        if package := _package(location):
            return package
    return ""


def _is_console_script(location: Location) -> bool:
    return location.function == "<module>" and bool(_CONSOLE_SCRIPT.fullmatch(location.source))


def _package(location: Location) -> str:
    """Return the installed package that the line belongs to, or ""."""
    if location.kind != "python" or "-packages/" not in location.file:
        return ""
    return location.path.partition("/")[0]


def _applies(found: _FrameMatch, thread: Thread) -> bool:
    """Return whether a matching frame says what the thread does now."""
    if STATES[found.match.state].role != "task":
        return not found.calls_user_code  # in a hook or a dataset, the library that called it is not what holds it
    if not found.match.rule.file:
        return True
    return not _is_being_imported(thread.frames[: found.depth])


def _is_being_imported(frames: tuple[Frame, ...]) -> bool:
    """Return whether the last frame is run by the import of its own file, which is not yet that file's task."""
    file = frames[-1].file
    return any(frame.function == "<module>" and frame.file == file for frame in frames[1:])


def _is_asleep(block: State | None, kernel: State | None, in_last_frame: bool) -> bool:
    """Return whether a thread under an idle loop's frame is asleep. Otherwise that loop may be running a task."""
    return in_last_frame or block is not None or kernel is State.SLEEP


def _may_communicate(state: State, kernel: State | None) -> bool:
    """Return whether the kernel's state allows the wait that the frames show."""
    return state is State.RENDEZVOUS or kernel not in _NEVER_COMMUNICATION


def _outer_block(inner: State | None, outer: State) -> State:
    """Return the block that says more. That is the outer one: `Queue.get`, not the `Condition.wait` below it."""
    if inner is State.PROCESS_LOCK and outer is State.LOCK:
        return inner  # the Barrier of processes runs the code of the Barrier of threads
    return outer


def _best_block(from_frames: State | None, from_kernel: State | None) -> State | None:
    """Return what the thread sleeps on. The frames decide, unless they are vague or the thread is in D state."""
    if from_kernel is State.DISK_WAIT:
        return from_kernel
    if from_kernel is None or STATES[from_kernel].role != "block":
        return from_frames
    vague = from_frames in (None, State.FILE_IO, State.SOCKET_IO)  # a file can be a pipe, and a `connect` a database's
    return from_kernel if vague else from_frames


def _blocked_or_running(thread: Thread, from_frames: State | None, from_kernel: State | None) -> Activity:
    """Return the activity of a thread whose frames show neither a task nor a wait for peers."""
    depth = len(thread.frames)
    if block := _best_block(from_frames, from_kernel):
        return Activity(block, depth, block)
    if thread.state == "R":
        return Activity(State.RUNNING, depth)
    return Activity(from_kernel or State.UNKNOWN, depth)


def _outermost_call(call: _FrameMatch, callers: Iterator[_FrameMatch]) -> Activity:
    """Return the call that the user made: `broadcast_object_list`, not the `broadcast` or the `wait` inside it."""
    for caller in callers:
        if caller.calls_user_code:
            break
        if caller.match.state is State.EXITING:
            return Activity(State.EXITING, caller.depth, operation=caller.match.operation)
        if _is_part_of(call.match.state, caller.match.state):
            call = caller
    match = call.match
    return Activity(match.state, call.depth, operation=match.operation, peer=match.rule.peer)


def _is_part_of(inner: State, outer: State) -> bool:
    """Return whether the inner call is only a step of the outer one."""
    if inner in POINT_TO_POINT and outer is State.COLLECTIVE:
        return True  # a collective that is built of messages
    if inner in DEFERRED and STATES[outer].role == "peers":
        return True
    return inner == outer
