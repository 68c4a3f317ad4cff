"""From the nodes' records to a snapshot of one job."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from itertools import islice

import msgspec

from stacktree.fanout.job_selection import Candidate, Tally
from stacktree.fanout.ledgers import Ledgers
from stacktree.fanout.ray_jobs import jobs_among
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.wire import End, Entry, GpuReadings, Group, Hello, Load, Lost, Record, Sampled, Statements
from stacktree.model import ray
from stacktree.model.errors import StacktreeError
from stacktree.model.gpus import GpuState
from stacktree.model.ranks import RankSet
from stacktree.model.secrets import without_secrets
from stacktree.model.snapshot import HostLoad, Job, Node, Process, Reach, Snapshot, merge_by_line
from stacktree.model.stacks import Sample
from stacktree.util.bulk import without_cycle_collection
from stacktree.util.words import brief_hosts

_MAX_NOTES = 10


class _Part(msgspec.Struct, gc=False):
    """What one node has of one group."""

    group: Group
    started: list[int]
    processes: list[Process]


class _Answer(msgspec.Struct, gc=False):
    parts: list[_Part]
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
        self._interrupted: dict[str, list[Sampled]] = {}
        self._statements: set[Statements] = set()
        self._gpu_states: dict[str, GpuState] = {}
        self._loads: dict[str, HostLoad] = {}
        self._tallies: dict[Group, Tally] = defaultdict(Tally)
        self._ledgers = Ledgers()
        self.answers: dict[str, _Answer] = {}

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
        self.finish(host, sampled, None if sampled else Lost("it had not answered yet"))

    def finish(self, host: str, sampled: list[Sampled], last: End | Lost | None = None) -> None:
        """Take all of a host's samples. `last` is None if its agent is still at work."""
        problem = last.problem if last else ""
        if sampled:
            reach: Reach = "partial" if problem else "answered"
        else:
            reach = "silent" if isinstance(last, Lost) and last.silent else "failed"
        parts = self._parts(host, sampled) if sampled else []
        if sampled:
            self._ledgers.add(sampled)
        times = tuple([each.time for each in sampled])
        gpu_state, load = self._gpu_states.pop(host, None), self._loads.pop(host, None)
        self.answers[host] = _Answer(parts, times, reach, problem, gpu_state, load)

    def _parts(self, host: str, sampled: list[Sampled]) -> list[_Part]:
        roster, exceptions = sampled[-1].roster, sampled[-1].exceptions
        parts = [_Part(group, started, []) for group, started in zip(roster.groups, roster.started, strict=True)]
        tallies = [self._tallies[group] for group in roster.groups]
        for entry, process in _processes(roster.entries, _histories(sampled)):
            if entry.pid in exceptions:
                process = msgspec.structs.replace(process, exception=exceptions[entry.pid])
            parts[entry.group].processes.append(process)
            tally = tallies[entry.group]
            tally.pythons += entry.python
            if entry.rank is not None:
                tally.ranks.append(entry.rank)
        for index, (tally, part) in enumerate(zip(tallies, parts, strict=True)):
            tally.hosts.append(host)
            tally.asked |= index not in roster.unasked
            if part.group.actor:
                tally.in_task |= any(ray.names_a_task(process.label) for process in part.processes)
            if part.processes and (not tally.example[0] or host < tally.example[0]):
                tally.example = host, part.processes[0].pid or 0, part.processes[0].label
        return parts

    def snapshot(self) -> Snapshot:
        found = jobs_among(self._tallies)
        wanted = self._transport.wanted_step
        chosen = next((each for each in found if wanted is None or wanted in each.steps), None)
        if chosen is None:
            raise self._nothing_found(found)
        others = [each for each in found if each is not chosen]
        hosts = set(self._transport.hosts_of(chosen.steps))
        nodes = [_node(host, self.answers[host], chosen) for host in self._transport.hosts]
        nodes = [node for node in nodes if node.processes or node.companions or node.host in hosts]
        snapshot = Snapshot(
            job=self._job(chosen, others),
            nodes=tuple(nodes),
            sources=merge_by_line(each.files for each in self._statements),
            branches=merge_by_line(each.branches for each in self._statements),
            loops=merge_by_line(each.loops for each in self._statements),
            notes=tuple(self._notes(chosen, others)),
            ledger=self._ledgers.of(chosen.numbered),
        )
        return without_secrets(snapshot)

    def _job(self, chosen: Candidate, others: list[Candidate]) -> Job:
        job = self._transport.job(chosen.steps, alone=not others)
        complete = job.whole or (chosen.world is not None and self._accounted_for(chosen) >= chosen.world)
        return msgspec.structs.replace(job, world_size=chosen.world, whole=complete, taken=self._taken)

    def _accounted_for(self, chosen: Candidate) -> int:
        """The ranks that we saw or know of, and as many as would fit on the hosts that gave no answer."""
        if len(chosen.ranks) == chosen.world:
            return len(chosen.ranks)
        parts = [part for answer in self.answers.values() for part in answer.parts if part.group in chosen.groups]
        lost = sum(not answer.times for answer in self.answers.values())
        known = chosen.ranks | RankSet(rank for part in parts for rank in part.started)
        return len(known) + lost * max(len(part.processes) for part in parts)

    def _notes(self, chosen: Candidate, others: list[Candidate]) -> Iterator[str]:
        for other in others[:_MAX_NOTES]:
            yield self._about(other, chosen)
        if others[_MAX_NOTES:]:
            yield f"{len(others) - _MAX_NOTES:,} more groups of processes are not shown."
        for sibling in chosen.siblings[:_MAX_NOTES]:
            actor = min(group.actor for group in sibling.groups)
            group = f"another group of this Ray job, with ranks {sibling.ranks.brief()}"
            yield f"Not judged: {group}. Choose it with --match ray::{actor}." if actor else f"Not judged: {group}."
        if chosen.unnumbered:
            yield "Some processes are shown by pid: the numbers that they carry are not ranks of the whole job."
        yield from islice(self._ledgers.notes(chosen.numbered), _MAX_NOTES)
        yield from sorted({note for each in self._statements for note in each.notes})[:_MAX_NOTES]

    def _about(self, other: Candidate, chosen: Candidate) -> str:
        what = f"ranks {other.ranks.brief()}" if other.ranks else "Python processes of unknown rank"
        job = self._transport.job(other.steps, alone=False)
        if job.slurm_id and set(other.steps).isdisjoint(chosen.steps):
            return f"Not shown: {job.name}, with {what}. Attach to it with {job.again}."
        host, pid, label = other.example
        remedy = "Give its launcher to --pid there" if job.slurm_id else "Choose it with --match"
        return f"Not shown: another job, with {what}, such as `{label}`, pid {pid} on {host}. {remedy}."

    def _nothing_found(self, found: list[Candidate]) -> StacktreeError:
        wanted = self._transport.wanted_step
        job = self._transport.job([wanted] if wanted else [], alone=not wanted)
        name = job.name
        if troubled := [(host, answer.problem) for host, answer in self.answers.items() if answer.problem]:
            host, problem = min(troubled)
            more = f" (and {len(troubled) - 1:,} more nodes)" if troubled[1:] else ""
            return StacktreeError(f"No rank of {name} could be sampled. {host}{more}: {problem.rstrip('.')}.")
        remedy = "Check that its ranks have started and are still running."
        if found:
            remedy = f"Try {self._transport.job(found[0].steps, alone=False).again}."
        selection = self._transport.selection()
        if "match" in selection:
            place = f"in {name}" if job.id else f"on {brief_hosts(self._transport.hosts)}"
            which = f"that matches {selection['match']!r}" if selection["match"] else "of yours"
            return StacktreeError(f"Found no Python process {which} {place}.", remedy)
        return StacktreeError(f"Found no Python process in {name}.", remedy)


def _histories(sampled: list[Sampled]) -> Iterable[tuple[Sample, ...]]:
    """The samples of each process that the last record lists."""
    roster = sampled[-1].roster
    if sampled[0].roster is roster:
        return zip(*[each.samples for each in sampled], strict=True)
    by_pid = defaultdict(list)
    for each in sampled:
        for entry, sample in zip(each.roster.entries, each.samples, strict=True):
            by_pid[entry.pid].append(sample)
    return [tuple(by_pid[entry.pid]) for entry in roster.entries]


def _processes(entries: Sequence[Entry], histories: Iterable[tuple[Sample, ...]]) -> Iterator[tuple[Entry, Process]]:
    rows = zip(entries, histories, strict=True)
    for entry, samples in rows:
        children: tuple[Process, ...] = ()
        if entry.children:
            family = islice(rows, entry.children)
            children = tuple(
                [Process(None, each.pid, seen, each.label, None, each.gpu_runtime) for each, seen in family]
            )
        yield entry, Process(entry.rank, entry.pid, samples, entry.label, entry.local_rank, entry.gpu_runtime, children)


def _node(host: str, answer: _Answer, chosen: Candidate) -> Node:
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
