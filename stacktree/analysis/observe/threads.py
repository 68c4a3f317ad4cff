"""Which of a process's threads matters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.motion import Glimpse
from stacktree.analysis.rules import bare_name
from stacktree.model.snapshot import Process
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.model.states import State

Entry = tuple[str, str]  # the function that a thread was started to run, and its file
_NO_INTERPRETER = "Failed to find a python interpreter"  # py-spy's words
_THREAD_STARTERS = ("threading.py", "thread.py")


class ThreadChooser:
    """The main thread, unless the job as a whole shows that it communicates from another."""

    def __init__(self, reader: Reader, views: Collection[View]) -> None:
        self._reader = reader
        self._runs_script = any(_in_script(thread) for view in views for thread in view.threads)
        waiting = [
            (index == main_index(view), thread)
            for view in views
            for index, thread in enumerate(view.threads)
            if reader.activity(thread).waits
        ]
        self._main_communicates = any(is_main for is_main, _ in waiting)
        self._working = {self._entry(thread) for is_main, thread in waiting if not is_main} - {None}
        mains = (thread for view in views for thread in view.threads if thread.main)
        self._task_loops = {thread.frames for thread in mains if reader.activity(thread).state is State.IDLE}
        self.choose = cache(self._choose)

    def follow(self, samples: Sequence[Sample]) -> list[Glimpse]:
        """Return the thread that matters in each sample that has one."""
        chosen = ((sample, number, self.choose(sample.view)) for number, sample in enumerate(samples))
        return [Glimpse(sample, number, position) for sample, number, position in chosen if position is not None]

    def has_left_script(self, view: View, thread: Thread) -> bool:
        """An exit handler is the root of the main thread's stack. Pasted stacks, which have no state, may be cut."""
        if _NO_INTERPRETER in view.problem:  # as in MPI_Finalize, which runs after Python has shut down
            return self._runs_script
        in_python = any(frame.kind == "python" for frame in thread.frames)
        return self._runs_script and thread.main and bool(thread.state) and in_python and not _in_script(thread)

    def _choose(self, view: View) -> int | None:
        main = main_index(view)
        if main is None:
            return None
        chosen = self._training_thread(view, main)
        if self._reader.activity(view.threads[chosen]).state is not State.BACKWARD:
            return chosen
        # With a GPU, backward runs on a thread that C++ started.
        others = [index for index in self._others_at_work(view, main) if index != chosen]
        return next((index for index in others if self._started_by_c(view.threads[index])), chosen)

    def _training_thread(self, view: View, main: int) -> int:
        activity, frames = self._reader.activity(view.threads[main]), view.threads[main].frames
        if not frames or activity.state is State.BACKWARD:
            return main
        others = self._others_at_work(view, main)
        idle = activity.state is State.IDLE
        joins = activity.block is State.JOIN and activity.state is not State.EXITING
        stands_by = bool(activity.block) or self._serves_a_call(frames)
        if idle or joins or (stands_by and not self._main_communicates):
            working = [index for index in others if self._entry(view.threads[index]) in self._working]
            if working:
                return max(working, key=lambda index: self._reader.activity(view.threads[index]).waits)
        if self._main_communicates:
            return main
        if idle:
            return next((index for index in others if not _is_empty_event_loop(view.threads[index])), main)
        return others[0] if joins and len(others) == 1 else main

    def _serves_a_call(self, frames: tuple[Frame, ...]) -> bool:
        """Return whether it is called from where other main threads idle, as when Ray Train polls a worker."""
        return any(frames[: len(loop)] == loop for loop in self._task_loops)

    def _others_at_work(self, view: View, main: int) -> list[int]:
        return [
            index
            for index, thread in enumerate(view.threads)
            if index != main and thread.frames and self._reader.activity(thread).state is not State.IDLE
        ]

    def _entry(self, thread: Thread) -> Entry | None:
        keys = (self._reader.key(frame) for frame in thread.frames if frame.kind == "python")
        return next(((function, file) for function, file, _ in keys if file not in _THREAD_STARTERS), None)

    def _started_by_c(self, thread: Thread) -> bool:
        root = next((frame for frame in thread.frames if frame.kind == "python"), None)
        return root is not None and self._reader.key(root)[1] not in _THREAD_STARTERS


def _is_empty_event_loop(thread: Thread) -> bool:
    return [bare_name(frame) for frame in thread.frames[-2:]] == ["_run_once", "select"]


def _in_script(thread: Thread) -> bool:
    return thread.main and any(frame.function == "<module>" for frame in thread.frames)


def main_index(view: View) -> int | None:
    marked = (index for index, thread in enumerate(view.threads) if thread.main)
    with_frames = (index for index, thread in enumerate(view.threads) if thread.frames)
    return next(marked, next(with_frames, 0 if view.threads else None))


def follow_threads(process: Process) -> list[list[Glimpse]]:
    """Return the glimpses of each thread of the last sample. A thread has no id here, so its name stands for one."""
    seen: dict[tuple[str, int], list[Glimpse]] = defaultdict(list)
    keys: list[tuple[str, int]] = []
    for number, sample in enumerate(process.samples):
        namesakes: Counter[str] = Counter()
        keys = []
        for position, thread in enumerate(sample.view.threads):
            name = "" if thread.main else f"thread {thread.name}"
            namesakes[name] += 1
            keys.append((name, namesakes[name]))
            seen[keys[-1]].append(Glimpse(sample, number, position))
    return [seen[key] for key in keys]


def describe_thread(thread: Thread) -> str:
    """Return `main thread`, `thread loader` or `unnamed thread`."""
    if thread.main:
        return "main thread"
    return f"thread {thread.name}" if thread.name else "unnamed thread"
