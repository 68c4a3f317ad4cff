"""What `stacktree run` does when the time is up, the command has stalled, or it is told to stop."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from dataclasses import replace

from stacktree.agent import proc
from stacktree.fanout import Request
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.render.text import show
from stacktree.util.words import duration
from stacktree.watch import evidence, family
from stacktree.watch.child import Child
from stacktree.watch.evidence import Evidence
from stacktree.watch.subjects import Command
from stacktree.watch.watcher import Watcher


class Coroner:
    def __init__(self, child: Child, name: str, investigation: Investigation, request: Request) -> None:
        self._child, self._name, self._investigation, self._request = child, name, investigation, request
        self._watcher: Watcher | None = None
        self._stall: Evidence | None = None

    def watch(self, stall: float) -> None:
        """In the background; the child's `wait` ends on a stall."""
        subject = Command(self._members, self._request.timeout)
        self._watcher = Watcher(subject, stall, self._request, self._investigation.rules, self._warn)
        threading.Thread(target=self._await_stall, args=(self._watcher,), daemon=True).start()

    def _await_stall(self, watcher: Watcher) -> None:
        self._stall = next(watcher.stalls(), None)
        self._child.wake()

    def end_if_stalled(self, stall: float) -> bool:
        return self._stall is not None and self._end(self._stall, f"has not moved for {duration(stall)}")

    def end_after_timeout(self, timeout: float) -> bool:
        if self._watcher:
            self._watcher.stop()
        return self._end(self._look(self._request), f"did not finish in {duration(timeout)}")

    def look_and_forward(self, number: int) -> None:
        """One sample: SIGKILL follows within seconds, and the job needs those for its checkpoint."""
        try:
            found = self._look(replace(self._request, samples=1, timeout=3.0, gpus=False))
        finally:
            self._child.forward(number)
        if found.snapshot.nodes:
            self._report(found, f"{self._name} was sent SIGTERM.", ended_by_us=False)
        else:
            self._warn(f"No snapshot on SIGTERM. {' '.join(found.snapshot.notes)}")

    def _end(self, found: Evidence, why: str) -> bool:
        """False if the command has just ended by itself."""
        self._child.reap()
        if self._child.status is not None:
            return False
        try:
            outcome = self._report(found, f"{self._name} {why}.", ended_by_us=True)
        finally:
            survivors = family.end(self._members)
            self._child.witness.dismiss()
            self._child.reap()
        if survivors:
            self._warn(f"Even SIGKILL has not ended pid {', '.join(map(str, survivors))}.")
        # Again, since the command's own last words may have buried it.
        saved = f" See {outcome.folder}/" if outcome.folder else ""
        answer = outcome.report.verdict.summary if found.snapshot.nodes else " ".join(found.snapshot.notes)
        self._warn(f"Ended {self._name}, which {why}. {answer}{saved}")
        return True

    def _look(self, request: Request) -> Evidence:
        return Command(self._members, request.timeout).look(request)

    def _report(self, found: Evidence, reason: str, ended_by_us: bool) -> Outcome:
        outcome = evidence.conclude(replace(self._investigation, warn=self._warn), found.of_ended(self._name))
        evidence.leave_for_ci(outcome, reason, ended_by_us, self._warn)
        self._warn(reason)
        with suppress(OSError):
            show(outcome.report, sys.stderr, str(outcome.folder or ""))
        return outcome

    def _members(self) -> list[proc.Stat]:
        return family.descendants(spared={self._child.witness.pid})

    def _warn(self, message: str) -> None:
        with suppress(OSError):  # a closed pipe must not cost the files or the exit code
            self._investigation.warn(message)
