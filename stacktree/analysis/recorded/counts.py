"""What NCCL's RAS service says: peers that it has lost, and ranks whose counts of collectives differ."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.recorded.findings import HEAD_COUNT, NO_SIDE, blame, contrast, minority, split
from stacktree.analysis.recorded.stalls import entries_by_group, group_name
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Communicator, Entry
from stacktree.model.report import Wait
from stacktree.util.words import brief_hosts, count, listing, says, sentence, subject

_ONE_READING = "Counts differ for a moment in a healthy job too, and these were not seen to stay."


def lost_peers(case: Case) -> Finding | None:
    lost = case.snapshot.ledger.lost
    if not lost:
        return None
    ranks, dead = RankSet(peer.rank for peer in lost if peer.rank is not None), all(peer.dead for peer in lost)
    hosts = [peer.host for peer in lost if peer.host]
    who = " on ".join(filter(None, (subject(ranks) or count(len(lost), "process", "processes"), brief_hosts(hosts))))
    finding = Finding(
        kind="dead-rank" if dead else "unreachable",
        status=case.hung_if(dead),
        confidence="medium",
        summary=f"NCCL has given up on {who}." if dead else f"NCCL gets no answer from {who}.",
        hosts=hosts,
        evidence=["NCCL says the same of a process that was stopped, or held by a debugger, for long."],
    )
    return blame(case, ranks, finding)


def counts_differ(case: Case) -> Finding | None:
    uneven = [
        (group, entries)
        for group, entries in entries_by_group(case.snapshot.ledger, "ras")
        if len({entry.counts for entry in entries}) > 1
    ]
    if not uneven:
        return None
    for group, entries in uneven:
        if len({entry.entered for entry in entries}) == 1:
            return _other_operations(case, group, entries)
    return _behind(case, [(group, *_ahead_and_behind(entries)) for group, entries in uneven], _steady(uneven))


def _other_operations(case: Case, group: Communicator, entries: list[Entry]) -> Finding:
    """The same number of collectives, of different kinds."""
    shared = set.intersection(*(set(entry.counts) for entry in entries))
    sides = split((entry.rank, tuple(each for each in entry.counts if each not in shared)) for entry in entries)
    told = contrast(sides, lambda counts: " + ".join(f"{number:,} {name}" for name, number in counts))
    odd = minority(sides.values())
    finding = Finding(
        kind="mismatch",
        status=case.hung_if(True),
        confidence="medium",
        summary=f"The ranks of NCCL {group_name(group)} have started different collectives: {told}.",
        evidence=[HEAD_COUNT if odd else NO_SIDE],
    )
    return blame(case, odd, finding)


def _ahead_and_behind(entries: list[Entry]) -> tuple[RankSet, RankSet]:
    least = min(entry.entered for entry in entries)
    behind = RankSet(entry.rank for entry in entries if entry.entered == least)
    return RankSet(entry.rank for entry in entries) - behind, behind


def _steady(uneven: list[tuple[Communicator, list[Entry]]]) -> bool:
    return all(entry.steady for _, entries in uneven for entry in entries)


def _behind(case: Case, gaps: list[tuple[Communicator, RankSet, RankSet]], steady: bool) -> Finding:
    # A rank that is ahead in one group waits there, which is why it is behind in another.
    waiting = RankSet.union(ahead for _, ahead, _ in gaps)
    late = RankSet.union(behind for _, _, behind in gaps) - waiting
    gaps.sort(key=lambda gap: not gap[2] & late)
    ranks = late or (minority(ahead for _, ahead, _ in gaps) if len(gaps) == 2 else RankSet())
    outnumbered = len(late) > len(waiting)
    told = [
        f"{says(behind, 'has', 'have')} started fewer collectives than {subject(ahead)} in NCCL {group_name(group)}"
        for group, ahead, behind in gaps[: 1 if late else 3]
    ]
    finding = Finding(
        kind="straggler" if late else "mismatch",
        status=case.hung_if(steady and not late),
        confidence="medium" if steady and not outnumbered else "low",
        summary=sentence(listing(told, 3, "; ")),
        evidence=[
            "The counts were the same in two readings." if steady else _ONE_READING,
            *["Most ranks are behind, so the others may have made a call too many."] * outnumbered,
        ],
        waits=[Wait(Members(ahead), Members(behind), "collective", not late) for _, ahead, behind in gaps],
    )
    return blame(case, ranks, finding)


def errors(case: Case) -> Finding | None:
    sides = split((entry.rank, entry.error) for entry in case.snapshot.ledger.entries if entry.error)
    if not sides:
        return None
    finding = Finding(
        kind="all-waiting",
        status=case.hung_if(False),
        confidence="low",
        summary=f"NCCL reports: {contrast(sides, str)}.",
        advice=["Read those ranks' logs; NCCL_DEBUG=WARN makes NCCL say what failed."],
    )
    return blame(case, RankSet.union(sides.values()), finding)
