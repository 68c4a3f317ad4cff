"""The agent's answers. `fanout/wire.py` has their schema and reads them."""

from __future__ import annotations

import base64
import json
import sys
import zlib
from collections.abc import Hashable, Iterable
from typing import Any

from stacktree.agent.discover.claims import MAX_RANK
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roster import Roster, RosterEntry
from stacktree.agent.memory.reader import RankMemory
from stacktree.agent.sample import changes, masking, variables
from stacktree.agent.sample.sampler import ProcessSample, SampledThread


def frame(record: dict[str, Any]) -> bytes:
    """Return a record as it travels. Launchers cut and label lines as they please, so line ends must mean nothing."""
    return f"<{packed(record)}>\n".encode()


def packed(value: object) -> str:
    data = json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    return base64.b64encode(zlib.compress(data)).decode()


def send(kind: str, **fields: object) -> None:
    sys.stdout.buffer.write(frame({"type": kind, **fields}))
    sys.stdout.buffer.flush()


class Changes:
    """Leaves out the fields that have not changed since the record before."""

    def __init__(self) -> None:
        self._last: dict[str, object] = {}

    def of(self, **fields: object) -> dict[str, object]:
        changed = {name: value for name, value in fields.items() if self._last.get(name) != value}
        self._last = fields
        return changed


def roster_fields(roster: Roster) -> dict[str, object]:
    groups = list(dict.fromkeys(member.group for member in roster.members))
    started = []
    for group in groups:
        started.append([rank for rank in sorted(roster.started[group]) if rank <= MAX_RANK])
    entries = []
    for member in roster.members:
        entries += _entries(member, groups.index(member.group))
    unasked = sorted(map(groups.index, roster.unasked))
    return {"groups": groups, "started": started, "entries": entries, "unasked": unasked}


def _entries(member: RosterEntry, group: int) -> list[tuple[object, ...]]:
    """Return the entry of a rank, and then those of its children."""

    def entry(program: Program, *role: object) -> tuple[object, ...]:
        return program.pid, program.label, program.python or program.communicates, program.gpu_runtime, *role

    program, claim = member.rank
    numbers = (claim.rank, claim.local_rank) if claim and claim.rank <= MAX_RANK else (None, None)
    return [entry(program, group, *numbers, len(member.children)), *map(entry, member.children)]


def exception_fields(readings: dict[int, RankMemory], string_locals: bool) -> dict[int, tuple[object, ...]]:
    """Return the fields of each `model.snapshot.Raised`, by pid."""
    found: dict[int, tuple[object, ...]] = {}
    for pid, reading in readings.items():
        if raised := reading.exception:
            may_leave = string_locals and not masking.mentions_secret(raised.message)
            found[pid] = raised._replace(message=raised.message if may_leave else "")
    return found


class Tables:
    """Frames, stacks and views, each written once, in the layout of `model/tables.py`."""

    def __init__(self, string_locals: bool) -> None:
        self._string_locals = string_locals
        self._frames: dict[Hashable, int] = {}
        self._stacks: dict[Hashable, int] = {}
        self._views: dict[Hashable, int] = {}

    def row(self, look: ProcessSample) -> tuple[object, ...]:
        """Return the fields of a `model.stacks.Sample`. Those at the end are left out if they say nothing."""
        threads = []
        values = []
        usage: list[int] = []
        slept = []
        for thread in look.threads:
            chosen = self._variables(thread)
            threads.append(self._thread(thread, chosen))
            values += [value for _, _, value in chosen]
            usage += thread.usage
            slept.append(-1 if thread.slept is None else int(10 * thread.slept))
        view = _index(self._views, (tuple(threads), look.condition, look.problem))
        row = view, values, usage if _any_known(usage) else [], look.native_ms
        if look.background:
            return (*row, slept, look.background)
        return (*row, slept) if _any_known(slept) else row

    def _variables(self, thread: SampledThread) -> list[tuple[int, str, variables.Value]]:
        found = variables.choose(thread.stack.frames, self._string_locals)
        if thread.changes is not None:
            found.append((0, changes.NAME, thread.changes))
        taken = {(depth, name) for depth, name, _ in found}
        return found + [counter for counter in thread.counters if counter[:2] not in taken]

    def _thread(self, thread: SampledThread, chosen: Iterable[tuple[int, str, variables.Value]]) -> tuple[object, ...]:
        frames = tuple(_index(self._frames, frame[:3]) for frame in thread.stack.frames)
        names = tuple((depth, name) for depth, name, _ in chosen)
        stack = _index(self._stacks, frames)
        return stack, thread.stack.name, thread.main, thread.state, thread.wchan, thread.stack.holds_gil, names

    def fields(self) -> dict[str, object]:
        return {"frames": list(self._frames), "stacks": list(self._stacks), "views": list(self._views)}


def _any_known(numbers: list[int]) -> bool:
    return max(numbers, default=-1) >= 0


def _index(table: dict[Hashable, int], value: Hashable) -> int:
    return table.setdefault(value, len(table))
