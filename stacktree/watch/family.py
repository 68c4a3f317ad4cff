"""The processes that a command has started, and ending them all."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Container
from contextlib import suppress

from stacktree.agent import MARK, proc

GRACE_SECONDS = 5.0


def lives(process: proc.Stat) -> bool:
    now = proc.stat(process.pid)
    return now is not None and now.born == process.born and (not now.dead or now.threads > 1)


def descendants(spared: Container[int] = (), tag: str = "") -> list[proc.Stat]:
    """Return those that live, without our agents. `tag`, an entry of their environment, finds the orphans too."""
    table = proc.Table()
    tagged = _tagged(table, tag) if tag else []
    pids = table.family([*table.children[os.getpid()], *tagged], lambda pid: pid in spared or _is_agent(pid))
    return [table.stats[pid] for pid in pids if pid != os.getpid() and lives(table.stats[pid])]


def _tagged(table: proc.Table, tag: str) -> list[int]:
    return [pid for pid in table.stats if tag.encode() in proc.read_bytes(f"/proc/{pid}/environ")]


def _is_agent(pid: int) -> bool:
    return any(word.startswith(MARK) for word in proc.command_line(pid))


def end(members: Callable[[], list[proc.Stat]]) -> list[int]:
    """Return the pids that outlive SIGKILL. SIGTERM comes first, so that launchers can end their remote tasks."""
    left = members()
    _send(left, signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_SECONDS
    while left and time.monotonic() < deadline + GRACE_SECONDS:
        if time.monotonic() > deadline:
            _send(left, signal.SIGKILL)
        time.sleep(0.05)
        living = [*filter(lives, left), *members()]
        left = list({process.pid: process for process in living}.values())
    return [process.pid for process in left]


def _send(processes: list[proc.Stat], *signals: int) -> None:
    for process in filter(lives, processes):
        for number in signals:
            with suppress(OSError):
                os.kill(process.pid, number)
