"""What the rounds have shown so far. Every rank holds the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from stacktree.checks.collectives.pairs import Link, Pair
from stacktree.checks.collectives.plan import Case, Machine, Member, Timing, Wrong
from stacktree.checks.result import Problem
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, fold_hosts, sentence, subject


@dataclass
class Evidence:
    world_size: int
    members: dict[int, Member] = field(default_factory=dict)
    machines: list[Machine] = field(default_factory=list)
    max_size: int = 0
    links: dict[Pair, Link] = field(default_factory=dict)
    slow: set[Pair] = field(default_factory=set)  # after their second chances
    timings: dict[Case, Timing] = field(default_factory=dict)
    wrong: dict[Case, dict[int, Wrong]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # those that ended the check
    notes: list[str] = field(default_factory=list)
    verdict: dict[str, Any] | None = None
    folder: str = ""

    @property
    def hosts(self) -> dict[int, str]:
        return {rank: member.host for rank, member in self.members.items()}

    @property
    def backend(self) -> str:
        return "nccl" if any(member.gpu for member in self.members.values()) else "gloo"

    def hosts_of(self, ranks: RankSet) -> set[str]:
        return {self.members[rank].host for rank in ranks if rank in self.members}

    def who(self, ranks: RankSet) -> str:
        """`rank 2 on node3`"""
        hosts = self.hosts_of(ranks)
        return subject(ranks) + (f" on {brief_hosts(hosts)}" if hosts else "")

    def problem(self, kind: str, ranks: RankSet, words: str) -> Problem:
        return Problem(kind, sentence(words), str(ranks), fold_hosts(self.hosts_of(ranks)))
