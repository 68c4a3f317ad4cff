"""A rank whose GPU runs no NCCL kernel, while those of its peers do."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import Member, members_of, who
from stacktree.analysis.steps.gpu import Outliers, accuse
from stacktree.util.words import says, sentence, subject


def no_nccl_kernel(case: Case) -> Finding | None:
    odd = _outliers(case)
    if odd is None:
        return None
    # A rank that stands for a class of others is not odd for having been chosen.
    accused = {id(member) for member in odd.members}
    places = {group.place for group in case.groups if any(id(member) in accused for member in group.members)}
    alike = members_of(group for group in case.groups if group.place in places)
    return accuse(case, odd) if all(_kernels(case, member) is not None for member in alike) else None


def remarks(case: Case, finding: Finding) -> Iterator[str]:
    if finding.status != "progressing" and (odd := _outliers(case)):
        yield odd.evidence


def _kernels(case: Case, member: Member) -> tuple[str, ...] | None:
    look = case.depths.look(member)
    return look.kernels if look else None


def _outliers(case: Case) -> Outliers | None:
    inside: list[Member] = []
    outside: list[Member] = []
    for member in members_of(case.groups) if case.depths else ():
        if (kernels := _kernels(case, member)) is not None:
            (inside if any(kernel.startswith("nccl") for kernel in kernels) else outside).append(member)
    if not inside or not outside:
        return None
    evidence = f"{says(who(outside), 'runs', 'run')} no NCCL kernel, while one is running on {subject(who(inside))}"
    return Outliers(outside, "no NCCL kernel", sentence(evidence))
