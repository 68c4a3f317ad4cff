"""Sends and receives that can never be served."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import Group, members_of, who, who_in
from stacktree.analysis.observe.peers import is_presumed
from stacktree.analysis.waitgraph import WaitGraph
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Wait
from stacktree.util.words import are, count, says, sentence, subject


def cycle(case: Case) -> Finding | None:
    graph = WaitGraph(case)
    cycles = graph.cycles()
    if not cycles:
        return None
    ranks = [rank for each in cycles for rank in each]
    groups = {graph.edges[rank].group for rank in ranks}
    presumed = any(is_presumed(group, case.reader) for group in groups)
    if presumed and any(group.activity.block and group.motion == "still" for group in case.having("elsewhere")):
        return None  # a rank that is blocked explains the waits without that presumption
    ring = " -> ".join(map(str, [*cycles[0], cycles[0][0]])) if len(cycles[0]) < 9 else count(len(cycles[0]), "rank")
    shape = f"in a cycle ({ring})" if len(cycles) == 1 else f"in {len(cycles):,} cycles (the first: {ring})"
    behind = who_in(case.having("waiting")).ranks - RankSet(ranks)
    doubt = list(_doubts(groups, presumed and (case.partial or len(cycles[0]) == 1)))
    rest = f"; {says(behind, 'waits', 'wait')} behind them" if behind else ""
    return Finding(
        kind="deadlock",
        status=case.hung_if(True),
        confidence="high" if case.sample_count > 1 and not doubt else "medium",
        summary=sentence(f"{says(RankSet(ranks), 'waits for itself', 'wait for each other')} {shape}{rest}"),
        suspects=[graph.edges[rank].member for rank in ranks],
        evidence=["The waits form a cycle, so none of them can end.", *doubt],
        waits=graph.waits(ranks),
    )


def _doubts(groups: set[Group], numbering_is_unsure: bool) -> Iterator[str]:
    if any(group.activity.deferred for group in groups):
        yield "They wait for requests posted earlier, so a matching request may be under way as well."
    if numbering_is_unsure:
        yield "This takes the communicator for the whole world; a smaller one numbers its ranks otherwise."
    if all(group.state == "recv" and group.motion == "busy" and not group.thread.variables for group in groups):
        yield "They spin and show no locals, so a loop that only passes messages would look the same."


def chain_into_collective(case: Case) -> Finding | None:
    """A rank waits for a message from one that has gone on into a collective, which in turn lacks the first."""
    graph = WaitGraph(case)
    ends = graph.ends()
    if not ends or case.partial or case.having("elsewhere", "unsure"):
        return None
    in_collective = [group for group in case.groups if group.state in ("collective", "backward")]
    roots = [(group, member) for group in in_collective for member in group.members if member.process.rank in ends]
    if len(roots) != len(ends) or any(group.runs_backward_on_gpu for group, _ in roots):
        return None
    last_links = {rank: edge.member for rank, edge in graph.edges.items() if edge.peer in ends}
    passed, stuck = who(member for _, member in roots), Members(RankSet(last_links))
    # One rank that many wait for is the root. Otherwise either end of the missing message may be wrong.
    suspects = [member for _, member in roots] + ([] if len(stuck) > len(passed) else [*last_links.values()])
    doing = case.doing(roots[0][0])
    return Finding(
        kind="deadlock",
        status=case.hung_if(True),
        confidence="medium",
        summary=sentence(
            f"{says(stuck, 'waits', 'wait')} for a message from {subject(passed)}, but {are(passed)} {doing}"
        ),
        suspects=suspects,
        evidence=[
            "A message is awaited from a rank that has gone on into a collective.",
            "The collective's group is unknown, but nobody else is left for it to wait for.",
        ],
        waits=[*graph.waits(last_links), Wait(passed, stuck, roots[0][0].activity.label, in_cycle=True)],
    )


def nobody_sends(case: Case) -> Finding | None:
    states = {group.state if group.stance == "waiting" else "" for group in case.groups}
    if states not in ({"recv"}, {"send"}) or case.partial or len(members_of(case.groups)) < 2:
        return None
    doing, missing = ("receiving", "sends") if states == {"recv"} else ("sending", "receives")
    return Finding(
        kind="deadlock",
        status=case.hung_if(True),
        confidence="medium",
        summary=f"Every rank is {doing}, and none {missing}.",
        suspects=members_of(case.groups),
        evidence=[sentence(f"{case.describe(case.groups)}, and no rank {missing}")],
    )
