"""What the rounds have shown so far. Every rank holds the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from stacktree.checks.collectives.pairs import Pair, PairResult
from stacktree.checks.collectives.plan import CollectiveCase, Machine, Mismatch, RankInfo, Timing
from stacktree.checks.result import CheckProblem
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, fold_hosts, sentence, subject


@dataclass
class Observations:
    world_size: int
    members: dict[int, RankInfo] = field(default_factory=dict)
    machines: list[Machine] = field(default_factory=list)
    max_size: int = 0
    links: dict[Pair, PairResult] = field(default_factory=dict)
    slow: set[Pair] = field(default_factory=set)  # after their retries
    timings: dict[CollectiveCase, Timing] = field(default_factory=dict)
    wrong: dict[CollectiveCase, dict[int, Mismatch]] = field(default_factory=dict)
    problems: list[CheckProblem] = field(default_factory=list)  # those that ended the check
    notes: list[str] = field(default_factory=list)
    verdict: dict[str, Any] | None = None
    folder: str = ""

    @property
    def hosts(self) -> dict[int, str]:
        return {rank: member.host for rank, member in self.members.items()}

    @property
    def host_count(self) -> int:
        return len(set(self.hosts.values()))

    @property
    def backend(self) -> str:
        return "nccl" if any(member.gpu for member in self.members.values()) else "gloo"

    def hosts_of(self, ranks: RankSet) -> set[str]:
        return {self.members[rank].host for rank in ranks if rank in self.members}

    def who(self, ranks: RankSet) -> str:
        """Return words such as `rank 2 on node3`."""
        hosts = self.hosts_of(ranks)
        if not hosts:
            return subject(ranks)
        return f"{subject(ranks)} on {brief_hosts(hosts)}"

    def problem(self, kind: str, ranks: RankSet, words: str) -> CheckProblem:
        return CheckProblem(kind, sentence(words), str(ranks), fold_hosts(self.hosts_of(ranks)))
