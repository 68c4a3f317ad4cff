"""Pickles of plain data. They are loaded in a child process, so that a damaged one cannot crash or hang us."""

from __future__ import annotations

import faulthandler
import io
import os
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from stacktree.readers.limits import MAX_PICKLE, Refusal
from stacktree.util.pickles import SafeUnpickler, memory_limit

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_Summary = TypeVar("_Summary")
_DAMAGED = "is a pickle that is cut short or damaged.", "Copy it again, in binary mode."
_LEAST_CPU_SECONDS = 1.0
_BYTES_PER_CPU_SECOND = 4 << 20  # a tenth of the usual speed
_current: ContextVar[_PickleProcess | None] = ContextVar("child", default=None)


def read(data: bytes, summarize: Callable[[Any], _Summary]) -> _Summary:
    """Return what `summarize` makes of the pickle's content. It runs in the child too, and may raise `Refusal`."""
    if len(data) > MAX_PICKLE:
        raise Refusal(f"is a pickle of over {MAX_PICKLE >> 20} MiB.", "Set TORCH_FR_BUFFER_SIZE to 100000 or less.")
    with one_child() as child:
        answer: _Summary | Refusal = child.ask(data, summarize)
    if isinstance(answer, Refusal):
        raise answer
    return answer


@contextmanager
def one_child() -> Iterator[_PickleProcess]:
    """Yield the child process that all reads inside share. Starting one takes as long as loading a dump."""
    if child := _current.get():
        yield child
        return
    child = _PickleProcess()
    token = _current.set(child)
    try:
        yield child
    finally:
        _current.reset(token)
        child.stop()


class _PickleProcess:
    """The child that loads pickles. It starts with the first one, and again after it has died."""

    def __init__(self) -> None:
        self._pid = 0
        self._pipe: Connection | None = None

    def ask(self, data: bytes, summarize: Callable[[Any], object]) -> Any:
        pipe = self._pipe or self._start()
        try:
            pipe.send(summarize)
            pipe.send_bytes(data)
            return pipe.recv()
        except (EOFError, OSError):
            self.stop()
            return Refusal(*_DAMAGED)

    def _start(self) -> Connection:
        from multiprocessing.connection import Pipe  # late: most input has no pickle

        ours, theirs = Pipe()
        self._pid = os.fork()
        if not self._pid:
            ours.close()
            _serve(theirs)
        theirs.close()
        self._pipe = ours
        return ours

    def stop(self) -> None:
        if not self._pipe:
            return
        with suppress(ProcessLookupError, ChildProcessError):  # the caller may ignore SIGCHLD
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._pipe.close()
        self._pipe = None


def _serve(pipe: Connection) -> NoReturn:
    """Answer the parent until it goes. SIGPROF kills us if one pickle takes too much CPU time."""
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        while True:
            summarize = pipe.recv()
            data = pipe.recv_bytes()
            signal.setitimer(signal.ITIMER_PROF, _LEAST_CPU_SECONDS + len(data) / _BYTES_PER_CPU_SECOND)
            try:
                with memory_limit(len(data)):
                    answer = summarize(_load(data))
            except Refusal as refusal:
                answer = refusal
            pipe.send(answer)
    finally:
        os._exit(1)


def _load(data: bytes) -> object:
    imports: set[str] = set()
    try:
        content = SafeUnpickler(io.BufferedReader(io.BytesIO(data), len(data)), imports).load()
    except Exception as error:  # damaged bytes can raise anything
        raise Refusal(*_DAMAGED) from error
    if imports:
        raise Refusal("is a pickle that could run code, so it is not read.", "Nothing in it was run.")
    return content
