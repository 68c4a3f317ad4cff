"""Taking samples of the node's ranks, and sending them."""

from __future__ import annotations

import base64
import math
import os
import time
import zlib
from typing import Any

from stacktree.agent import parallel, wire
from stacktree.agent.discover.children import MAX_CHILDREN
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import Rank
from stacktree.agent.discover.roster import Roster, RosterEntry
from stacktree.agent.memory import ledgers
from stacktree.agent.memory.counters import CounterRules
from stacktree.agent.memory.node import NodeMemory
from stacktree.agent.orders import Orders, scope_of
from stacktree.agent.sample import hooked, pyspy
from stacktree.agent.sample.others import OthersMeter
from stacktree.agent.sample.sampler import MAX_THREADS, ProcessSample, Sampler
from stacktree.agent.sample.sources import Sources


class Session:
    """Keeps what must be remembered from one sample to the next."""

    def __init__(self, orders: Orders, spy: pyspy.PySpy) -> None:
        self._orders = orders
        self._spy = spy
        self._width = min(len(os.sched_getaffinity(0)) + 1, 8)
        self._roster = Roster(scope_of(orders), self._main_stacks, orders.patience, orders.memory)
        self._memory = NodeMemory(CounterRules(*orders.counters))
        self._samplers: dict[tuple[int, int, bool], Sampler] = {}
        self._changes = wire.Changes()
        self._sources = Sources()
        self._others = OthersMeter()
        self._noted: set[str] = set()
        self._storage_suspect = False
        self._some_rank_idles = False
        self.has_work = True
        self.first_sample = self.last_sample = 0.0  # their times

    @property
    def pids(self) -> set[int]:
        return {member.pid for member in self._roster.members}

    def _main_stacks(self, pids: list[int]) -> dict[int, pyspy.Stack]:
        def main_stack(pid: int) -> pyspy.Stack | None:
            for _ in range(3):
                if stacks := self._spy.dump(pid).stacks:
                    return stacks[0]
            return None

        found = parallel.gather(main_stack, pids, self._orders.patience / 2, self._width)
        return {pid: stack for pid, stack in found.items() if stack}

    def send_sample(self) -> float:
        """Read every rank and its children once, send that, and return the sample's time."""
        members = self._refresh_members()
        now = self.last_sample = time.monotonic()
        self.first_sample = self.first_sample or now
        ranks = [member.rank.program for member in members]
        children = [child for member in members for child in member.children]
        looks = self._look(ranks + children)
        if self._orders.memory:
            looks = self._read_memory([member.rank for member in members], looks)
        self.has_work = any(look.condition != "gone" for look in looks.values())
        self._storage_suspect = any(looks[rank.pid].condition == "uninterruptible" for rank in ranks)
        self._some_rank_idles = any(looks[rank.pid].idle for rank in ranks)
        fields = self._sample_fields(members, looks)
        self._note_limits(looks)
        wire.send("sample", time=round(now, 3), **fields)
        return now

    def _refresh_members(self) -> list[RosterEntry]:
        self._roster.refresh(self._memory.misnumbered([member.rank for member in self._roster.members]))
        if self._orders.purpose == "profile":  # reading all loader workers so often would slow them
            self._roster.members = [member._replace(children=()) for member in self._roster.members]
        return self._roster.members

    def _sample_fields(self, members: list[RosterEntry], looks: dict[int, ProcessSample]) -> dict[str, object]:
        tables = wire.Tables(self._orders.string_locals)
        rows = []
        for member in members:
            rows += [tables.row(looks[program.pid]) for program in (member.rank.program, *member.children)]
        shares = ledgers.fields(members, self._memory.readings)
        changes = self._changes.of(
            roster=wire.roster_fields(self._roster),
            tables=tables.fields(),
            exceptions=wire.exception_fields(self._memory.readings, self._orders.string_locals),
            ledgers=wire.packed(shares) if shares else "",
        )
        if self._orders.purpose == "watch":
            changes["others"] = self._others.measure(self._roster.others)
        return {"rows": rows, **changes}

    def _note_limits(self, looks: dict[int, ProcessSample]) -> None:
        notes = set()
        if self._orders.purpose != "profile" and any(map(self._roster.children_left_out, self._roster.members)):
            notes.add(f"A rank has over {MAX_CHILDREN} child processes. Some similar ones are not shown.")
        if any(look.threads_left_out for look in looks.values()):
            notes.add(f"A process has over {MAX_THREADS} threads. Some similar ones are not shown.")
        if notes - self._noted:
            self._noted |= notes
            wire.send("sources", files={}, notes=sorted(notes))

    def _look(self, programs: list[Program]) -> dict[int, ProcessSample]:
        samplers = self._samplers_for(programs)
        # A watch lasts for days. It does not signal a job in which every rank is at work.
        may_signal = self._orders.purpose != "watch" or self._some_rank_idles
        found = parallel.gather(lambda sampler: sampler.look(may_signal), samplers, self._orders.patience, self._width)
        looks = {}
        for program, sampler in zip(programs, samplers):
            look = looks[program.pid] = found.get(sampler) or sampler.timed_out()
            self._sources.note(program.stat, look)
        return looks

    def _samplers_for(self, programs: list[Program]) -> list[Sampler]:
        """Return each program's sampler, and forget those of all other programs."""
        keep_first = self._orders.purpose in ("profile", "watch")
        earlier, self._samplers = self._samplers, {}
        samplers = []
        for program in programs:
            key = program.pid, program.stat.born, program.python
            self._samplers[key] = earlier.get(key) or Sampler(self._spy, program, keep_first)
            samplers.append(self._samplers[key])
        return samplers

    def _read_memory(self, ranks: list[Rank], looks: dict[int, ProcessSample]) -> dict[int, ProcessSample]:
        looks = self._memory.read(ranks, looks, self._orders.patience / 2)
        for program, _ in ranks:
            for place in self._memory.places(program.pid):
                self._sources.note_line(program.stat, place.file, place.line)
        return looks

    def send_flight_recorders(self) -> None:
        seconds = self._orders.patience / 2
        found = parallel.gather(lambda pid: hooked.flight_recorder(pid, seconds), self.pids, seconds, self._width)
        for pid, dumps in found.items():
            wire.send("recorders", pid=pid, dumps=[base64.b64encode(zlib.compress(dump)).decode() for dump in dumps])

    def look_deeper(self, orders: dict[str, Any], deadline: float) -> str:
        """Carry out the orders for a second look, and return what went wrong, if anything."""
        from stacktree.agent.deep import serve

        self._roster.refresh()
        return serve.serve(serve.DeepOrders(**orders), self._roster.members, self._spy, deadline)

    def send_sources(self, deadline: float = math.inf) -> None:
        if not self._orders.source:
            return
        seconds = min(self._orders.patience, deadline - time.monotonic()) / 2
        if self._storage_suspect:
            note = "Source files were not read on nodes with a rank in uninterruptible sleep: storage may hang there."
            wire.send("sources", files={}, notes=[note])
        else:
            wire.send("sources", **self._sources.read(seconds)._asdict())
