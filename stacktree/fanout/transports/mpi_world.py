"""The MPI job that `mpiexec stacktree attach --mpi` is. Any MPI call can block on a frozen node, so all are made in
one thread, which nobody waits for without a limit.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from stacktree.agent.discover import launchers
from stacktree.agent.discover.claims import number
from stacktree.fanout.transports.mpi_relay import Batch, Cancel, Order, Relay, branches
from stacktree.model.errors import StacktreeError

ROOT = 0
_TAG = 7823
_POLL_SECONDS = 0.01
_FAREWELL_SECONDS = 2.0
_IDLE_SECONDS = 600.0  # after which a rank takes the root for lost
_RANK_VARIABLES, _SIZE_VARIABLES, *_ = zip(*launchers.MPI, launchers.SLURM, strict=True)


def launched_as() -> int:
    """Our rank by the launcher's word, which needs no MPI call."""
    return number(os.environ, *_RANK_VARIABLES) or ROOT


class Post:
    """Sends and receives without waiting, even for a message whose sender froze halfway through."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._leaving: list[Any] = []
        self._arriving: dict[int, list[Any]] = {}

    def send(self, rank: int, message: object) -> None:
        self._leaving.append(self._mpi.COMM_WORLD.isend(message, rank, _TAG))

    def receive(self) -> list[tuple[int, Any]]:
        self._leaving = [request for request in self._leaving if not request.Test()]
        status = self._mpi.Status()
        while (message := self._mpi.COMM_WORLD.improbe(tag=_TAG, status=status)) is not None:
            self._arriving.setdefault(status.source, []).append(message.irecv())
        arrived = []
        for sender, requests in self._arriving.items():
            while requests and (outcome := requests[0].test())[0]:
                arrived.append((sender, outcome[1]))
                del requests[0]
        return arrived


class Station:
    """One rank's relays."""

    def __init__(self, rank: int, size: int, post: Post) -> None:
        self._rank, self._post = rank, post
        self._relays: dict[int, Relay] = {}
        self._chores: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._everyone = range(size)
        self._busy_at = time.monotonic()
        self._open = True

    def start(self, order: Order, deliver: Callable[[Batch], None]) -> None:
        self._chores.put(partial(self._start, order, deliver))

    def cancel(self, run: int) -> None:
        self._chores.put(partial(self._cancel, run))

    def close(self) -> None:
        self._chores.put(partial(self._close, self._everyone))

    def serve(self) -> None:
        while self._open and (self._rank == ROOT or time.monotonic() < self._busy_at + _IDLE_SECONDS):
            time.sleep(_POLL_SECONDS)
            while not self._chores.empty():
                self._chores.get()()
            for sender, message in self._post.receive():
                self._handle(sender, message)
            for run, relay in list(self._relays.items()):
                self._busy_at = time.monotonic()
                if not relay.tick():
                    self._cancel(run)

    def _handle(self, sender: int, message: Order | Cancel | Batch | range) -> None:
        if isinstance(message, Order):
            self._start(message, partial(self._post.send, sender))
        elif isinstance(message, Cancel):
            self._cancel(message.run)
        elif isinstance(message, range):
            self._close(message)
        elif message.run in self._relays:
            self._relays[message.run].take(sender, message)

    def _start(self, order: Order, deliver: Callable[[Batch], None]) -> None:
        self._relays[order.run] = Relay(order, self._rank, self._post.send, deliver)

    def _cancel(self, run: int) -> None:
        if relay := self._relays.pop(run, None):
            relay.cancel()

    def _close(self, ranks: range) -> None:
        """`ranks` are this one and those that it must tell."""
        for run in list(self._relays):
            self._cancel(run)
        for branch in branches(ranks[1:]):
            self._post.send(branch[0], branch)
        self._open = False


class World:
    station: Station
    rank: int
    hosts: dict[str, int]  # the first rank on each

    def __init__(self) -> None:
        self._started: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._served = threading.Event()
        self._thread = threading.Thread(target=self._live, daemon=True)

    def start(self, timeout: float) -> None:
        self._thread.start()
        # The others wait longer: their exit makes the launcher kill the root, which has yet to say why.
        seconds = timeout if launched_as() == ROOT else timeout + _FAREWELL_SECONDS
        try:
            error = self._started.get(timeout=seconds)
        except queue.Empty:
            cause = f"MPI did not start within {timeout:g} s; one frozen node is enough for that."
            remedy = "Press Ctrl-C if mpiexec waits for it, and use --hosts or --job, which get past it and name it."
            raise StacktreeError(cause, remedy) from None
        if error:
            remedy = "Install mpi4py (the extra `mpi`) and an MPI library that matches the launcher, or use --hosts."
            raise StacktreeError(f"Cannot start MPI: {str(error).partition(chr(10))[0]}.", remedy)

    def _live(self) -> None:
        try:
            mpi, finalize = _initialize()
            self.rank = mpi.COMM_WORLD.rank
            launched = number(os.environ, *_SIZE_VARIABLES) or 1
            if mpi.COMM_WORLD.size == 1 and launched > 1:
                raise RuntimeError("each process believes that it is alone")
            names = mpi.COMM_WORLD.gather(os.uname().nodename.partition(".")[0], ROOT) or []
        except Exception as error:
            self._started.put(error)
            return
        self.hosts = {}
        for rank, name in enumerate(names):
            self.hosts.setdefault(name, rank)
        self.station = Station(self.rank, mpi.COMM_WORLD.size, Post(mpi))
        self._started.put(None)
        try:
            self.station.serve()
        finally:
            self._served.set()
        finalize()

    def wait_for_end(self) -> None:
        self._served.wait()
        self._thread.join(_FAREWELL_SECONDS)

    def end(self) -> None:
        self.station.close()
        self._thread.join(_FAREWELL_SECONDS)
        if self._thread.is_alive():
            print("stacktree: Done. Press Ctrl-C if mpiexec still waits for a silent node.", file=sys.stderr)


def _initialize() -> tuple[Any, Callable[[], object]]:
    """Through ctypes, since mpi4py holds the GIL in these two calls and no deadline could fire."""
    import mpi4py

    mpi4py.rc(initialize=False, finalize=False)
    from mpi4py import MPI

    if MPI.Is_initialized():  # by the program that calls us
        return MPI, lambda: None
    library = ctypes.CDLL(MPI.__file__)
    library.MPI_Init_thread(None, None, MPI.THREAD_FUNNELED, ctypes.byref(ctypes.c_int()))
    return MPI, library.MPI_Finalize


@cache
def _world() -> World:
    return World()


def join(timeout: float) -> World:
    """Returns on the root alone. The other ranks work for it until it ends, and then exit."""
    world = _world()
    if not hasattr(world, "station"):
        world.start(timeout)
        if world.rank != ROOT:
            world.wait_for_end()
            raise SystemExit(0)
        atexit.register(world.end)
    return world
