"""Which of a process's threads matters."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from stacktree.analysis.observe.activity import Reader
from stacktree.model.stacks import Thread, View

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
        self.choose = cache(self._choose)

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
        activity = self._reader.activity(view.threads[main])
        others = self._others_at_work(view, main)
        if activity.state == "backward":
            # With a GPU, backward runs on a thread that C++ started.
            return next((index for index in others if self._started_by_c(view.threads[index])), main)
        if activity.state == "idle" or not view.threads[main].frames:
            return next(iter(others), main) if activity.state == "idle" else main
        joins = activity.block == "join" and activity.state != "exiting"
        if joins or (activity.block and not self._main_communicates):
            working = [index for index in others if self._entry(view.threads[index]) in self._working]
            if working:
                return max(working, key=lambda index: self._reader.activity(view.threads[index]).waits)
        return others[0] if joins and len(others) == 1 and not self._main_communicates else main

    def _others_at_work(self, view: View, main: int) -> list[int]:
        return [
            index
            for index, thread in enumerate(view.threads)
            if index != main and thread.frames and self._reader.activity(thread).state != "idle"
        ]

    def _entry(self, thread: Thread) -> Entry | None:
        keys = (self._reader.key(frame) for frame in thread.frames if frame.kind == "python")
        return next(((function, file) for function, file, _ in keys if file not in _THREAD_STARTERS), None)

    def _started_by_c(self, thread: Thread) -> bool:
        root = next((frame for frame in thread.frames if frame.kind == "python"), None)
        return root is not None and self._reader.key(root)[1] not in _THREAD_STARTERS


def _in_script(thread: Thread) -> bool:
    return thread.main and any(frame.function == "<module>" for frame in thread.frames)


def main_index(view: View) -> int | None:
    marked = (index for index, thread in enumerate(view.threads) if thread.main)
    with_frames = (index for index, thread in enumerate(view.threads) if thread.frames)
    return next(marked, next(with_frames, 0 if view.threads else None))
