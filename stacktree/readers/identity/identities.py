"""From labels to ranks. A number counts as a rank only while nothing in the input contradicts that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.readers.findings import Findings
from stacktree.readers.identity.labels import Kind, Label, value_of

_TRUST = {kind: place for place, kind in enumerate(("rank", "title", "local", "task", "name", "tp"))}  # best first
# These number one thing throughout a job: if one is not a rank, none is.
_SYSTEMATIC = frozenset({"task", "local", "tp"})


class Claim(NamedTuple):
    kind: Kind
    rank: int


class Identities:
    def __init__(self, files: Iterable[Findings]) -> None:
        self._doubled: set[Findings] = set()  # torchrun --role rank: `[rank0]:[rank4]:`, of which the first is local
        self._ranks_behind: dict[tuple[Findings, Label], set[int]] = defaultdict(set)
        self._refuted: set[Kind | Claim] = set()
        for findings in files:
            nested = [label for label in findings.labels if len(label) + len(findings.origin.label) > 1]
            if any([kind for kind, _ in label].count("rank") > 1 for label in nested):
                self._doubled.add(findings)
            for label in nested:
                self._learn(findings, self.full(findings, label))

    def full(self, findings: Findings, label: Label) -> Label:
        if findings in self._doubled and (first := next((part for part in label if part[0] == "rank"), None)):
            at = label.index(first)
            label = (*label[:at], ("local", first[1]), *label[at + 1 :])
        return findings.origin.label + label

    def claim(self, findings: Findings, label: Label) -> Claim | None:
        """`label` is a `full` one."""
        best: tuple[Kind, str] | None = None
        for part in label:
            if part[0] in _TRUST and (best is None or _TRUST[part[0]] <= _TRUST[best[0]]):
                best = part
        if best and best[0] in ("rank", "title"):
            return self._standing(Claim(best[0], int(best[1])))
        if behind := self._ranks_behind.get((findings, label)):
            # A task or a file may be a whole node's, of which one rank happened to speak.
            if len(behind) == 1 and any(kind in ("local", "pid") for kind, _ in label):
                return self._standing(Claim("title", min(behind)))
            if len(behind) > 1 or not best or behind != {int(best[1])}:
                return None
        if not best or (best[0] == "tp" and value_of(label, "role")):
            return None
        if best[0] == "local" and (value_of(label, "host") or int(value_of(label, "task") or 0)):
            return None
        return self._standing(Claim(best[0], int(best[1])))

    def refute(self, claim: Claim) -> None:
        self._refuted.add(claim.kind if claim.kind in _SYSTEMATIC else claim)

    def _standing(self, claim: Claim) -> Claim | None:
        return None if self._refuted and (claim.kind in self._refuted or claim in self._refuted) else claim

    def _learn(self, findings: Findings, label: Label) -> None:
        if label[-1][0] == "rank":
            outer, rank = label[:-1], int(label[-1][1])
            self._ranks_behind[findings, outer].add(rank)
            self._refuted |= {kind for kind, number in outer if kind in _SYSTEMATIC and int(number) != rank}


def describe(label: Label) -> str:
    """`task 1, local rank 3`, for a process of unknown rank."""
    words = {"task": "task ", "local": "local rank ", "tp": "TP", "role": ""}
    return ", ".join(dict.fromkeys(words[kind] + value for kind, value in label if kind in words))
