"""Our own MPI job, which `mpiexec stacktree attach --mpi` starts.

Any MPI call can block on a frozen node. So all are made in one thread, and nobody waits for it without a limit.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from stacktree.agent.discover import launchers
from stacktree.agent.discover.claims import number
from stacktree.fanout.transports.mpi_relay import Batch, CancelRun, Relay, Shutdown, StartRun, branches
from stacktree.model.errors import StacktreeError

ROOT = 0
_TAG = 7823
_POLL_SECONDS = 0.01
_EXIT_SECONDS = 2.0
_IDLE_SECONDS = 600.0  # without work, after which a rank assumes that the root is lost
_RANK_VARIABLES, _SIZE_VARIABLES, *_ = zip(*launchers.MPI, launchers.SLURM, strict=True)


def launched_as() -> int:
    """Return our rank from the launcher's variables, which needs no MPI call."""
    return number(os.environ, *_RANK_VARIABLES) or ROOT


class Messenger:
    """Sends and receives without waiting, even for a message whose sender froze halfway through."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._sending: list[Any] = []
        self._receiving: dict[int, list[Any]] = {}

    def send(self, rank: int, message: object) -> None:
        self._sending.append(self._mpi.COMM_WORLD.isend(message, rank, _TAG))

    def receive(self) -> list[tuple[int, Any]]:
        self._sending = [request for request in self._sending if not request.Test()]
        status = self._mpi.Status()
        while (message := self._mpi.COMM_WORLD.improbe(tag=_TAG, status=status)) is not None:
            self._receiving.setdefault(status.source, []).append(message.irecv())
        arrived = []
        for sender, requests in self._receiving.items():
            while requests:  # in the order in which they were sent
                is_complete, content = requests[0].test()
                if not is_complete:
                    break
                arrived.append((sender, content))
                del requests[0]
        return arrived


class RelayServer:
    """Runs one rank's relays, in MPI's thread. Other threads may call `start`, `cancel` and `close`."""

    def __init__(self, rank: int, size: int, messenger: Messenger) -> None:
        self._rank = rank
        self._messenger = messenger
        self._relays: dict[int, Relay] = {}
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._everyone = range(size)
        self._busy_at = time.monotonic()
        self._open = True

    def start(self, request: StartRun, deliver: Callable[[Batch], None]) -> None:
        self._tasks.put(partial(self._start, request, deliver))

    def cancel(self, run: int) -> None:
        self._tasks.put(partial(self._cancel, run))

    def close(self) -> None:
        self._tasks.put(partial(self._close, self._everyone))

    def serve(self) -> None:
        while self._open and not self._has_lost_root():
            time.sleep(_POLL_SECONDS)
            while not self._tasks.empty():
                task = self._tasks.get()
                task()
            for sender, message in self._messenger.receive():
                self._handle(sender, message)
            for run, relay in list(self._relays.items()):
                self._busy_at = time.monotonic()
                if not relay.poll():
                    self._cancel(run)

    def _has_lost_root(self) -> bool:
        return self._rank != ROOT and time.monotonic() >= self._busy_at + _IDLE_SECONDS

    def _handle(self, sender: int, message: StartRun | CancelRun | Shutdown | Batch) -> None:
        if isinstance(message, StartRun):
            self._start(message, partial(self._messenger.send, sender))
        elif isinstance(message, CancelRun):
            self._cancel(message.run)
        elif isinstance(message, Shutdown):
            self._close(message.ranks)
        elif message.run in self._relays:
            self._relays[message.run].receive(sender, message)

    def _start(self, request: StartRun, deliver: Callable[[Batch], None]) -> None:
        self._relays[request.run] = Relay(request, self._rank, self._messenger.send, deliver)

    def _cancel(self, run: int) -> None:
        if relay := self._relays.pop(run, None):
            relay.cancel()

    def _close(self, ranks: Sequence[int]) -> None:
        """Stop serving. `ranks` are this one and those that it must tell."""
        for run in list(self._relays):
            self._cancel(run)
        for branch in branches(ranks[1:]):
            self._messenger.send(branch[0], Shutdown(branch))
        self._open = False


class World:
    server: RelayServer
    rank: int
    hosts: dict[str, int]  # the first rank on each

    def __init__(self) -> None:
        self._started: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._served = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, timeout: float) -> None:
        self._thread.start()
        # The others wait longer: their exit makes the launcher kill the root, which has yet to say why.
        seconds = timeout if launched_as() == ROOT else timeout + _EXIT_SECONDS
        try:
            error = self._started.get(timeout=seconds)
        except queue.Empty:
            cause = f"MPI did not start within {timeout:g} s. A node may be frozen."
            remedy = "Use --hosts or --job, which work with a frozen node and name it. Press Ctrl-C if mpiexec hangs."
            raise StacktreeError(cause, remedy) from None
        if error:
            remedy = "Install mpi4py (the extra `mpi`) and an MPI library that matches the launcher, or use --hosts."
            first_line = str(error).partition("\n")[0]
            raise StacktreeError(f"Cannot start MPI: {first_line}.", remedy)

    def _run(self) -> None:
        try:
            mpi, finalize = _initialize()
            self.rank = mpi.COMM_WORLD.rank
            launched = number(os.environ, *_SIZE_VARIABLES) or 1
            if mpi.COMM_WORLD.size == 1 and launched > 1:
                raise RuntimeError("the launcher started several processes, but MPI reports a world size of 1")
            names = mpi.COMM_WORLD.gather(os.uname().nodename.partition(".")[0], ROOT) or []
        except Exception as error:
            self._started.put(error)
            return
        self.hosts = {}
        for rank, name in enumerate(names):
            self.hosts.setdefault(name, rank)
        self.server = RelayServer(self.rank, mpi.COMM_WORLD.size, Messenger(mpi))
        self._started.put(None)
        try:
            self.server.serve()
        finally:
            self._served.set()
        finalize()

    def wait_for_end(self) -> None:
        self._served.wait()
        self._thread.join(_EXIT_SECONDS)

    def end(self) -> None:
        self.server.close()
        self._thread.join(_EXIT_SECONDS)
        if self._thread.is_alive():
            print("stacktree: Done. Press Ctrl-C if mpiexec still waits for a silent node.", file=sys.stderr)


def _initialize() -> tuple[Any, Callable[[], object]]:
    """Start MPI, and return mpi4py's module and the function that ends MPI.

    Both calls go through ctypes: mpi4py holds the GIL in them, so no deadline could fire.
    """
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
    """Return the world, on the root only. The other ranks work for the root until it ends, and then exit."""
    world = _world()
    if not hasattr(world, "server"):
        world.start(timeout)
        if world.rank != ROOT:
            world.wait_for_end()
            raise SystemExit(0)
        atexit.register(world.end)
    return world
