"""A job in Kubernetes, as something to watch."""

from __future__ import annotations

import time

from stacktree.fanout.transports.base import Transport
from stacktree.fanout.transports.kubernetes import Kubernetes, find_pods
from stacktree.fanout.transports.kubernetes_pods import ListedPod, list_pods
from stacktree.model.errors import StacktreeError
from stacktree.model.pods import PodState
from stacktree.model.target import Target
from stacktree.watch.watcher import Subject

_LIST_SECONDS = 2.0  # between two listings of a small job
_LIST_SECONDS_PER_POD = 0.1
_REPLACEMENT_SECONDS = 370.0  # a Job waits up to six minutes before it replaces a failed pod


class WatchedPods(Subject):
    """The pods of a job. Watching waits for pending pods, and follows those that restart or are replaced."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._target = target
        self._timeout = timeout
        self._pods = find_pods(target, timeout)
        self._listed_at = time.monotonic()
        self._located: list[ListedPod] = []
        self._last_known = self._pods  # from the last listing that was not empty
        self._alive_at = self._listed_at

    def locate(self) -> Transport | None:
        self._located = self._current()
        if any(entry.pod.state is PodState.RUNNING for entry in self._located):
            return Kubernetes(self._target, self._located)
        return None

    def stays_put(self) -> bool:
        try:
            return self._current() == self._located
        except StacktreeError:
            return True

    def has_ended(self) -> bool:
        try:
            pods = self._current()
        except StacktreeError:
            return False  # an API server that does not answer has not ended the job
        if not all(entry.is_over for entry in pods):
            return False
        if any(map(_may_be_replaced, self._last_known)):
            return time.monotonic() > self._alive_at + _REPLACEMENT_SECONDS
        return True

    def _current(self) -> list[ListedPod]:
        """Return the pods, listed anew if enough time has passed."""
        pause = max(_LIST_SECONDS, _LIST_SECONDS_PER_POD * len(self._pods))
        if time.monotonic() < self._listed_at + pause:
            return self._pods
        try:
            self._pods = list_pods(self._target, self._timeout)
        finally:
            self._listed_at = time.monotonic()
        self._last_known = self._pods or self._last_known
        if not all(entry.is_over for entry in self._pods):
            self._alive_at = self._listed_at
        return self._pods


def _may_be_replaced(entry: ListedPod) -> bool:
    return entry.has_owner and entry.pod.state is not PodState.SUCCEEDED
