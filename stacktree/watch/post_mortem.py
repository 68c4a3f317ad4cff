"""What `stacktree run` does when the time is up, the command has stalled, or it is told to stop."""

from __future__ import annotations

import sys
import threading
from dataclasses import replace

from stacktree.agent import proc
from stacktree.analysis.stall import JobState
from stacktree.fanout import Request
from stacktree.flow import last_look
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.flow.last_look import Capture
from stacktree.render.text import show
from stacktree.util.words import duration
from stacktree.watch import ci_files, family
from stacktree.watch.child import ChildProcess
from stacktree.watch.command import WatchedCommand
from stacktree.watch.watcher import Watcher

_SIGTERM_SECONDS = 3.0  # SIGKILL follows soon, and the job needs the time for its checkpoint
_NOT_ENDED = {
    JobState.DOUBTFUL: "Not ending {name}: it may be working.",
    JobState.UNSEEN: "Not ending {name}: its processes cannot be read.",
    JobState.STALLED_IN_PART: "Not ending {name}: the ranks that were read have stalled, but others may be working.",
}


class PostMortem:
    def __init__(self, child: ChildProcess, name: str, investigation: Investigation, request: Request) -> None:
        self._child = child
        self._name = name
        self._investigation = investigation
        self._request = request
        self._warn = investigation.warn
        self._watcher: Watcher | None = None
        self._stall: Capture | None = None

    def watch(self, stall: float) -> None:
        """Watch in the background. The child's `wait` ends on a stall."""
        subject = WatchedCommand(self._members, self._request.timeout)
        self._watcher = Watcher(subject, stall, self._request, self._investigation.rules)
        try:
            threading.Thread(target=self._await_stall, args=(self._watcher,), daemon=True).start()
        except RuntimeError:
            self._warn("--stall is off, because no thread can be started. Raise `ulimit -u`.")

    def _await_stall(self, watcher: Watcher) -> None:
        not_yet_said = dict(_NOT_ENDED)
        try:
            for decision, _, stall in watcher.observations():
                if stall:
                    self._stall = stall
                    self._child.wake()
                    return
                if message := not_yet_said.pop(decision.state, ""):
                    self._warn(f"{message.format(name=self._name)} {decision.reason}")
        except Exception as error:  # the command must not suffer for it
            self._warn(f"--stall is off, because watching has failed: {error!r}.")

    def end_if_stalled(self, stall: float) -> bool:
        """Return whether the command has stalled and was ended."""
        if self._stall is None:
            return False
        return self._end(self._stall, f"has not moved for {duration(stall)}")

    def end_after_timeout(self, timeout: float) -> bool:
        """Look at the command and end it. Return False if it has just ended by itself."""
        if self._watcher:
            self._watcher.stop()
        return self._end(self._look(self._request), f"did not finish in {duration(timeout)}")

    def look_and_forward(self, number: int, wanted: bool) -> None:
        """Take one sample, and then pass the signal on. If the sample fails, say so only if a report is `wanted`."""
        found = self._look(replace(self._request, samples=1, timeout=_SIGTERM_SECONDS, gpus=False))
        self._child.forward(number)
        if found.snapshot.nodes:
            reason = f"{self._name} was sent SIGTERM."
            self._show(self._save(found, reason, ended_by_us=False), reason)
        elif wanted:
            self._warn(f"Got SIGTERM, but could not take a snapshot. {' '.join(found.snapshot.notes)}")

    def _end(self, found: Capture, why: str) -> bool:
        """End the command and report on it. Return False if it has just ended by itself.

        The report comes second, because writing to a file or to stderr can block.
        """
        self._child.reap()
        if self._child.status is not None:
            return False
        survivors = family.end(self._members)
        self._child.close()
        reason = f"{self._name} {why}."
        outcome = self._save(found, reason, ended_by_us=True)
        self._show(outcome, reason)
        if survivors:
            self._warn(f"SIGKILL did not end pid {', '.join(map(str, survivors))}.")
        answer = outcome.report.verdict.summary if found.snapshot.nodes else " ".join(found.snapshot.notes)
        saved = f" See {outcome.folder}/" if outcome.folder else ""
        self._warn(f"Ended {self._name}, which {why}. {answer}{saved}")
        return True

    def _look(self, request: Request) -> Capture:
        return WatchedCommand(self._members, request.timeout).look(request)

    def _save(self, found: Capture, reason: str, ended_by_us: bool) -> Outcome:
        outcome = last_look.conclude(self._investigation, found.of_ended_job(self._name))
        ci_files.write(outcome, reason, ended_by_us, self._warn)
        return outcome

    def _show(self, outcome: Outcome, reason: str) -> None:
        self._warn(reason)
        show(outcome.report, sys.stderr, str(outcome.folder or ""))

    def _members(self) -> list[proc.Stat]:
        return family.descendants(spared={self._child.group_signals.pid})
