"""From the dumps of all files to the processes of a job."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Literal, get_args

import msgspec

from stacktree.model.snapshot import Node, Process
from stacktree.model.stacks import Sample, View
from stacktree.readers.dumps import Dump, Tool
from stacktree.readers.findings import Findings
from stacktree.readers.identity.identities import Claim, Identities, describe
from stacktree.readers.identity.labels import Label, time_in, value_of
from stacktree.readers.limits import KEPT_SAMPLES

Role = Literal["rank", "launcher", "worker"]
_TOOLS = get_args(Tool)
_LAUNCHER = re.compile(
    r"torch/distributed/(?:run|launch|launcher/api)\.py|deepspeed/launcher/|accelerate/commands/launch\.py"
    r"|torch/multiprocessing/spawn\.py:join$"
)
_RAY_DRIVER = re.compile(r"ray/_private/worker\.py:get$|ray/(?:train|tune)/\S+:fit$")
_WORKER = re.compile(r"worker\.py:_worker_loop$|multiprocessing/resource_tracker\.py:main$|compile_worker/__main__")
_NUMBERS = re.compile(r"\d+")
_COPIES = (
    "Dumps that only repeat those of another file count once. If they were taken at different times, number the "
    "files or their folders: rank3.1.txt, rank3.2.txt."
)


class Series(msgspec.Struct, gc=False):
    """The dumps of one process by one tool, in one file."""

    findings: Findings
    label: Label
    dumps: list[Dump]
    children: tuple[Process, ...] = ()

    @property
    def last(self) -> Dump:
        return self.dumps[-1]

    @property
    def pid(self) -> int | None:
        return self.last.pid or int(value_of(self.label, "pid") or 0) or None

    @property
    def host(self) -> str:
        return value_of(self.label, "host")

    @property
    def role(self) -> Role:
        return _role(self.last.sample.view)


class Processes:
    def __init__(self, files: list[Findings], identities: Identities) -> None:
        self._identities = identities
        self._views: dict[View, View] = {}
        self.notes: set[str] = set()
        found = [
            Series(findings, identities.full(findings, each[-1].label), each)
            for findings in files
            for each in findings.series()
        ]
        found = [series for series in found if not _only_reports_a_failure(series)]
        self._series = self._without_helpers(found)
        self._claims = self._by_rank()
        if self._refute_shared_numbers():
            self._claims = self._by_rank()

    def nodes(self) -> tuple[Node, ...]:
        unranked = [each for _, each in self._claims.pop(None, [])]
        chosen = {rank: _one_process([each for _, each in some], self.notes) for rank, some in self._claims.items()}
        # Beside real dumps, a traceback of nobody in particular is the launcher's or a warning's.
        if chosen or any(each.last.tool != "traceback" for each in unranked):
            unranked = [each for each in unranked if each.last.tool != "traceback" or describe(each.label)]
        hosts: dict[str, list[tuple[Process, list[Dump]]]] = defaultdict(list)
        for rank, series in chosen.items():
            hosts[series.host].append((self._process(series, rank, series.pid, series.last.program), series.dumps))
        for series, pid, name in _named(unranked):
            hosts[series.host].append((self._process(series, None, pid, name), series.dumps))
        return tuple(
            Node(host, tuple(process for process, _ in found), times=_times(found[0][1]))
            for host, found in sorted(hosts.items())
        )

    def _process(self, series: Series, rank: int | None, pid: int | None, label: str) -> Process:
        samples = tuple(self._shared(dump.sample) for dump in series.dumps)
        local_rank = value_of(series.label, "local")
        return Process(rank, pid, samples, label, int(local_rank) if local_rank else None, children=series.children)

    def _shared(self, sample: Sample) -> Sample:
        """The analysis groups ranks by the identity of their views."""
        view = self._views.setdefault(sample.view, sample.view)
        return sample if view is sample.view else Sample(view, sample.values)

    def _without_helpers(self, found: list[Series]) -> list[Series]:
        ranks = [each for each in found if each.role == "rank"]
        if len(ranks) in (0, len(found)):
            return found
        owners: dict[object, list[Series]] = defaultdict(list)
        for each in ranks:
            owners[each.findings, each.label, each.pid].append(each)
            owners[each.findings, each.label, "any"].append(each)
        for worker in (each for each in found if each.role == "worker" and each.last.tool != "traceback"):
            parents = owners[worker.findings, worker.label, worker.last.parent or "any"]
            if len(parents) == 1:
                parents[0].children += (self._process(worker, None, worker.pid, worker.last.program),)
            else:
                self.notes.add("Worker processes that nothing ties to a rank are left out.")
        return ranks

    def _by_rank(self) -> dict[int | None, list[tuple[Claim | None, Series]]]:
        claims: dict[int | None, list[tuple[Claim | None, Series]]] = defaultdict(list)
        for each in self._series:
            claim = self._identities.claim(each.findings, each.label)
            claims[claim.rank if claim else None].append((claim, each))
        return claims

    def _refute_shared_numbers(self) -> bool:
        """Two processes with torch's own label for one rank are a restart. Other labels then number something else."""
        shared = [
            claim
            for rank, claims in self._claims.items()
            if rank is not None and len(claims) > 1 and _are_several([each for _, each in claims])
            for claim, _ in claims
            if claim
        ]
        refuted = [claim for claim in shared if claim.kind != "rank"]
        if shared and not refuted:
            self.notes.add(f"Several processes were rank {shared[0].rank}, as after a restart; the last one is used.")
        for claim in refuted:
            self._identities.refute(claim)
        if refuted:
            self.notes.add(f"Several processes are labelled {refuted[0].rank}, so that label is not taken for a rank.")
        return bool(refuted)


@lru_cache(maxsize=1024)
def _role(view: View) -> Role:
    places = [f"{frame.file}:{frame.function}" for thread in view.threads[:1] for frame in thread.frames]
    if any(map(_WORKER.search, places)):
        return "worker"
    # A forked rank keeps the frames of its launcher.
    return "launcher" if any(map(_LAUNCHER.search, places)) and not any(":_wrap" in each for each in places) else "rank"


def _only_reports_a_failure(series: Series) -> bool:
    """Return whether it is the traceback of a launcher or a Ray driver, which follows from a worker's failure."""
    if series.last.tool != "traceback":
        return False
    if series.role == "launcher":
        return True
    frames = series.last.sample.view.threads[0].frames
    waits_for_actors = any(_RAY_DRIVER.search(f"{frame.file}:{frame.function}") for frame in frames)
    return waits_for_actors and not value_of(series.label, "rank")


def _identity(series: Series) -> object:
    has_main = any(thread.main for thread in series.last.sample.view.threads)
    return series.pid or (series.last.main_thread if has_main else "") or None


def _are_several(claimants: list[Series]) -> bool:
    identities = defaultdict(set)
    for each in claimants:
        identities[each.last.tool, bool(each.pid)].add(_identity(each))
    places = ({value_of(each.label, kind) for each in claimants} - {""} for kind in ("host", "task"))
    return any(len(some - {None}) > 1 for some in identities.values()) or any(len(some) > 1 for some in places)


def _one_process(claimants: list[Series], notes: set[str]) -> Series:
    """The dumps by the best tool. Those of two tools differ even where nothing has moved."""
    if len(claimants) == 1:
        return claimants[0]

    def worth(series: Series) -> tuple[bool, int]:
        has_main = any(thread.main for thread in series.last.sample.view.threads)
        return has_main or series.last.tool == "traceback", -_TOOLS.index(series.last.tool)

    best = max(reversed(claimants), key=worth)
    same = [each for each in claimants if worth(each) == worth(best) and _identity(each) in (_identity(best), None)]
    if not best.last.is_a_look:
        return best
    originals = _without_copies(same[-2 * KEPT_SAMPLES :])
    if len(originals) < len(same[-2 * KEPT_SAMPLES :]):
        notes.add(_COPIES)
    return msgspec.structs.replace(best, dumps=[dump for each in originals for dump in each.dumps][-KEPT_SAMPLES:])


def _without_copies(found: list[Series]) -> list[Series]:
    kept: list[Series] = []
    for each in found:
        if not any(_is_copy(each, earlier) for earlier in kept):
            kept = [*(earlier for earlier in kept if not _is_copy(earlier, each)), each]
    return kept


def _is_copy(copy: Series, original: Series) -> bool:
    """A stuck rank gives the same dump again, so only clocks or names such as `rank3.1` and `rank3.2` show a wait."""
    names = {each.findings.origin.name for each in (copy, original)}
    numbered = len(names) == 2 and len({_NUMBERS.sub("0", name) for name in names}) == 1

    def repeats(one: Dump, other: Dump) -> bool:
        times = time_in(one.prefix), time_in(other.prefix)
        at_once = not numbered if times[0] is None or times[1] is None else abs(times[0] - times[1]) < 1
        return at_once and one.sample == other.sample

    within = all(any(repeats(dump, other) for other in original.dumps) for dump in copy.dumps)
    return within and len(copy.dumps) <= len(original.dumps)


def _named(unranked: list[Series]) -> list[tuple[Series, int | None, str]]:
    """Gives each a pid or a name that no other on its host has. One pid in two files may be two hosts' processes."""
    pids = Counter((each.host, each.pid) for each in unranked)
    in_file = Counter(each.findings for each in unranked)
    numbers: Counter[Findings] = Counter()
    found: list[tuple[Series, int | None, str]] = []
    for each in unranked:
        numbers[each.findings] += 1
        file, where = each.findings.origin.name, describe(each.label)
        if each.pid and pids[each.host, each.pid] == 1:
            found.append((each, each.pid, each.last.program or where))
            continue
        name = f"the stack in {file}" if in_file[each.findings] == 1 else f"stack {numbers[each.findings]} in {file}"
        details = ", ".join(filter(None, (where, f"pid {each.pid}" if each.pid else "")))
        found.append((each, None, f"{name} ({details})" if details else name))
    return found


def _times(dumps: list[Dump]) -> tuple[float, ...]:
    times = [time for dump in dumps if len(dumps) > 1 and (time := time_in(dump.prefix)) is not None]
    return tuple(times) if len(times) == len(dumps) and times == sorted(set(times)) else ()
