"""The figures and names in one line of a log. The rules for lines give them as text, by these names."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal, get_args

import msgspec

from stacktree.model.ranks import RankSet

Count = Annotated[int, msgspec.Meta(ge=0, lt=10**18)]
Cause = Literal["hardware", "code"]
Writer = Literal["kernel", "launcher"]
MemoryKind = Literal["CUDA", "HIP", "XPU", "CPU"]

_COUNT = re.compile(r"[0-9]{1,18}")
_INTEGER = re.compile(r"-?[0-9]{1,20}")  # torch prints -1 for none, or that as an unsigned number
_MOST_RANKS = 1 << 20  # in one list. A snapshot file that names more would not open again


class EventFacts(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """What one line says. A fact that it does not give is None, false or empty."""

    # Who wrote the line, or whom it is about
    writer: Writer | None = None  # None for a process of the job
    rank: Count | None = None
    group_rank: Count | None = None
    local_rank: Count | None = None
    task: Count | None = None  # Slurm's
    host: str = ""
    pid: Count | None = None
    step: str = ""  # Slurm's
    program: str = ""  # as the kernel names it
    repeated: bool = False  # Ray has dropped the same line of other workers

    # The group
    group: str = ""  # its id, which is the same on every rank
    local_group: Count | None = None  # its number within the process, from older releases of torch
    group_name: str = ""
    entered: int | None = None  # collectives so far
    finished: int | None = None

    # The call that failed
    number: int | None = None
    operation: str = ""
    other: str = ""  # in a mismatch, the operation of the other rank
    elements: int | None = None
    timed_out: bool = False
    timeout_ms: Count | None = None
    stuck_s: Count | None = None  # the watchdog itself was stuck; 0 if it does not say for how long
    backend: str = ""

    # The ranks that did not come
    absent: RankSet = RankSet()
    call: str = ""  # to which they did not come, in words
    numbering: Literal["global"] | None = None  # None if `absent` may be numbered within a group

    # The store's barrier
    joined: Count | None = None
    expected: Count | None = None
    passed: bool = False

    # The Flight Recorder
    off: bool = False
    path: str = ""  # of its dumps, without the rank
    function: str = ""  # that issued the failed call
    file: str = ""
    line: Count | None = None

    # GPUs, hosts and the network
    error: str = ""
    cause: Cause | None = None  # what is usually at fault
    xid: Count | None = None
    bus: str = ""
    seconds: Count | None = None  # for which the kernel found a task blocked
    peer: str = ""  # the other end's host or address
    port: Count | None = None
    adapter: str = ""
    status: Count | None = None  # of an RDMA request

    # Memory. Sizes are as printed, with their units.
    memory: MemoryKind | None = None
    gpu: str = ""
    wanted: str = ""
    capacity: str = ""
    free: str = ""
    allocated: str = ""
    resident_kb: Count | None = None
    limit: Literal["cgroup"] | None = None

    # How a process ended
    type: str = ""  # of its exception
    at: str = ""  # the last frame of its traceback, as `function:line`
    code: int | None = None  # the exit code, or minus the signal
    signal: Count | None = None
    tasks: RankSet = RankSet()  # Slurm's
    how: str = ""  # in srun's word, such as `Killed`
    reason: str = ""  # why Slurm cancelled the job

    # Names and texts that fit no field, as a user's rule may give. They are kept, but not used.
    unparsed: tuple[tuple[str, str], ...] = ()


NO_FACTS = EventFacts()


def parse_facts(texts: Mapping[str, str], known: EventFacts = NO_FACTS) -> EventFacts:
    """Return the known facts with these added, each as the type of its field."""
    values = {}
    unparsed = list(known.unparsed)
    for name, text in texts.items():
        if not text:
            continue
        try:
            values[name] = _PARSER_OF_FACT[name](text)
        except (KeyError, ValueError):
            unparsed.append((name, text))
    return msgspec.structs.replace(known, **values, unparsed=tuple(unparsed))


def _number_like(pattern: re.Pattern[str]) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not pattern.fullmatch(text):
            raise ValueError(text)
        return int(text)

    return parse


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in words:
            raise ValueError(text)
        return text

    return parse


def _ranks(text: str) -> RankSet:
    ranks = RankSet.parse(text)
    if len(ranks) > _MOST_RANKS:
        raise ValueError(text)
    return ranks


_PARSER_OF_TYPE: dict[object, Callable[[str], object]] = {
    str: str,
    bool: bool,  # true whatever the text, such as `Timed out`
    int | None: _number_like(_INTEGER),
    Count | None: _number_like(_COUNT),
    RankSet: _ranks,
    Cause | None: _one_of(*get_args(Cause)),
    Writer | None: _one_of(*get_args(Writer)),
    MemoryKind | None: _one_of(*get_args(MemoryKind)),
    Literal["global"] | None: _one_of("global"),
    Literal["cgroup"] | None: _one_of("cgroup"),
}
_FIELDS = [field for field in msgspec.structs.fields(EventFacts) if field.name != "unparsed"]
_PARSER_OF_FACT = {field.name: _PARSER_OF_TYPE[field.type] for field in _FIELDS}
