"""From the nodes' records to a snapshot of one job."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from itertools import islice

import msgspec

from stacktree.fanout.job_messages import MAX_NOTES, no_rank_error, notes_on_choice
from stacktree.fanout.job_selection import Candidate, Example, Tally
from stacktree.fanout.ledgers import Ledgers
from stacktree.fanout.ray_jobs import jobs_among
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.wire import End, GpuReadings, Hello, JobKey, Load, Lost, Record, RosterEntry, Sampled, Statements
from stacktree.model import ray
from stacktree.model.gpus import GpuState
from stacktree.model.ranks import RankSet
from stacktree.model.secrets import without_secrets
from stacktree.model.snapshot import HostLoad, Job, Node, Process, Reach, Snapshot, merge_by_line
from stacktree.model.stacks import Sample
from stacktree.util.bulk import without_cycle_collection


class _GroupOnNode(msgspec.Struct, gc=False):
    """What one node has of one group."""

    group: JobKey
    started: list[int]  # the ranks that are known to have started here
    processes: list[Process]


class _NodeAnswer(msgspec.Struct, gc=False):
    parts: list[_GroupOnNode]
    times: tuple[float, ...]
    reach: Reach
    problem: str
    gpu_state: GpuState | None
    load: HostLoad | None


@without_cycle_collection()
def assemble(transport: Transport, records: Iterable[tuple[str, Record]]) -> Snapshot:
    assembly = Assembly(transport)
    for host, record in records:
        assembly.add(host, record)
    return assembly.snapshot()


class Assembly:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._taken = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self._sampled: dict[str, list[Sampled]] = {}
        self._interrupted: dict[str, list[Sampled]] = {}  # from a host's earlier agent, which was cut off
        self._statements: set[Statements] = set()
        self._gpu_states: dict[str, GpuState] = {}
        self._loads: dict[str, HostLoad] = {}
        self._tallies: dict[JobKey, Tally] = defaultdict(Tally)
        self._ledgers = Ledgers()
        self._answers: dict[str, _NodeAnswer] = {}

    def add(self, host: str, record: Record) -> None:
        if isinstance(record, Sampled):
            self._sampled[host].append(record)
        elif isinstance(record, Hello):
            if self._sampled.get(host):
                self._interrupted[host] = self._sampled[host]
            self._sampled[host] = []
        elif isinstance(record, Statements):
            self._statements.add(record)
        elif isinstance(record, GpuReadings):
            self._gpu_states[host] = record.state
        elif isinstance(record, Load):
            self._loads[host] = record.load
        elif isinstance(record, End | Lost):
            sampled = max(self._sampled.pop(host, []), self._interrupted.pop(host, []), key=len)
            self.finish(host, sampled, record)

    def finish_early(self, host: str) -> None:
        """Take the samples that a host has sent so far."""
        sampled = self._sampled.pop(host, [])
        if sampled:
            self.finish(host, sampled)
        else:
            self.finish(host, [], Lost("it had not answered yet"))

    def finish(self, host: str, sampled: list[Sampled], last: End | Lost | None = None) -> None:
        """Take all of a host's samples. `last` is None if its agent is still at work."""
        parts = []
        if sampled:
            parts = self._split_by_group(host, sampled)
            self._ledgers.add(sampled)
        self._answers[host] = _NodeAnswer(
            parts=parts,
            times=tuple([record.time for record in sampled]),
            reach=_reach(sampled, last),
            problem=last.problem if last else "",
            gpu_state=self._gpu_states.pop(host, None),
            load=self._loads.pop(host, None),
        )

    def _split_by_group(self, host: str, sampled: list[Sampled]) -> list[_GroupOnNode]:
        """Return a host's processes by group, and count them in the tally of each group."""
        roster = sampled[-1].roster
        exceptions = sampled[-1].exceptions
        parts = [_GroupOnNode(group, started, []) for group, started in zip(roster.groups, roster.started, strict=True)]
        tallies = [self._tallies[group] for group in roster.groups]
        for entry, process in _processes(roster.entries, _histories(sampled)):
            if entry.pid in exceptions:
                process = msgspec.structs.replace(process, exception=exceptions[entry.pid])
            parts[entry.group].processes.append(process)
            tally = tallies[entry.group]
            tally.pythons += entry.python
            if entry.rank is not None:
                tally.ranks.append(entry.rank)
        for index, part in enumerate(parts):
            _count_host(tallies[index], host, part, asked=index not in roster.unasked)
        return parts

    def snapshot(self) -> Snapshot:
        """Return the snapshot of the job that the user means. Raises StacktreeError if there is none."""
        found = jobs_among(self._tallies)
        chosen = self._choose(found)
        others = [candidate for candidate in found if candidate is not chosen]
        nodes = self._nodes(chosen)
        snapshot = Snapshot(
            job=self._job(chosen, others),
            nodes=nodes,
            sources=merge_by_line(record.files for record in self._statements),
            branches=merge_by_line(record.branches for record in self._statements),
            loops=merge_by_line(record.loops for record in self._statements),
            notes=tuple(self._notes(chosen, others)),
            ledger=self._ledgers.of(chosen.numbered),
        )
        return without_secrets(snapshot)

    def problems(self) -> dict[str, str]:
        """Return what went wrong, by host."""
        return {host: answer.problem for host, answer in self._answers.items() if answer.problem}

    def _choose(self, found: list[Candidate]) -> Candidate:
        """Return the likeliest job, or the one with the step that the user named."""
        wanted = self._transport.wanted_step
        for candidate in found:
            if wanted is None or wanted in candidate.steps:
                return candidate
        raise no_rank_error(self._transport, self.problems(), found)

    def _nodes(self, chosen: Candidate) -> tuple[Node, ...]:
        """Return the nodes on which the job has processes, or may have some."""
        hosts_of_job = set(self._transport.hosts_of(chosen.steps))
        nodes = []
        for host in self._transport.hosts:
            node = _node(host, self._answers[host], chosen)
            has_processes = node.processes or node.companions
            if has_processes or host in hosts_of_job:
                nodes.append(node)
        return tuple(nodes)

    def _job(self, chosen: Candidate, others: list[Candidate]) -> Job:
        job = self._transport.job(chosen.steps, alone=not others)
        whole = job.whole or self._accounts_for_all_ranks(chosen)
        return msgspec.structs.replace(job, world_size=chosen.world, whole=whole, taken=self._taken)

    def _accounts_for_all_ranks(self, chosen: Candidate) -> bool:
        """Return whether every rank was seen, is known to have started, or would fit on a host that gave no answer."""
        if chosen.world is None:
            return False
        if len(chosen.ranks) == chosen.world:
            return True
        started: list[int] = []
        most_on_one_host = 0
        for answer in self._answers.values():
            for part in answer.parts:
                if part.group in chosen.groups:
                    started += part.started
                    most_on_one_host = max(most_on_one_host, len(part.processes))
        known = chosen.ranks | RankSet(started)
        lost_hosts = sum(not answer.times for answer in self._answers.values())
        return len(known) + lost_hosts * most_on_one_host >= chosen.world

    def _notes(self, chosen: Candidate, others: list[Candidate]) -> Iterator[str]:
        yield from notes_on_choice(self._transport, chosen, others)
        yield from islice(self._ledgers.notes(chosen.numbered), MAX_NOTES)
        from_agents: set[str] = set()
        for record in self._statements:
            from_agents.update(record.notes)
        yield from sorted(from_agents)[:MAX_NOTES]


def _reach(sampled: list[Sampled], last: End | Lost | None) -> Reach:
    if sampled:
        return "partial" if last and last.problem else "answered"
    if isinstance(last, Lost) and last.silent:
        return "silent"
    return "failed"


def _count_host(tally: Tally, host: str, part: _GroupOnNode, asked: bool) -> None:
    tally.hosts.append(host)
    tally.asked |= asked
    if part.group.actor:
        tally.in_task |= any(ray.names_a_task(process.label) for process in part.processes)
    # The example comes from the first host by name, in whatever order the hosts answer.
    is_first_host = not tally.example.host or host < tally.example.host
    if part.processes and is_first_host:
        process = part.processes[0]
        tally.example = Example(host, process.pid or 0, process.label)


def _histories(sampled: list[Sampled]) -> Iterable[tuple[Sample, ...]]:
    """Return the samples of each process that the last record lists."""
    roster = sampled[-1].roster
    if sampled[0].roster is roster:
        return zip(*[record.samples for record in sampled], strict=True)
    by_pid = defaultdict(list)
    for record in sampled:
        for entry, sample in zip(record.roster.entries, record.samples, strict=True):
            by_pid[entry.pid].append(sample)
    return [tuple(by_pid[entry.pid]) for entry in roster.entries]


def _processes(
    entries: Sequence[RosterEntry], histories: Iterable[tuple[Sample, ...]]
) -> Iterator[tuple[RosterEntry, Process]]:
    """Yield each process that is nobody's child. The entries of its children follow its own, and go inside it."""
    rows = zip(entries, histories, strict=True)
    for entry, samples in rows:
        children: tuple[Process, ...] = ()
        if entry.children:
            family = islice(rows, entry.children)
            children = tuple(
                [Process(None, child.pid, history, child.label, None, child.gpu_runtime) for child, history in family]
            )
        yield entry, Process(entry.rank, entry.pid, samples, entry.label, entry.local_rank, entry.gpu_runtime, children)


def _node(host: str, answer: _NodeAnswer, chosen: Candidate) -> Node:
    processes: list[Process] = []
    companions: list[Process] = []
    started: list[int] = []
    for part in answer.parts:
        if part.group in chosen.unnumbered:
            processes += [msgspec.structs.replace(process, rank=None) for process in part.processes]
        elif part.group in chosen.groups:
            processes += part.processes
            started += part.started
        elif part.group in chosen.companions:
            companions += [msgspec.structs.replace(process, rank=None) for process in part.processes]
    return Node(
        host,
        tuple(processes),
        answer.reach,
        answer.problem,
        answer.times,
        RankSet(started),
        answer.gpu_state,
        answer.load,
        companions=tuple(companions),
    )
