"""Reasons to be less than sure of a straggler. Each caps the confidence, and is told to the reader."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Group, Place, sides, size
from stacktree.analysis.observe.helpers import waits_through_thread
from stacktree.analysis.steps.run_ahead import AFTER_THE_STEP, is_ahead, waits_are_deferred
from stacktree.model.report import Confidence

Doubt = tuple[Confidence, str]
_SHARED_LOCKS = ("file-lock", "process-lock")
_MAY_LEAD_TO_A_RANK = ("socket-io", "poll", "sleep")


def may_await_peers(group: Group) -> bool:
    """Polling for a file, a lock that another rank may hold, and tearing down are all ways to wait for a peer."""
    return group.polls or group.state in _SHARED_LOCKS or (group.state == "exiting" and not group.activity.block)


def doubts_about(case: Case, suspects: list[Group], waiters: list[Group]) -> list[Doubt]:
    return [
        *_they_may_wait_too(suspects, waiters),
        *_they_may_wait_by_other_means(case, suspects, waiters),
        *_the_job_may_be_healthy(suspects, waiters),
        *_they_may_be_ahead(case, suspects, waiters),
        *_others_may_be_guilty(case, suspects, waiters),
        *_one_sample(case, suspects),
    ]


def _they_may_wait_too(suspects: list[Group], waiters: list[Group]) -> Iterator[Doubt]:
    if any(group.stance == "unsure" and group.may_use_gpu for group in suspects):
        yield "low", "With a GPU any line can wait for the device, and so for a peer: a differing line is only a hint."
    elif any(group.stance == "unsure" for group in suspects):
        yield "medium", "A wait in native code could be a communication call that no rule knows."
    if any(group.motion == "busy" and group.may_use_gpu and group.keeps_gil for group in suspects):
        yield "medium", "It computes and holds the GIL, but an extension could hold that through a device wait."
    if any(may_await_peers(group) and group.motion != "moving" and group.state != "exiting" for group in suspects):
        yield "medium", "A rank that polls or waits for a shared lock may itself be waiting for a peer."
    if size(suspects) > size(waiters) and all(group.motion in ("moving", "busy") for group in suspects):
        yield "medium", "Most ranks are running, and may be polling for a peer."
    if any(group.motion == "busy" for group in suspects) and any(group.motion == "busy" for group in waiters):
        yield "medium", "The waiting ranks spin too, so a busy line could be a wait that no rule knows."


def _they_may_wait_by_other_means(case: Case, suspects: list[Group], waiters: list[Group]) -> Iterator[Doubt]:
    if any(waits_through_thread(case, group) for group in suspects):
        yield "medium", "A suspect waits for a thread of its own, which may be waiting for a peer or the device."
    if size(suspects) > size(waiters) and all(group.state in _MAY_LEAD_TO_A_RANK for group in suspects):
        yield "medium", "Most ranks sleep or wait for input, perhaps for what a waiting rank was to provide."
    if any(
        group.state == "exiting" and may_await_peers(group) and group.first.process.gpu_runtime for group in suspects
    ):
        yield "medium", "Shutting down waits for the GPU's queued work, so an innocent rank can be held there."
    places = {group.place for group in waiters}
    if all(group.motion == "moving" and _was_at(case, group, places) for group in suspects):
        yield "low", "The suspects were seen in the same wait as the others, and may only have been interrupted."
    elif all(group.keeps_communicating for group in suspects):
        yield "low", "The suspects still communicate, so the waiting ranks may be a group apart, or idle by design."


def _was_at(case: Case, group: Group, places: set[Place]) -> bool:
    return any(case.reader.place(glimpse.thread) in places for glimpse in group.glimpses)


def _the_job_may_be_healthy(suspects: list[Group], waiters: list[Group]) -> Iterator[Doubt]:
    if all(group.streams for group in suspects):
        yield "medium", "Data keeps being read or written there, so the others may be waiting by design."
    unseen_loop = all(group.motion == "busy" and not group.thread.variables for group in waiters)
    if unseen_loop and all(group.motion in ("moving", "busy", "polling") for group in suspects):
        yield "medium", "The waiting ranks spin and show no locals, so a healthy loop would look the same."


def _they_may_be_ahead(case: Case, suspects: list[Group], waiters: list[Group]) -> Iterator[Doubt]:
    if not waits_are_deferred(waiters):
        return
    if is_ahead(case, suspects, waiters):
        yield "low", "The waiting ranks are at an earlier step, so their operation may be stuck for another reason."
    elif all(group.state in AFTER_THE_STEP for group in suspects):
        yield "medium", "Asynchronous calls let an innocent rank run ahead into saving or logging."
    elif case.partial:
        yield "medium", "Asynchronous calls let an innocent rank run ahead, and not every rank was seen."


def _others_may_be_guilty(case: Case, suspects: list[Group], waiters: list[Group]) -> Iterator[Doubt]:
    accounted = {*suspects, *waiters}
    if cleared := [group for group in case.having("elsewhere") if group not in accounted]:
        yield "medium", f"Not suspected, being further along or perhaps waiting too: {case.describe(cleared)}."
    if len(sides(suspects, _situation)) > 1:
        yield "medium", "The suspects are at different things, and one may be waiting for another."
    if any(group.stance != "waiting" for group in waiters):
        yield "medium", "The other ranks are parked with a GPU in use, which is how they would wait for a peer."
    if case.roll.lost_nodes:
        yield "medium", "Some nodes gave no stacks, and may hold another cause."


def _one_sample(case: Case, suspects: list[Group]) -> Iterator[Doubt]:
    if case.sample_count < 2:
        blocked = all(group.activity.block or group.state == "exiting" for group in suspects)
        yield "medium" if blocked else "low", "One sample cannot tell a stuck rank from a late one."


def _situation(group: Group) -> Hashable:
    """Equal for ranks with the same trouble. A running rank's line is chance."""
    return "running" if group.motion == "moving" else (group.state, group.place)
