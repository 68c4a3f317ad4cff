"""The verdict on what the job recorded, log events and the ledger of collectives, weighed against that on stacks."""

from __future__ import annotations

from msgspec.structs import replace

from stacktree.analysis.observe.case import Case, Finding, Step
from stacktree.analysis.recorded import barrier, counts, failures, ledger, memory, watchdog
from stacktree.analysis.recorded.findings import timed_out
from stacktree.model.report import Confidence, Wait

# A failure comes before the waits that it leaves behind, and a full record before a line in a log.
STEPS: tuple[Step, ...] = (
    memory.out_of_memory,
    failures.killed,
    counts.lost_peers,
    failures.raised,
    ledger.calls_differ,
    ledger.waits,
    counts.counts_differ,
    watchdog.named_absent,
    watchdog.behind,
    watchdog.calls_differ,
    barrier.incomplete,
    counts.errors,
    watchdog.timeouts,
)
_SURE: dict[Confidence, int] = {"low": 0, "medium": 1, "high": 2}
_OTHERS_TOLD = 2


def weigh(case: Case, seen: Finding) -> Finding:
    """`seen` is what the stacks say."""
    snapshot = case.snapshot
    if seen.status == "progressing" or not (snapshot.events or snapshot.ledger.entries or snapshot.ledger.lost):
        return seen
    found = [finding for step in STEPS if (finding := step(case))]
    if not found:
        return seen
    recorded = next((finding for finding in found if finding.confidence != "low"), found[0])
    telling = [finding for finding in found if finding.kind != "all-waiting" or finding.status == "hung"]
    others = [finding.summary for finding in telling if finding is not recorded][:_OTHERS_TOLD]
    chosen = _agreed(seen, recorded) if seen.blamed and seen.blamed == recorded.blamed else _better(seen, recorded)
    # Where there are suspects, the headline names them and the summary is not shown.
    told = [recorded.summary] * bool(chosen.blamed or chosen.summary != recorded.summary)
    first = (chosen.blamed, chosen.confidence) == (recorded.blamed, recorded.confidence)
    evidence = [*told, *chosen.evidence] if first else [*chosen.evidence, *told]
    status = "hung" if timed_out(case) else chosen.status
    return replace(chosen, status=status, evidence=[*evidence, *others], waits=_waits(chosen, seen, recorded))


def _waits(chosen: Finding, seen: Finding, recorded: Finding) -> list[Wait]:
    """Stacks know the peers of sends and receives, and records the members of groups."""
    agreeing = [each.waits for each in (seen, recorded) if not each.blamed or each.blamed == chosen.blamed]
    return list({(wait.waiter, wait.awaited): wait for waits in agreeing for wait in waits}.values())


def _agreed(seen: Finding, recorded: Finding) -> Finding:
    """The stacks tell better where a rank is, and the records what befell it. The surer one gives the reasons."""
    surer = max(recorded, seen, key=lambda finding: _SURE[finding.confidence])
    teller = recorded if recorded.kind == "out-of-memory" else seen if recorded.kind == "straggler" else surer
    return replace(
        teller,
        confidence=surer.confidence,
        status=recorded.status if seen.status == "unknown" else seen.status,
        evidence=surer.evidence,
    )


def _better(seen: Finding, recorded: Finding) -> Finding:
    """Where both are sure, the stacks count: a log reaches back to troubles that the job may have got over."""

    def weight(finding: Finding) -> tuple[int, bool]:
        return _SURE[finding.confidence], bool(finding.blamed)

    if seen.confidence == "high" or weight(seen) > weight(recorded):
        return seen
    status = "hung" if seen.status == "hung" else recorded.status
    return replace(recorded, status=status, evidence=[*recorded.evidence, *[seen.summary] * (seen.confidence != "low")])


def remarks(case: Case, finding: Finding) -> list[str]:
    """What is worth knowing, though it points at nobody."""
    if finding.status == "progressing":
        return []
    told = " ".join((finding.summary, *finding.evidence))
    return [*failures.remarks(case, told), *memory.remarks(case, finding), *watchdog.remarks(case)]
