"""Sampling a job for as long as it lives, and noticing when it stalls."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

from stacktree.analysis import Rules
from stacktree.analysis.observe.case import Case
from stacktree.fanout import Request
from stacktree.fanout.rounds import rounds
from stacktree.fanout.transports.base import Transport
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.watch import evidence, movement
from stacktree.watch.evidence import Evidence
from stacktree.watch.history import has_living_ranks, join, newcomers, without_first_sample

_SAMPLES_PER_STALL = 10
_LONGEST_INTERVAL = 300.0
_SHORTEST_INTERVAL = 0.1
_LONGEST_PAUSE = 600.0


class Subject(ABC):
    """What is being watched."""

    @abstractmethod
    def locate(self) -> Transport | None:
        """The way to its ranks; None while there is none."""

    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def stays_put(self) -> bool:
        """Whether the last transport is still the right one. It is asked several times a second."""

    def works_unseen(self, latest: Snapshot) -> bool:
        """Whether something other than its Python ranks may have made progress since the round before."""
        return not has_living_ranks(latest)


class Watcher:
    """Keeps only the rounds since the job last moved, and at most a stall's worth of those."""

    def __init__(self, subject: Subject, stall: float, request: Request, rules: Rules, warn: Callable[[str], None]):
        self._subject, self._stall, self._rules, self._warn = subject, stall, rules, warn
        self._request = replace(request, counters=rules.counter_rules)
        self._interval = min(max(stall / _SAMPLES_PER_STALL, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        self._quiet: deque[tuple[float, Snapshot]] = deque()
        self._reported = False
        self._saw_ranks = False
        self._complaint = ""
        self._stopped = threading.Event()

    def stop(self) -> None:
        """From any thread."""
        self._stopped.set()

    def stalls(self) -> Iterator[Evidence]:
        """Once for each time that the job stops moving. It ends when the job does."""
        pause = self._interval
        while not self._stopped.is_set() and not self._subject.has_ended():
            began, self._saw_ranks = time.monotonic(), False
            try:
                transport = self._subject.locate()
                if transport and self._until_stall(transport):
                    yield from self._confirmed(transport)
                    continue
                # Each shift uses up one of the job's Slurm steps, so those that fail come ever more seldom.
                pause = self._interval if self._saw_ranks or not transport else min(2 * pause, _LONGEST_PAUSE)
            except StacktreeError as error:
                self._complain(str(error))
            self._rest_until(began + pause)

    def _rest_until(self, due: float) -> None:
        while (left := due - time.monotonic()) > 0 and not self._subject.has_ended():
            if self._stopped.wait(min(left, self._interval)):
                return

    def _until_stall(self, transport: Transport) -> bool:
        """False if the shift has ended first."""
        with closing(rounds(transport, replace(self._request, interval=self._interval), self._carry_on)) as shift:
            for latest in shift:
                if self._stalled_after(latest):
                    return True
                self._saw_ranks |= bool(latest.nodes)
                if not has_living_ranks(latest) and self._is_over(latest):
                    break
        return False

    def _carry_on(self) -> bool:
        return not self._stopped.is_set() and self._subject.stays_put()

    def _is_over(self, empty: Snapshot) -> bool:
        """An agent remembers the ranks that have gone, and they could hide those of the job's next step."""
        if self._subject.has_ended():
            return True
        if not empty.nodes:
            self._complain(" ".join(empty.notes))
        return bool(empty.nodes) and all(each.samples[-1].view.condition == "gone" for _, each in empty.processes())

    def _stalled_after(self, latest: Snapshot) -> bool:
        now, quiet = time.monotonic(), self._quiet
        if self._subject.works_unseen(latest) or (quiet and self._moved(quiet[-1][1], latest)):
            quiet.clear()
            self._reported = False
        quiet.append((now, latest))
        while len(quiet) > _SAMPLES_PER_STALL // 2 and quiet[1][0] <= now - self._stall:
            quiet.popleft()
        # Too few rounds in that time mean that we were suspended, as the job may have been.
        if self._reported or quiet[0][0] > now - self._stall or len(quiet) < _SAMPLES_PER_STALL // 2:
            return False
        return movement.stalled(Case(join([each for _, each in quiet]), self._rules))

    def _moved(self, earlier: Snapshot, later: Snapshot) -> bool:
        return newcomers(earlier, later) or movement.moved(Case(join([earlier, later]), self._rules))

    def _confirmed(self, transport: Transport) -> Iterator[Evidence]:
        """A fresh look that reaches every node, joined to the first quiet round."""
        (_, first), (_, last) = self._quiet[0], self._quiet[-1]
        fresh = evidence.take(transport, replace(self._request, samples=self._request.samples + 1))
        if not fresh.snapshot.nodes and last.nodes:
            fresh = Evidence(last, {})
        elif self._moved(last, fresh.snapshot):
            self._quiet.clear()
            return
        else:
            fresh = fresh._replace(snapshot=without_first_sample(fresh.snapshot))
        if not self._subject.has_ended():
            self._reported = True
            yield fresh._replace(snapshot=join([first, fresh.snapshot]))

    def _complain(self, problem: str) -> None:
        if problem and problem != self._complaint:
            self._warn(f"Cannot watch for now. {problem}")
        self._complaint = problem
