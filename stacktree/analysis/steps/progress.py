"""Does the job as a whole move?"""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import Group, Place, size, who_in
from stacktree.analysis.observe.motion import changed_locals
from stacktree.util.words import listing, sentence, subject

_FEW = 16  # one rank in so many that seems to leave a wait may have been caught in a signal handler or a finalizer


def progressing(case: Case) -> Finding | None:
    advanced = [group for group in case.groups if group.advanced]
    if not advanced:
        return None
    left = {place for group in advanced for place in group.waits_left}
    parked = [group for group in case.having("waiting") if not group.arrived]
    if any(_held_up(group, left) for group in parked) or size(parked) > _FEW * size(advanced):
        return None
    still = [group for group in case.groups if group.motion == "still" or group.state in ("stopped", "traced", "dead")]
    if 2 * size(still) > size(case.groups) or (still and all(_only_sleeps(case, group) for group in advanced)):
        return None
    changed = {name for group in advanced[:100] for name in changed_locals(group.glimpses, case.reader)}
    counters = [f"`{name}`" for name in case.reader.rules.counters if name in changed]
    sign = f"{listing(counters)} advanced" if counters else "waits for peers ended"
    evidence = [sentence(f"{sign} on {subject(who_in(advanced))}")]
    if still:
        evidence.append(sentence(f"nobody waits for the ranks that did not move: {case.describe(still)}"))
    return Finding(
        kind="none",
        status="progressing",
        confidence="medium" if still or case.partial else "high",
        summary="The job is making progress.",
        evidence=evidence,
    )


def _held_up(waiter: Group, left: set[Place]) -> bool:
    """A rank of a healthy job can be in one call in every sample. It then wakes, and others leave that call."""
    return waiter.motion == "still" or waiter.place not in left


def _only_sleeps(case: Case, group: Group) -> bool:
    """Its counter may be that of a loop that polls for the ranks that did not move."""
    return all(case.reader.activity(glimpse.thread).state == "sleep" for glimpse in group.glimpses)
