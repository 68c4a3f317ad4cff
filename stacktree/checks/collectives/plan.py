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
MIN_SIZE, DEFAULT_MAX_SIZE, PAIR_SIZE = KB, 128 * MB, 16 * MB
GROWTH = 8  # from one size to the next
WARM_UPS, MIN_RUNS, MAX_RUNS = 2, 5, 100
_MEMORY_PER_SIZE = 8  # input, output, expected values and a comparison, with as much again to spare


class Options(msgspec.Struct, frozen=True):
    max_size: int = DEFAULT_MAX_SIZE
    timeout: float = 60.0
    folder: str = ""  # for logs and the result; none if empty
    attach: bool = True


class Member(msgspec.Struct, frozen=True, array_like=True):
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


class Case(msgspec.Struct, frozen=True):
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


class Wrong(msgspec.Struct, frozen=True):
    """The first wrong result that a rank got in a case."""

    values: int
    non_finite: int
    example: str  # "value 7 is 13, not 12"
    sources: str = ""  # in all_gather, the ranks whose parts were wrong


class Trial(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one step went on one rank."""

    overdue: bool = False
    error: str = ""
    wrong: Wrong | None = None
    timing: Timing | None = None  # from the group's first rank
    member: Member | None = None


def new_folder_name() -> str:
    return time.strftime("stacktree-collectives-%Y%m%d-%H%M%S")


def sizes(max_size: int) -> Iterator[int]:
    size = MIN_SIZE
    while size < max_size:
        yield size
        size *= GROWTH
    yield max_size


def fitting_size(members: dict[int, Member]) -> int:
    """The largest size that every rank asked for and has room for."""
    neighbours = Counter(member.host for member in members.values())
    room = min(each.free // (1 if each.gpu else neighbours[each.host]) for each in members.values())
    fitting = 1 << max(room // _MEMORY_PER_SIZE, MIN_SIZE).bit_length() - 1
    return min(fitting, *(each.max_size for each in members.values()))


def bus_bandwidth(operation: str, size: int, microseconds: float, ranks: int) -> float:
    """In GB/s, as nccl-tests defines it: what each link must carry, so that it compares with the hardware's rating."""
    passes = 2 if operation == "all_reduce" else 1
    return size / microseconds / 1e3 * passes * (ranks - 1) / ranks
