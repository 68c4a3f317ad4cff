"""The conclusions about one job: all that a renderer needs, and nothing left for it to decide."""

from __future__ import annotations

from typing import Literal

import msgspec

from stacktree.model.gpus import Gpu
from stacktree.model.ranks import Members, RankSet
from stacktree.model.stacks import Value
from stacktree.model.states import State
from stacktree.model.tree import Location, Trace, Tree, TreeOptions

Status = Literal["hung", "stalled", "progressing", "unknown"]
Confidence = Literal["high", "medium", "low"]
Kind = Literal[
    "straggler",
    "mismatch",
    "deadlock",
    "dead-rank",
    "stopped-rank",
    "exiting",
    "rendezvous",
    "unreachable",
    "out-of-memory",
    "gpu-fault",
    "network",
    "all-blocked",
    "all-waiting",
    "none",
]

# In `Report.command_template`. They need no quotes in a shell.
HOST_MARK = "%HOST%"
PID_MARK = "%PID%"


class ProcessRef(msgspec.Struct, frozen=True):
    rank: int | None
    host: str
    pid: int | None
    label: str


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    status: Status
    kind: Kind
    confidence: Confidence
    suspects: RankSet = RankSet()
    hosts: str = ""  # the suspects', as `gpu[01-02]`
    host_names: frozenset[str] = frozenset()  # the same, one by one
    processes: tuple[ProcessRef, ...] = ()  # the first few suspects, those of unknown rank too
    window: str = ""  # "nothing moved in 3 samples over 2 s"
    headline: str = ""  # "Look at rank 137 on gpu018 (pid 15102)."
    summary: str = ""  # the whole answer in a sentence, for a reader who sees nothing else
    evidence: tuple[str, ...] = ()  # the weightiest first
    steps: tuple[str, ...] = ()  # steps.py has their kinds
    waited_seconds: float | None = None  # the age of the wait
    exclude: str = ""  # the hosts that evidence about the host or its hardware condemns

    @property
    def next_steps(self) -> tuple[str, ...]:
        """Return the steps as plain strings, since some encoders refuse a subclass."""
        return tuple(map(str, self.steps))


class Detail(msgspec.Struct, frozen=True):
    """One more fact about a class: "worker pid 15146 is blocked reading a pipe", and where."""

    text: str
    location: Location | None = None
    locals: str = ""  # "index=13"


class HelperStack(msgspec.Struct, frozen=True):
    """Another thread or a child process of a class's representative."""

    name: str  # "thread pin_memory", "pid 15146 (python train.py)"
    doing: str
    locations: tuple[Location, ...]
    idle: bool


class RankClass(msgspec.Struct, frozen=True, kw_only=True):
    """Ranks that do the same thing at the same place."""

    members: Members
    state: State  # for programs: `collective`, `data-loading`; docs/rules.md lists them
    label: str  # for people: "all_reduce", "data loading"
    suspect: bool = False
    representative: ProcessRef | None = None  # None for ranks that left no process to point at
    frames: tuple[Location, ...] = ()  # the whole stack of the thread that matters, outermost first
    site: Location | None = None  # the frame to show: the innermost in the user's own code
    locals: str = ""  # those worth showing beside the site: "step=3"
    details: tuple[Detail, ...] = ()
    threads: tuple[HelperStack, ...] = ()
    children: tuple[HelperStack, ...] = ()
    command: str = ""  # a shell command that looks deeper at the representative


class Local(msgspec.Struct, frozen=True):
    """A local variable whose value differs between processes, with the value of each one that has it."""

    function: str
    name: str
    ranks: tuple[int, ...]
    unranked: tuple[str, ...]
    values: tuple[Value, ...]  # those of `ranks`, then those of `unranked`


class EarlierSample(msgspec.Struct, frozen=True):
    """The job in a sample that differs from the last one."""

    number: int  # counted from 0
    classes: tuple[RankClass, ...]
    traces: tuple[Trace, ...]  # their `rank_class` is an index into these classes
    locals: tuple[Local, ...]


class Problem(msgspec.Struct, frozen=True):
    """A gap in the evidence."""

    reason: str
    ranks: RankSet = RankSet()
    hosts: str = ""


class WaitEdge(msgspec.Struct, frozen=True):
    """An edge of the wait-for graph."""

    waiter: Members
    awaited: Members
    operation: str
    in_cycle: bool = False


class Collective(msgspec.Struct, frozen=True, kw_only=True):
    """A numbered call that ranks wait in."""

    group: str  # as the library names it: `12`
    description: str = ""  # as the job names it: `tp`
    members: RankSet
    number: int | None
    operation: str
    entered: RankSet
    missing: RankSet  # the members that the call waits for
    site: Location | None = None  # the line that issued it
    age: float | None = None  # seconds since it was issued


class CounterValue(msgspec.Struct, frozen=True):
    ranks: RankSet
    value: int


class StepCounter(msgspec.Struct, frozen=True):
    """The variable that counts the job's steps."""

    name: str
    values: tuple[CounterValue, ...]  # in the last sample; the commonest first
    per_second: float | None = None  # None with one sample


class Placement(msgspec.Struct, frozen=True, gc=False):
    """Where ranks run. A host that did not answer has none."""

    host: str
    ranks: tuple[int, ...]
    answered: bool
    pids: tuple[int, ...] = ()  # of `ranks`; 0 where unknown


class GpuUse(msgspec.Struct, frozen=True, gc=False):
    host: str
    ranks: RankSet
    gpu: Gpu


class Report(msgspec.Struct, frozen=True, kw_only=True):
    job: str  # "job 4242"; may be empty
    job_id: str = ""  # in its scheduler
    attached_by_pid: bool = False  # then `job` is the pid that the user gave, usually a launcher's
    coverage: str  # "512 of 512 ranks on 64 nodes"
    taken: str = ""
    world_size: int | None
    ranks_seen: RankSet
    verdict: Verdict
    classes: tuple[RankClass, ...]  # suspects first, then the largest
    problems: tuple[Problem, ...] = ()
    waits: tuple[WaitEdge, ...] = ()
    tree: Tree
    options: TreeOptions = TreeOptions()
    traces: tuple[Trace, ...] = ()  # what `tree` was built from, before `options` cropped and filtered it
    sample_count: int = 1
    placements: tuple[Placement, ...] = ()
    gpus: tuple[GpuUse, ...] = ()
    collectives: tuple[Collective, ...] = ()  # those nearest to the suspects first
    progress: StepCounter | None = None
    locals: tuple[Local, ...] = ()  # in the last sample
    earlier_samples: tuple[EarlierSample, ...] = ()
    command_template: str = ""  # `RankClass.command` for any process, with HOST_MARK and PID_MARK
