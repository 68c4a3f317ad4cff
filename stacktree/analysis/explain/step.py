"""The job's step counter: where it stands, and how fast it rises."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import who_in
from stacktree.analysis.observe.motion import changed_locals
from stacktree.util.words import listing, sentence, subject


def movement(case: Case) -> list[str]:
    advanced = [cohort for cohort in case.cohorts if cohort.advanced]
    changed = {name for cohort in advanced[:100] for name in changed_locals(cohort.glimpses, case.reader)}
    counters = [f"`{name}`" for name in case.reader.rules.counters if name in changed]
    sign = f"{listing(counters)} advanced" if counters else "waits for peers ended"
    return [sentence(f"{sign} on {subject(who_in(advanced))}")]
