"""Where the ranks of a running job spend their time: what `why-slow` concludes."""

from __future__ import annotations

from typing import Literal, NamedTuple

import msgspec

from stacktree.model.gpus import Gpu
from stacktree.model.ranks import RankSet
from stacktree.model.report import Problem, ProcessRef
from stacktree.model.snapshot import HostLoad
from stacktree.model.tree import Location

Balance = Literal["uneven", "balanced", "stuck", "unknown"]


class Shares(NamedTuple):
    """Of a rank's samples; they add up to 1."""

    peers: float
    device: float
    data: float
    compute: float
    other: float  # asleep, in I/O or on a lock


class RankTime(msgspec.Struct, frozen=True):
    process: ProcessRef
    samples: int
    shares: Shares
    slow: bool
    load: HostLoad | None
    gpu: Gpu | None


class SlowLine(msgspec.Struct, frozen=True):
    """A line that takes more of the slow ranks' time than of the others'."""

    location: Location
    share: float
    share_elsewhere: float


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    job: str
    seconds: float
    status: Balance
    summary: str
    suspects: RankSet = RankSet()
    hosts: str = ""
    lines: tuple[SlowLine, ...] = ()  # the largest difference first
    ranks: tuple[RankTime, ...]  # the slow ones first
    problems: tuple[Problem, ...] = ()
