"""From the dumps of all files to the processes of a job."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stacktree.model.snapshot import Node, Process
from stacktree.model.stacks import Sample, View
from stacktree.readers.dumps import ProcessDump
from stacktree.readers.findings import Findings
from stacktree.readers.identity import same_rank
from stacktree.readers.identity.identities import Identities, RankClaim, describe
from stacktree.readers.identity.labels import time_in, value_of
from stacktree.readers.identity.series import Series


class _Unranked(NamedTuple):
    series: Series
    pid: int | None
    name: str


class Processes:
    def __init__(self, files: list[Findings], identities: Identities) -> None:
        self._identities = identities
        self._views: dict[View, View] = {}
        self.notes: set[str] = set()
        found = self._without_helpers(list(_series_in(files, identities)))
        self._assign_ranks(found)
        if self._refute_shared_numbers():
            self._assign_ranks(found)

    def nodes(self) -> tuple[Node, ...]:
        by_host: dict[str, list[Process]] = defaultdict(list)
        first_dumps: dict[str, list[ProcessDump]] = {}  # a node has the times of its first process
        for series, process in self._processes():
            host = series.host
            by_host[host].append(process)
            first_dumps.setdefault(host, series.dumps)
        return tuple(Node(host, tuple(by_host[host]), times=_times(first_dumps[host])) for host in sorted(by_host))

    def _processes(self) -> Iterator[tuple[Series, Process]]:
        for rank, claimants in self._ranked.items():
            series = same_rank.best_series(claimants, self.notes)
            yield series, self._process(series, rank, series.pid, series.last.program)
        for series, pid, name in _with_unique_names(self._unranked_worth_keeping()):
            yield series, self._process(series, None, pid, name)

    def _unranked_worth_keeping(self) -> list[Series]:
        """Beside real dumps, a traceback of nobody in particular is the launcher's or a warning's."""
        only_tracebacks = all(series.is_traceback for series in self._unranked)
        if only_tracebacks and not self._ranked:
            return self._unranked
        return [series for series in self._unranked if not _is_unlabelled_traceback(series)]

    def _process(self, series: Series, rank: int | None, pid: int | None, label: str) -> Process:
        samples = tuple(self._with_shared_view(dump.sample) for dump in series.dumps)
        local_rank = value_of(series.label, "local")
        return Process(rank, pid, samples, label, int(local_rank) if local_rank else None, children=series.children)

    def _with_shared_view(self, sample: Sample) -> Sample:
        """Return the sample with one object for all equal views. The analysis groups ranks by that identity."""
        view = self._views.setdefault(sample.view, sample.view)
        return sample if view is sample.view else Sample(view, sample.values)

    def _without_helpers(self, found: list[Series]) -> list[Series]:
        """Return the ranks, with their workers as children and without launchers. If there is no rank, return all."""
        ranks = [series for series in found if series.role == "rank"]
        if not ranks or len(ranks) == len(found):
            return found
        workers = [series for series in found if series.role == "worker"]
        self._attach_workers(workers, ranks)
        return ranks

    def _attach_workers(self, workers: list[Series], ranks: list[Series]) -> None:
        """Give each worker to the one rank that has its file, its label and, if it names one, its parent's pid."""
        owners: dict[object, list[Series]] = defaultdict(list)
        for series in ranks:
            owners[series.findings, series.label, series.pid].append(series)
            owners[series.findings, series.label, "any"].append(series)
        for worker in workers:
            if worker.is_traceback:
                continue
            parents = owners[worker.findings, worker.label, worker.last.parent or "any"]
            if len(parents) == 1:
                parents[0].children += (self._process(worker, None, worker.pid, worker.last.program),)
            else:
                self.notes.add("Some worker processes are left out, because their rank is unknown.")

    def _assign_ranks(self, found: list[Series]) -> None:
        self._ranked: dict[int, list[Series]] = defaultdict(list)
        self._unranked: list[Series] = []
        for series in found:
            if claim := self._identities.claim(series.findings, series.label):
                self._ranked[claim.rank].append(series)
            else:
                self._unranked.append(series)

    def _refute_shared_numbers(self) -> bool:
        """Refute the numbers that several processes bear, and return whether there were any.

        Two processes with torch's own label for one rank are a restart. Other labels then number something else.
        """
        shared = self._shared_claims()
        if not shared:
            return False
        refuted = [claim for claim in shared if claim.kind != "rank"]
        if not refuted:
            self.notes.add(f"Several processes were rank {shared[0].rank}, as after a restart. The last one is used.")
            return False
        for claim in refuted:
            self._identities.refute(claim)
        self.notes.add(f"Several processes are labelled {refuted[0].rank}, so that label is not taken for a rank.")
        return True

    def _shared_claims(self) -> list[RankClaim]:
        """Return the claims of the processes whose rank another process claims too."""
        rivals = []
        for claimants in self._ranked.values():
            if len(claimants) > 1 and same_rank.are_several_processes(claimants):
                rivals += claimants
        claims = [self._identities.claim(series.findings, series.label) for series in rivals]
        return [claim for claim in claims if claim]


def _series_in(files: list[Findings], identities: Identities) -> Iterator[Series]:
    for findings in files:
        for dumps in findings.series():
            series = Series(findings, identities.full_label(findings, dumps[-1].label), dumps)
            if not series.only_reports_a_failure():
                yield series


def _is_unlabelled_traceback(series: Series) -> bool:
    return series.is_traceback and not describe(series.label)


def _with_unique_names(unranked: list[Series]) -> Iterator[_Unranked]:
    """Give each a pid or a name that no other on its host has. One pid in two files may be two hosts' processes."""
    uses_of_pid = Counter((series.host, series.pid) for series in unranked)
    stacks_in_file = Counter(series.findings for series in unranked)
    numbers: Counter[Findings] = Counter()
    for series in unranked:
        numbers[series.findings] += 1
        if series.pid and uses_of_pid[series.host, series.pid] == 1:
            yield _Unranked(series, series.pid, series.last.program or describe(series.label))
            continue
        stack = "the stack" if stacks_in_file[series.findings] == 1 else f"stack {numbers[series.findings]}"
        yield _Unranked(series, None, f"{stack} in {series.findings.origin.name}{_details(series)}")


def _details(series: Series) -> str:
    """Return ` (task 1, pid 12)`, or nothing."""
    details = []
    if label := describe(series.label):
        details.append(label)
    if series.pid:
        details.append(f"pid {series.pid}")
    return f" ({', '.join(details)})" if details else ""


def _times(dumps: list[ProcessDump]) -> tuple[float, ...]:
    """Return the times of several dumps, if each has a time and is later than the one before."""
    if len(dumps) < 2:
        return ()
    times = []
    for dump in dumps:
        time = time_in(dump.prefix)
        if time is None:
            return ()
        times.append(time)
    return tuple(times) if times == sorted(set(times)) else ()
