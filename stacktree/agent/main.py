"""The agent's life: say hello, sample, send the source lines, say goodbye."""

from __future__ import annotations

import base64
import json
import math
import os
import random
import select
import signal
import sys
import threading
import time
import zlib
from typing import Any, NamedTuple

from stacktree.agent import parallel, wire
from stacktree.agent.discover import selection
from stacktree.agent.discover.children import MAX_CHILDREN
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import Rank
from stacktree.agent.discover.roster import Roster, Scope
from stacktree.agent.discover.search import by_search, by_search_in_job
from stacktree.agent.memory import ledgers
from stacktree.agent.memory.counters import CounterRules
from stacktree.agent.memory.node import NodeMemory
from stacktree.agent.proc import Table
from stacktree.agent.sample import hooked, pyspy
from stacktree.agent.sample.gpus import GpuWatch
from stacktree.agent.sample.load import LoadWatch
from stacktree.agent.sample.others import OthersMeter
from stacktree.agent.sample.sampler import MAX_THREADS, Look, Sampler
from stacktree.agent.sample.sources import Sources

_LATER_SAMPLES = 6
_LONGEST_GAP = 10.0  # seconds
_CLOCK_GRAIN = 0.002  # the times of samples are rounded


class Orders(NamedTuple):
    samples: int
    interval: float
    seconds: float  # until the agent ends itself
    patience: float  # with any one thing that may be stuck
    stay: float = 0.0  # go on sampling for this long, unless dismissed
    source: bool = True
    string_locals: bool = False
    gpus: bool = False
    memory: bool = False
    counters: tuple[Any, ...] = ()  # the fields of `CounterRules`
    deep: dict[str, Any] | None = None  # orders for a second look, in place of samples
    purpose: str = "attach"  # fanout/request.py lists them
    pids: tuple[int, ...] = ()
    slurm_jobs: tuple[str, ...] = ()
    match: str | None = None  # with neither pids nor Slurm jobs, we search the host
    py_spy: str = ""  # where the front end has it
    py_spy_on_stdin: bool = False


def main(orders_text: str) -> None:
    orders = Orders(**json.loads(orders_text))
    deadline = time.monotonic() + orders.seconds
    signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))  # the front end has seen enough
    threading.Thread(target=_watchdog, args=(deadline,), daemon=True).start()
    try:
        wire.send("hello", host=_host(orders), machine=selection.machine_id())
        _serve(orders, deadline)
    except BrokenPipeError:
        pass
    except Exception as error:
        wire.send("end", problem=f"the agent failed: {error!r}"[:300])
    finally:
        os._exit(0)  # without waiting for stuck threads


def _watchdog(deadline: float) -> None:
    """End at the deadline, or as soon as nobody listens."""
    listener = select.poll()
    listener.register(sys.stdout.fileno(), select.POLLERR | select.POLLHUP)
    while (left := deadline - time.monotonic()) > 0 and not listener.poll(min(left, 60) * 1000):
        pass
    os._exit(0)


def _host(orders: Orders) -> str:
    slurm_name = os.environ.get("SLURMD_NODENAME") if orders.slurm_jobs else None
    return slurm_name or os.uname().nodename.partition(".")[0]


def _serve(orders: Orders, deadline: float) -> None:
    path = pyspy.receive() if orders.py_spy_on_stdin else pyspy.find(orders.py_spy, orders.patience)
    if path is None:
        problem = "py-spy did not arrive on standard input, or cannot be run there"
        wire.send("end", problem=problem, wants_py_spy_for=os.uname().machine)
        return
    session = Session(orders, pyspy.PySpy(path, orders.patience * 0.8))
    if orders.deep:
        wire.send("end", problem=session.look_deeper(orders.deep, deadline))
        return
    gpus = GpuWatch((orders.samples - 1) * orders.interval, orders.patience) if orders.gpus else None
    {"watch": _watch, "profile": _profile}.get(orders.purpose, _sample)(session, orders, deadline)
    if orders.purpose == "post-mortem":
        session.send_flight_recorders()
    if gpus and (state := gpus.finish(session.pids)):
        wire.send("gpus", state=state)
    if orders.source:
        session.send_sources(min(orders.patience, deadline - time.monotonic()) / 2)
    if orders.stay:
        _stay(session, orders, deadline)
    wire.send("end")


def _sample(session: Session, orders: Orders, deadline: float) -> None:
    due = time.monotonic()
    for _ in range(orders.samples):
        time.sleep(max(due - time.monotonic(), 0))
        due = session.send_sample() + orders.interval
        if due > deadline or not session.has_work:
            break


def _stay(session: Session, orders: Orders, deadline: float) -> None:
    """Sample less often now: each sample of a large job costs the front end time and memory."""
    end = session.first_sample + orders.stay
    gap = min(max(orders.stay / _LATER_SAMPLES, orders.interval), _LONGEST_GAP)
    while session.has_work and session.last_sample < end:
        wire.send("round")
        # Equal gaps, the last of which ends with the stay.
        left = end - session.last_sample
        due = session.last_sample + left / math.ceil(left / gap) + _CLOCK_GRAIN
        time.sleep(max(due - time.monotonic(), 0))
        session.send_sample()
        if orders.source:
            session.send_sources(min(orders.patience, deadline - time.monotonic()) / 2)


def _watch(session: Session, orders: Orders, deadline: float) -> None:
    """Stays while there is no rank too: starting again would use up one of the job's Slurm steps."""
    while (due := session.send_sample() + orders.interval) < deadline - orders.patience:
        if orders.source:
            session.send_sources(orders.patience / 2)
        time.sleep(max(due - time.monotonic(), 0))


def _profile(session: Session, orders: Orders, deadline: float) -> None:
    """At uneven intervals, since even ones could keep meeting the same part of the job's step."""
    load, end = LoadWatch(), time.monotonic() + (orders.samples - 1) * orders.interval
    while (due := session.send_sample() + orders.interval * random.uniform(0.2, 1.8)) < end and session.has_work:
        time.sleep(max(due - time.monotonic(), 0))
    wire.send("load", load=load.finish())


def _scope(orders: Orders) -> Scope:
    seconds = orders.patience / 2

    def slurm_job(table: Table) -> dict[int, str]:
        return selection.by_slurm_job(table, orders.slurm_jobs, seconds)

    if orders.slurm_jobs and (pattern := orders.match):
        return Scope(
            lambda table: by_search_in_job(table, orders.slurm_jobs, pattern, seconds),
            around=lambda table: selection.with_descendants(table, slurm_job(table)),
            by_pattern=True,
        )
    if orders.slurm_jobs:
        return Scope(slurm_job)
    if orders.pids:
        return Scope(lambda table: selection.by_pid(table, orders.pids), around=_everything)
    return Scope(
        lambda table: by_search(table, orders.match, seconds),
        searched=True,
        around=_everything if orders.match else None,
        by_pattern=bool(orders.match),
    )


def _everything(table: Table) -> dict[int, str]:
    return dict.fromkeys(table.stats, "")


class Session:
    def __init__(self, orders: Orders, spy: pyspy.PySpy) -> None:
        self._orders = orders
        self._spy = spy
        self._width = min(len(os.sched_getaffinity(0)) + 1, 8)
        self._roster = Roster(_scope(orders), self._main_stacks, orders.patience, orders.memory)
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
        return {member.rank.program.pid for member in self._roster.members}

    def _main_stacks(self, pids: list[int]) -> dict[int, pyspy.Stack]:
        def main_stack(pid: int) -> list[pyspy.Stack]:
            return next(filter(None, (self._spy.dump(pid).stacks for _ in range(3))), [])

        found = parallel.gather(main_stack, pids, self._orders.patience / 2, self._width)
        return {pid: stacks[0] for pid, stacks in found.items() if stacks}

    def send_sample(self) -> float:
        """Returns the sample's time."""
        self._roster.refresh(self._memory.misnumbered([member.rank for member in self._roster.members]))
        if self._orders.purpose == "profile":  # reading all loader workers so often would slow them
            self._roster.members = [member._replace(children=()) for member in self._roster.members]
        now = self.last_sample = time.monotonic()
        self.first_sample = self.first_sample or now
        members = self._roster.members
        ranks = [member.rank.program for member in members]
        looks = self._look(ranks + [child for member in members for child in member.children])
        if self._orders.memory:
            looks = self._read_memory([member.rank for member in members], looks)
        self.has_work = any(look.condition != "gone" for look in looks.values())
        self._storage_suspect = any(looks[rank.pid].condition == "uninterruptible" for rank in ranks)
        self._some_rank_idles = any(looks[rank.pid].idle for rank in ranks)
        tables = wire.Tables(self._orders.string_locals)
        rows = [tables.row(looks[each.pid]) for member in members for each in (member.rank.program, *member.children)]
        shares = ledgers.fields(members, self._memory.readings)
        changes = self._changes.of(
            roster=wire.roster_fields(self._roster),
            tables=tables.fields(),
            exceptions=wire.exception_fields(self._memory.readings, self._orders.string_locals),
            ledgers=wire.packed(shares) if shares else "",
        )
        if self._orders.purpose == "watch":
            changes["others"] = self._others.measure(self._roster.others)
        self._note_limits(looks)
        wire.send("sample", time=round(now, 3), rows=rows, **changes)
        return now

    def _note_limits(self, looks: dict[int, Look]) -> None:
        notes = set()
        if self._orders.purpose != "profile" and any(map(self._roster.children_left_out, self._roster.members)):
            notes.add(f"A rank has over {MAX_CHILDREN} children. Of those that behave alike, some are not shown.")
        if any(look.threads_left_out for look in looks.values()):
            notes.add(f"A process has over {MAX_THREADS} threads. Of those at the same line, some are not shown.")
        if notes - self._noted:
            self._noted |= notes
            wire.send("sources", files={}, notes=sorted(notes))

    def _look(self, programs: list[Program]) -> dict[int, Look]:
        keys = [(program.pid, program.stat.born, program.python) for program in programs]
        keep_first = self._orders.purpose in ("profile", "watch")
        samplers = [self._samplers.get(key) or Sampler(self._spy, one, keep_first) for key, one in zip(keys, programs)]
        self._samplers = dict(zip(keys, samplers))
        # For days on end, do not signal a job in which every rank is at work.
        may_signal = self._orders.purpose != "watch" or self._some_rank_idles
        found = parallel.gather(lambda sampler: sampler.look(may_signal), samplers, self._orders.patience, self._width)
        looks = [found.get(sampler) or sampler.glance() for sampler in samplers]
        for program, look in zip(programs, looks):
            self._sources.note(program.stat, look)
        return {program.pid: look for program, look in zip(programs, looks)}

    def _read_memory(self, ranks: list[Rank], looks: dict[int, Look]) -> dict[int, Look]:
        looks = self._memory.read(ranks, looks, self._orders.patience / 2)
        for program, _ in ranks:
            for place in self._memory.places(program.pid):
                self._sources.note_line(program.stat, place.file, place.line)
        return looks

    def send_flight_recorders(self) -> None:
        seconds = self._orders.patience / 2
        found = parallel.gather(lambda pid: hooked.flight_recorder(pid, seconds), self.pids, seconds, self._width)
        for pid, dumps in found.items():
            wire.send("recorders", pid=pid, dumps=[base64.b64encode(zlib.compress(each)).decode() for each in dumps])

    def look_deeper(self, orders: dict[str, Any], deadline: float) -> str:
        from stacktree.agent.deep import serve

        self._roster.refresh()
        return serve.serve(serve.Orders(**orders), self._roster.members, self._spy, deadline)

    def send_sources(self, seconds: float) -> None:
        if self._storage_suspect:
            note = "Source files were not read on nodes with a rank in uninterruptible sleep: storage may hang there."
            wire.send("sources", files={}, notes=[note])
        else:
            wire.send("sources", **self._sources.read(seconds)._asdict())
