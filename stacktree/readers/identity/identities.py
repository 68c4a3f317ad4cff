"""From labels to ranks. A number counts as a rank only while nothing in the input contradicts that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.readers.findings import Findings
from stacktree.readers.identity.labels import Kind, Label, value_of

# The kinds of number that may be a rank, with the most trusted first.
_TRUST_ORDER = {"rank": 0, "title": 1, "local": 2, "task": 3, "name": 4, "tp": 5}
# These number one thing throughout a job: if one is not a rank, none is.
_SYSTEMATIC = frozenset({"task", "local", "tp"})


class RankClaim(NamedTuple):
    """A number in a label that is taken for the rank."""

    kind: Kind
    rank: int


class Identities:
    def __init__(self, files: Iterable[Findings]) -> None:
        # With `torchrun --role rank`, lines begin `[rank0]:[rank4]:`. The first number is the local rank.
        self._files_with_two_ranks: set[Findings] = set()
        # The ranks whose `[rank4]:` was seen behind each label.
        self._ranks_behind: dict[tuple[Findings, Label], set[int]] = defaultdict(set)
        self._refuted: set[Kind | RankClaim] = set()
        for findings in files:
            self._learn_from_file(findings)

    def full_label(self, findings: Findings, label: Label) -> Label:
        """Return the label of a line, behind the label that the name of its file gives."""
        if findings in self._files_with_two_ranks:
            label = _with_first_rank_as_local(label)
        return findings.origin.label + label

    def claim(self, findings: Findings, full_label: Label) -> RankClaim | None:
        """Return the rank that a label stands for, or None if that is unknown."""
        claim = _most_trusted(full_label)
        if claim and claim.kind in ("rank", "title"):
            return self._unless_refuted(claim)
        if ranks_behind := self._ranks_behind.get((findings, full_label)):
            return self._claim_with_ranks_behind(claim, full_label, ranks_behind)
        return self._if_global(claim, full_label)

    def refute(self, claim: RankClaim) -> None:
        self._refuted.add(claim.kind if claim.kind in _SYSTEMATIC else claim)

    def _claim_with_ranks_behind(self, claim: RankClaim | None, label: Label, ranks: set[int]) -> RankClaim | None:
        """Return the claim of a label that other lines have before torch's own `[rank4]:`."""
        if len(ranks) > 1:
            return None
        [rank] = ranks
        # A task or a file may be a whole node's, of which one rank happened to speak.
        is_one_process = any(kind in ("local", "pid") for kind, _ in label)
        if is_one_process:
            return self._unless_refuted(RankClaim("title", rank))
        if claim and claim.rank == rank:
            return self._if_global(claim, label)
        return None

    def _if_global(self, claim: RankClaim | None, label: Label) -> RankClaim | None:
        if not claim or _numbers_only_a_part(claim.kind, label):
            return None
        return self._unless_refuted(claim)

    def _unless_refuted(self, claim: RankClaim) -> RankClaim | None:
        if claim.kind in self._refuted or claim in self._refuted:
            return None
        return claim

    def _learn_from_file(self, findings: Findings) -> None:
        """Learn from the labels that have several parts how those parts relate."""
        parts_of_file = len(findings.origin.label)
        nested = [label for label in findings.labels if parts_of_file + len(label) > 1]
        if any(map(_has_two_ranks, nested)):
            self._files_with_two_ranks.add(findings)
        for label in nested:
            self._learn_from_label(findings, self.full_label(findings, label))

    def _learn_from_label(self, findings: Findings, label: Label) -> None:
        last_kind, last_value = label[-1]
        if last_kind != "rank":
            return
        outer, rank = label[:-1], int(last_value)
        self._ranks_behind[findings, outer].add(rank)
        for kind, value in outer:
            if kind in _SYSTEMATIC and int(value) != rank:
                self._refuted.add(kind)


def _most_trusted(label: Label) -> RankClaim | None:
    """Return the number in the label that is most likely the rank. Of two of one kind, the inner one wins."""
    best = None
    for kind, value in label:
        if kind not in _TRUST_ORDER:
            continue
        if best is None or _TRUST_ORDER[kind] <= _TRUST_ORDER[best.kind]:
            best = RankClaim(kind, int(value))
    return best


def _numbers_only_a_part(kind: Kind, label: Label) -> bool:
    """Return whether the label shows that its number of this kind counts within one node or one group."""
    if kind == "tp":
        return bool(value_of(label, "role"))
    if kind == "local":
        task = int(value_of(label, "task") or 0)
        return task > 0 or bool(value_of(label, "host"))
    return False


def _has_two_ranks(label: Label) -> bool:
    kinds = [kind for kind, _ in label]
    return kinds.count("rank") > 1


def _with_first_rank_as_local(label: Label) -> Label:
    for index, (kind, value) in enumerate(label):
        if kind == "rank":
            return (*label[:index], ("local", value), *label[index + 1 :])
    return label


def describe(label: Label) -> str:
    """Return `task 1, local rank 3`, to name a process of unknown rank."""
    words = {"task": "task ", "local": "local rank ", "tp": "TP", "role": ""}
    parts = [words[kind] + value for kind, value in label if kind in words]
    return ", ".join(dict.fromkeys(parts))
