"""Steps that rest on what the job recorded: log events and the ledger of collectives."""

from stacktree.analysis.case import Case, Step
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Snapshot

STEPS: tuple[Step, ...] = ()


def remarks(case: Case) -> list[str]:
    return []


def ranks_with_evidence(snapshot: Snapshot) -> RankSet:
    return RankSet()
