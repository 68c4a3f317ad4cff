"""The processes that a command has started, and ending them all."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Container
from contextlib import suppress

from stacktree.agent import MARK, proc

GRACE_SECONDS = 5.0


def is_alive(process: proc.Stat) -> bool:
    now = proc.stat(process.pid)
    if now is None or now.born != process.born:  # the pid may be another process's by now
        return False
    return not now.dead or now.threads > 1  # a process looks dead once its main thread has ended


def descendants(spared: Container[int] = (), tag: str = "") -> list[proc.Stat]:
    """Return our living descendants, without our agents. `tag`, an entry of their environment, finds orphans too."""

    def is_left_out(pid: int) -> bool:
        return pid in spared or _is_agent(pid)

    table = proc.ProcessTable()
    roots = list(table.children[os.getpid()])
    if tag:
        roots += _tagged(table, tag)
    processes = [table.stats[pid] for pid in table.family(roots, is_left_out) if pid != os.getpid()]
    return list(filter(is_alive, processes))


def _tagged(table: proc.ProcessTable, tag: str) -> list[int]:
    return [pid for pid in table.stats if tag.encode() in proc.read_bytes(f"/proc/{pid}/environ")]


def _is_agent(pid: int) -> bool:
    return any(word.startswith(MARK) for word in proc.command_line(pid))


def end(members: Callable[[], list[proc.Stat]]) -> list[int]:
    """End the processes, and return the pids that outlive SIGKILL.

    SIGTERM comes first, so that launchers can end their remote tasks.
    """
    left = members()
    _send(left, signal.SIGTERM, signal.SIGCONT)
    kill_at = time.monotonic() + GRACE_SECONDS
    give_up_at = kill_at + GRACE_SECONDS
    while left and time.monotonic() < give_up_at:
        if time.monotonic() > kill_at:
            _send(left, signal.SIGKILL)
        time.sleep(0.05)
        living = [*filter(is_alive, left), *members()]
        by_pid = {process.pid: process for process in living}
        left = list(by_pid.values())
    return [process.pid for process in left]


def _send(processes: list[proc.Stat], *signals: int) -> None:
    for process in filter(is_alive, processes):
        for number in signals:
            with suppress(OSError):
                os.kill(process.pid, number)
