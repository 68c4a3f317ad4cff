"""Which of a process's threads matters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from stacktree.analysis.observe.activity import Activity, StackReader
from stacktree.analysis.observe.motion import ThreadSample
from stacktree.analysis.rules import bare_name
from stacktree.model.snapshot import Process
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.model.states import State

_ThreadTarget = tuple[str, str]  # the function that a thread was started to run, and its file
_NO_INTERPRETER = "Failed to find a python interpreter"  # py-spy's words
_THREAD_STARTERS = ("threading.py", "thread.py")


class ThreadChooser:
    """Chooses the main thread, unless the job as a whole shows that it communicates from another."""

    def __init__(self, reader: StackReader, views: Collection[View]) -> None:
        self._reader = reader
        self._runs_script = False
        self._main_communicates = False
        self._communicating_targets: set[_ThreadTarget] = set()  # of the other threads that wait for peers or the GPU
        self._idle_main_stacks: set[tuple[Frame, ...]] = set()
        for view in views:
            self._learn_from(view)
        self.choose = cache(self._choose)

    def follow(self, samples: Sequence[Sample]) -> list[ThreadSample]:
        """Return the thread that matters in each sample that has one."""
        return _follow(samples, self.choose)

    def has_left_script(self, view: View, thread: Thread) -> bool:
        """Return whether the process is past the end of its script: an exit handler is then the root of its stack."""
        if not self._runs_script:
            return False
        if _NO_INTERPRETER in view.problem:  # as in MPI_Finalize, which runs after Python has shut down
            return True
        if not thread.state:  # a pasted stack, which may be cut
            return False
        return thread.main and has_python(thread) and not _in_script(thread)

    def _learn_from(self, view: View) -> None:
        main = main_index(view)
        for index, thread in enumerate(view.threads):
            activity = self._reader.activity(thread)
            if _in_script(thread):
                self._runs_script = True
            if thread.main and activity.state is State.IDLE:
                self._idle_main_stacks.add(thread.frames)
            if not activity.waits:
                continue
            if index == main:
                self._main_communicates = True
            elif target := self._target(thread):
                self._communicating_targets.add(target)

    def _choose(self, view: View) -> int | None:
        """Return the index of the thread that matters, or None if there are no threads."""
        main = main_index(view)
        if main is None:
            return None
        chosen = self._training_thread(view, main)
        if self._reader.activity(view.threads[chosen]).state is not State.BACKWARD:
            return chosen
        # With a GPU, backward runs on a thread that C++ started.
        for index in self._others_at_work(view, main):
            if index != chosen and self._started_by_c(view.threads[index]):
                return index
        return chosen

    def _training_thread(self, view: View, main: int) -> int:
        """Return the index of the thread that runs the job's own loop."""
        thread = view.threads[main]
        activity = self._reader.activity(thread)
        if not thread.frames or activity.state is State.BACKWARD:
            return main
        others = self._others_at_work(view, main)
        if self._may_leave_work_to_others(thread):
            communicating = self._communicating_thread(view, others)
            if communicating is not None:
                return communicating
        if self._main_communicates:
            return main
        return _likeliest_worker(view, main, activity, others)

    def _may_leave_work_to_others(self, main_thread: Thread) -> bool:
        activity = self._reader.activity(main_thread)
        if activity.state is State.IDLE or _joins_a_thread(activity):
            return True
        if self._main_communicates:
            return False
        return bool(activity.block) or self._serves_a_call(main_thread.frames)

    def _communicating_thread(self, view: View, indexes: list[int]) -> int | None:
        """Return the thread of a kind that communicates somewhere in the job. One that waits right now comes first."""
        threads = view.threads
        candidates = [index for index in indexes if self._target(threads[index]) in self._communicating_targets]
        return max(candidates, key=lambda index: self._reader.activity(threads[index]).waits, default=None)

    def _serves_a_call(self, frames: tuple[Frame, ...]) -> bool:
        """Return whether it is called from where other main threads idle, as when Ray Train polls a worker."""
        return any(frames[: len(idle)] == idle for idle in self._idle_main_stacks)

    def _others_at_work(self, view: View, main: int) -> list[int]:
        """Return the indexes of the other threads that have frames and are not idle."""
        indexes = []
        for index, thread in enumerate(view.threads):
            if index == main or not thread.frames:
                continue
            if self._reader.activity(thread).state is not State.IDLE:
                indexes.append(index)
        return indexes

    def _target(self, thread: Thread) -> _ThreadTarget | None:
        for frame in python_frames(thread):
            function, file, _ = self._reader.key(frame)
            if file not in _THREAD_STARTERS:
                return function, file
        return None

    def _started_by_c(self, thread: Thread) -> bool:
        frames = python_frames(thread)
        if not frames:
            return False
        _, file, _ = self._reader.key(frames[0])
        return file not in _THREAD_STARTERS


def views_of(processes: Iterable[Process]) -> set[View]:
    """Return the distinct views in the samples of these processes."""
    return {sample.view for process in processes for sample in process.samples}


def _likeliest_worker(view: View, main: int, main_activity: Activity, others: list[int]) -> int:
    """Return the index of the thread that does the work, where no communication shows which it is."""
    if main_activity.state is State.IDLE:
        for index in others:
            if not _is_empty_event_loop(view.threads[index]):
                return index
    elif _joins_a_thread(main_activity) and len(others) == 1:
        return others[0]
    return main


def _joins_a_thread(activity: Activity) -> bool:
    return activity.block is State.JOIN and activity.state is not State.EXITING


def _is_empty_event_loop(thread: Thread) -> bool:
    innermost = [bare_name(frame) for frame in thread.frames[-2:]]
    return innermost == ["_run_once", "select"]


def _in_script(thread: Thread) -> bool:
    return thread.main and runs_function(thread, "<module>")


def runs_function(thread: Thread, function: str) -> bool:
    return any(frame.function == function for frame in thread.frames)


def has_python(thread: Thread) -> bool:
    return any(frame.kind == "python" for frame in thread.frames)


def python_frames(thread: Thread) -> tuple[Frame, ...]:
    return tuple(frame for frame in thread.frames if frame.kind == "python")


def main_index(view: View) -> int | None:
    """Return the index of the main thread. If none is marked, the first that has frames stands for it."""
    for index, thread in enumerate(view.threads):
        if thread.main:
            return index
    for index, thread in enumerate(view.threads):
        if thread.frames:
            return index
    return 0 if view.threads else None


def follow_main_thread(process: Process) -> list[ThreadSample]:
    """Return the main thread in each sample that has one."""
    return _follow(process.samples, main_index)


def _follow(samples: Sequence[Sample], choose: Callable[[View], int | None]) -> list[ThreadSample]:
    thread_samples = []
    for number, sample in enumerate(samples):
        position = choose(sample.view)
        if position is not None:
            thread_samples.append(ThreadSample(sample, number, position))
    return thread_samples


def follow_threads(process: Process) -> list[list[ThreadSample]]:
    """Return the samples of each thread that the last sample has. A thread has no id here, so its name stands in."""
    by_thread: dict[tuple[str, int], list[ThreadSample]] = defaultdict(list)
    keys: list[tuple[str, int]] = []
    for number, sample in enumerate(process.samples):
        times_named: Counter[str] = Counter()
        keys = []
        for position, thread in enumerate(sample.view.threads):
            name = "" if thread.main else f"thread {thread.name}"
            times_named[name] += 1
            key = (name, times_named[name])
            keys.append(key)
            by_thread[key].append(ThreadSample(sample, number, position))
    return [by_thread[key] for key in keys]


def describe_thread(thread: Thread) -> str:
    """Return `main thread`, `thread loader` or `unnamed thread`."""
    if thread.main:
        return "main thread"
    return f"thread {thread.name}" if thread.name else "unnamed thread"
