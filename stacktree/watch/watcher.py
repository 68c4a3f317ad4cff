"""Sampling a job for as long as it lives. The analysis decides whether it has stalled."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from stacktree.analysis import Rules
from stacktree.analysis.stall import Decision, JobState, decide
from stacktree.fanout import Request
from stacktree.fanout.rounds import rounds
from stacktree.fanout.transports.base import Transport
from stacktree.flow import last_look
from stacktree.flow.last_look import Capture
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.watch.history import ROUNDS_PER_STALL, RecentRounds, has_living_ranks, without_first_sample

_LONGEST_INTERVAL = 300.0
_SHORTEST_INTERVAL = 0.1
_LONGEST_PAUSE = 600.0


class Subject(ABC):
    """What is being watched."""

    stalls = frozenset({JobState.STALLED, JobState.STALLED_IN_PART})  # the states that get a report

    @abstractmethod
    def locate(self) -> Transport | None:
        """Return the way to its ranks, or None while there is none."""

    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def stays_put(self) -> bool:
        """Return whether the last transport is still the right one. It is asked several times a second."""

    def own_part(self, latest: Snapshot) -> Snapshot:
        """Return what a round shows of this job. While the job is between two Python programs, that is nothing."""
        return latest if has_living_ranks(latest) else without_ranks(latest)


class Observation(NamedTuple):
    decision: Decision
    snapshot: Snapshot  # the rounds since the job last moved
    stall: Capture | None = None  # what to report; set once for each time that the job stops moving


class Watcher:
    def __init__(self, subject: Subject, stall: float, request: Request, rules: Rules) -> None:
        self._subject = subject
        self._rules = rules
        self._request = replace(request, counters=rules.counter_rules, patience=0.0)
        self._interval = min(max(stall / ROUNDS_PER_STALL, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        self._recent = RecentRounds(stall)
        self._reported = False
        self._saw_ranks = False
        self._stopped = threading.Event()

    def stop(self) -> None:
        """End `observations`, from any thread."""
        self._stopped.set()

    def observations(self) -> Iterator[Observation]:
        """Yield an observation for each round, until the job ends."""
        pause = self._interval
        while not self._stopped.is_set() and not self._subject.has_ended():
            began = time.monotonic()
            self._saw_ranks = False
            try:
                transport = self._subject.locate()
                if transport is None:
                    pause = self._interval
                    yield self._observe(Snapshot())
                else:
                    has_stalled = yield from self._follow_agents(transport)
                    if has_stalled:
                        yield self._confirm(transport)
                        continue
                    pause = self._next_pause(pause)
            except StacktreeError as error:
                yield self._observe(Snapshot(notes=(str(error),)))
            self._rest_until(began + pause)

    def _next_pause(self, last_pause: float) -> float:
        """Return the time until agents are started again. Each start uses up a Slurm step, so failures back off."""
        if self._saw_ranks:
            return self._interval
        return min(2 * last_pause, _LONGEST_PAUSE)

    def _rest_until(self, due: float) -> None:
        while True:
            left = due - time.monotonic()
            if left <= 0 or self._subject.has_ended():
                return
            if self._stopped.wait(min(left, self._interval)):
                return

    def _follow_agents(self, transport: Transport) -> Generator[Observation, None, bool]:
        """Start agents, and yield what they see until they end. Return True if we ended them because of a stall."""
        request = replace(self._request, interval=self._interval)
        with closing(rounds(transport, request, self._should_go_on)) as incoming:
            for latest in incoming:
                if not has_living_ranks(latest) and self._subject.has_ended():
                    break
                observation = self._observe(self._subject.own_part(latest))
                if observation.decision.state in self._subject.stalls and not self._reported:
                    return True
                yield observation
                self._saw_ranks |= bool(latest.nodes)
                if _all_gone(latest):
                    break  # an agent remembers the ranks that have gone, and they could hide those of the next step
        return False

    def _should_go_on(self) -> bool:
        return not self._stopped.is_set() and self._subject.stays_put()

    def _observe(self, latest: Snapshot) -> Observation:
        if not self._recent.continues_with(latest):
            self._recent.clear()
            if latest.nodes:
                self._reported = False  # a stall of the new ranks gets its own report
        self._recent.add(latest, time.monotonic())
        snapshot = self._recent.joined()
        decision = decide(snapshot, self._rules)
        if decision.state is JobState.MOVING:
            self._recent.keep_last()
            self._reported = False
        elif decision.state in self._subject.stalls and self._recent.is_sparse:
            decision = Decision(JobState.QUIET)
        return Observation(decision, snapshot)

    def _confirm(self, transport: Transport) -> Observation:
        """Return the decision on the recent rounds and a fresh look at every node. Both together are saved."""
        fresh = last_look.take(transport, replace(self._request, samples=self._request.samples + 1))
        if fresh.snapshot.nodes:
            snapshot = self._recent.joined(without_first_sample(fresh.snapshot))
        else:
            snapshot = self._recent.joined(notes=fresh.snapshot.notes)
        capture = fresh._replace(snapshot=snapshot).merged()
        decision = decide(capture.snapshot, self._rules)
        if fresh.snapshot.nodes and not self._is_as_quiet(fresh.snapshot):
            self._recent.clear()
            return Observation(Decision(JobState.QUIET), snapshot)
        if decision.state not in self._subject.stalls or self._subject.has_ended():
            self._recent.keep_last()
            return Observation(decision, snapshot)
        self._reported = True
        return Observation(decision, snapshot, capture)

    def _is_as_quiet(self, fresh: Snapshot) -> bool:
        """Return whether the fresh look has the same ranks, and they do not move in it.

        It is judged alone, because beside the long rounds its work would look small.
        """
        return self._recent.continues_with(fresh) and decide(fresh, self._rules).state is not JobState.MOVING


def without_ranks(latest: Snapshot) -> Snapshot:
    """Return an empty snapshot. If the round has failed, it keeps the notes that say why."""
    return Snapshot() if latest.nodes else Snapshot(notes=latest.notes)


def _all_gone(latest: Snapshot) -> bool:
    conditions = {process.samples[-1].view.condition for _, process in latest.processes()}
    return conditions == {"gone"}
