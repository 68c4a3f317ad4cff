"""One long operation looks like a stuck one, except that the library's own threads are at work on it."""

from __future__ import annotations

from msgspec.structs import replace

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import who_in
from stacktree.util.words import sentence, subject


def temper(case: Case, finding: Finding) -> Finding:
    """Waits that seem unable to meet are only a hint while one of them may be about to end."""
    working = [group for group in case.having("waiting") if group.transfers]
    if not working or finding.kind not in ("mismatch", "deadlock", "all-waiting"):
        return finding
    doubt = sentence(f"native threads of {subject(who_in(working))} keep working, as in a long transfer")
    status = case.hung_if(False) if finding.status == "hung" else finding.status
    return replace(finding, status=status, confidence="low", evidence=[doubt, *finding.evidence])
