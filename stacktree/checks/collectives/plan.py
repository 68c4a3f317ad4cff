"""What is asked of the ranks and what they answer. Plain data, without torch."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

import msgspec

from stacktree.checks import units
from stacktree.checks.units import KB, MB

OPERATIONS = ("all_reduce", "all_gather", "reduce_scatter")
DTYPES = ("float32", "float16", "bfloat16")
MIN_SIZE = KB
DEFAULT_MAX_SIZE = 128 * MB
PAIR_SIZE = 16 * MB
GROWTH = 8  # from one size to the next
WARM_UPS = 2
MIN_RUNS = 5
MAX_RUNS = 100  # so p99 is the slowest run, or the second slowest
_MEMORY_PER_SIZE = 8  # input, output, expected values and a comparison, with as much again to spare


class Options(msgspec.Struct, frozen=True):
    max_size: int = DEFAULT_MAX_SIZE
    timeout: float = 60.0
    folder: str = ""  # for logs and the result; none if empty
    attach: bool = True


class RankInfo(msgspec.Struct, frozen=True, array_like=True):
    """A rank's answer to the roll call."""

    host: str
    pid: int
    gpu: str  # its UUID; empty on a CPU
    free: int  # bytes on its GPU, or for all the ranks of its host
    dtypes: tuple[str, ...]
    max_size: int


class Machine(msgspec.Struct, frozen=True):
    host: str
    versions: dict[str, str]
    settings: dict[str, str]
    nvidia_smi: str | None
    topology: str | None


class CollectiveCase(msgspec.Struct, frozen=True):
    operation: str
    dtype: str
    size: int  # of the whole array, which is a rank's output in all_gather and its input in reduce_scatter

    def __str__(self) -> str:
        return f"{self.operation} of {units.size(self.size)} in {self.dtype}"


class Timing(msgspec.Struct, frozen=True):
    """Each run counts with its slowest rank."""

    bytes: int  # the case's size, rounded to whole elements for each rank
    runs: int
    min_us: float
    p50_us: float
    p99_us: float


class Mismatch(msgspec.Struct, frozen=True):
    """The first wrong result that a rank got in a case."""

    values: int
    non_finite: int
    example: str  # "value 7 is 13, not 12"
    sources: str = ""  # in all_gather, the ranks whose parts were wrong


class RankStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one step went on one rank."""

    timed_out: bool = False
    error: str = ""
    wrong: Mismatch | None = None
    timing: Timing | None = None  # from the group's first rank
    member: RankInfo | None = None


def new_folder_name() -> str:
    return time.strftime("stacktree-collectives-%Y%m%d-%H%M%S")


def sizes(max_size: int) -> Iterator[int]:
    size = MIN_SIZE
    while size < max_size:
        yield size
        size *= GROWTH
    yield max_size


def fitting_size(members: dict[int, RankInfo]) -> int:
    """Return the largest size that every rank asked for and has room for."""
    ranks_on = Counter(member.host for member in members.values())
    limits = []
    for member in members.values():
        free = member.free if member.gpu else member.free // ranks_on[member.host]
        room = max(free // _MEMORY_PER_SIZE, MIN_SIZE)
        power_of_two = 1 << (room.bit_length() - 1)
        limits.append(min(power_of_two, member.max_size))
    return min(limits)


def common_dtypes(members: dict[int, RankInfo]) -> list[str]:
    """Return the dtypes that every rank supports."""
    supported = set(DTYPES)
    for member in members.values():
        supported.intersection_update(member.dtypes)
    return [dtype for dtype in DTYPES if dtype in supported]


def bus_bandwidth(operation: str, size: int, microseconds: float, ranks: int) -> float:
    """Return the GB/s that each link carries, as nccl-tests defines it. It compares with the hardware's rating."""
    passes = 2 if operation == "all_reduce" else 1
    return size / microseconds / 1e3 * passes * (ranks - 1) / ranks
