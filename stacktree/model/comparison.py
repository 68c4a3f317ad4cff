"""Several hangs side by side: what `compare` concludes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

import msgspec

from stacktree.model.ranks import Members
from stacktree.model.report import Confidence, Kind, Status
from stacktree.model.tree import Location

Cause = Literal["code-or-data", "host", "unknown"]


class Hang(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # as it was given
    taken: str
    status: Status
    kind: Kind
    confidence: Confidence
    step: int | None
    site: Location | None  # where the suspects are; without suspects, where most ranks wait
    operation: str  # of the collective that ranks wait in
    number: int | None
    suspects: Members
    hosts: frozenset[str]  # the suspects'
    job_hosts: frozenset[str]
    host_is_faulty: bool  # evidence about the host itself says so
    identity: Hashable  # equal for two looks at one hang


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    hangs: tuple[Hang, ...]
    cause: Cause
    confidence: Confidence
    summary: str
    evidence: tuple[str, ...] = ()
    hosts: str = ""  # those that the hangs point at
    next_steps: tuple[str, ...] = ()
