"""The evidence as a result: problems, a table of figures, and what to do next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from stacktree.checks import output, units
from stacktree.checks.collectives import findings, pairs
from stacktree.checks.collectives.evidence import Evidence
from stacktree.checks.collectives.plan import Case, Machine, bus_bandwidth
from stacktree.checks.result import Problem, Result
from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.render.safe import plain
from stacktree.util.files import atomic_write
from stacktree.util.words import brief_hosts, count, fold_hosts

_ADVICE = {
    "shared-gpu": "Start one rank for each GPU; in a script, call torch.cuda.set_device(local_rank) first.",
    "no-gpu": "Run `stacktree check gpu` on {hosts}.",
    "missing-rank": "See whether {hosts} is up and reachable, and read the launcher's log.",
}
_ADVICE_ON_HOSTS = "Check the network of {hosts}, and run `stacktree check gpu` there."


def summarise(evidence: Evidence) -> Result:
    paired = list(findings.bad_pairs(evidence))
    blamed = RankSet.union(RankSet.parse(each.ranks) for each in paired if each.kind == "wrong-result")
    problems = evidence.problems + paired + list(findings.wrong_results(evidence, blamed))
    return Result(
        check="collectives",
        scope=_scope(evidence) + ("" if problems else f"; all {len(evidence.timings)} cases exact"),
        problems=problems,
        notes=evidence.notes + list(_notes(evidence)),
        next_steps=_advice(problems[0], evidence) if problems else [],
        table=_table(evidence),
        facts=[*_pair_facts(evidence), *_machine_facts(evidence.machines)],
        details=_details(evidence),
        verdict=evidence.verdict,
        folder=evidence.folder,
    )


def _scope(evidence: Evidence) -> str:
    ranks = count(evidence.world_size, "rank")
    if not evidence.members:
        return f"collectives, {ranks}"
    if len(evidence.members) < evidence.world_size:
        ranks = f"{len(evidence.members):,} of {ranks}"
    backend = "NCCL" if evidence.backend == "nccl" else "gloo, without GPUs"
    return f"collectives, {ranks} on {brief_hosts(evidence.hosts.values())}, {backend}"


def _advice(problem: Problem, evidence: Evidence) -> list[str]:
    several = len(set(evidence.hosts.values())) > 1
    advice = _ADVICE.get(problem.kind, _ADVICE_ON_HOSTS if several else "")
    if problem.kind == "missing-rank" and not (several and problem.hosts):
        return []
    return [advice.format(hosts=problem.hosts)] if advice and problem.hosts else []


def _notes(evidence: Evidence) -> Iterator[str]:
    if evidence.world_size == 1:
        yield "With one rank, no data crossed a link."
    if evidence.backend == "gloo" and any(machine.nvidia_smi for machine in evidence.machines):
        yield "nvidia-smi is installed, but torch used no GPU. `stacktree check gpu` tells why."
    if len(set(evidence.hosts.values())) == 2 and evidence.links:
        yield "Two hosts have no others to be compared with, so judge their rate yourself."
    for name in ("torch", "NCCL"):
        hosts = defaultdict(list)
        for machine in evidence.machines:
            hosts[machine.versions.get(name, "none")].append(machine.host)
        if len(hosts) > 1:
            yield f"{name} differs: " + "; ".join(f"{each} on {brief_hosts(hosts[each])}" for each in hosts) + "."


def _table(evidence: Evidence) -> list[tuple[str, ...]]:
    """The smallest size shows latency and the largest bandwidth; JSON has them all."""
    by_size = defaultdict(list)
    for case in evidence.timings:
        by_size[case.size].append(case)
    if not by_size:
        return []
    smallest = by_size[min(by_size)]
    largest = by_size[max(size for size in by_size if len(by_size[size]) == len(smallest))]
    columns = [
        ["operation", *(case.operation for case in smallest)],
        ["dtype", *(case.dtype for case in smallest)],
        *_latencies(smallest, evidence),
        *(_latencies(largest, evidence) if largest != smallest else []),
        ["busbw", *(units.rate(_bandwidth(case, evidence)) for case in largest)],
    ]
    return list(zip(*columns, strict=True))


def _latencies(cases: list[Case], evidence: Evidence) -> list[list[str]]:
    timings = [evidence.timings[case] for case in cases]
    unit, cells = units.times([time for each in timings for time in (each.min_us, each.p50_us, each.p99_us)])
    titles = (f"{units.size(cases[0].size)}, {unit}: min", "p50", "p99")
    return [[title, *cells[column::3]] for column, title in enumerate(titles)]


def _bandwidth(case: Case, evidence: Evidence) -> float:
    timing = evidence.timings[case]
    return bus_bandwidth(case.operation, timing.bytes, timing.p50_us, evidence.world_size)


def _pair_facts(evidence: Evidence) -> Iterator[str]:
    for links, sort in zip(pairs.sorts(evidence.links, evidence.hosts), ("between", "within"), strict=True):
        if rates := sorted(link.gb_per_s for link in links.values() if link.gb_per_s):
            spread = " to ".join(dict.fromkeys(map(units.rate, (rates[0], rates[-1]))))
            yield f"{count(len(rates), 'pair')} {sort} hosts: {spread}."


def _machine_facts(machines: list[Machine]) -> Iterator[str]:
    for machine in machines[:1]:
        settings = " ".join(f"{name}={value}" for name, value in machine.settings.items())
        versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
        yield f"{versions}; {settings or 'no NCCL settings'}"


def _details(evidence: Evidence) -> dict[str, Any]:
    ranks = {host: str(RankSet(ranks)) for host, ranks in pairs.ranks_by_host(evidence.hosts).items()}
    return {
        "world_size": evidence.world_size,
        "backend": evidence.backend if evidence.members else None,
        "max_size": evidence.max_size or None,
        "cases": [_case(case, evidence) for case in evidence.timings],
        "pairs": [_pair(pair, link, evidence) for pair, link in evidence.links.items()],
        "machines": [{**msgspec.to_builtins(each), "ranks": ranks[each.host]} for each in evidence.machines],
        "retries": [],
        "cure": None,
    }


def _case(case: Case, evidence: Evidence) -> dict[str, Any]:
    return {
        "operation": case.operation,
        "dtype": case.dtype,
        **msgspec.to_builtins(evidence.timings[case]),
        "bus_gb_per_s": float(f"{_bandwidth(case, evidence):.4g}"),
        "wrong_on": str(RankSet(evidence.wrong.get(case, ()))),
    }


def _pair(pair: pairs.Pair, link: pairs.Link, evidence: Evidence) -> dict[str, Any]:
    return {
        "ranks": str(RankSet(pair)),
        "hosts": fold_hosts({evidence.members[rank].host for rank in pair}),
        "bus_gb_per_s": link.gb_per_s and float(f"{link.gb_per_s:.4g}"),
        "problem": link.fault or ("slow" if pair in evidence.slow else None),
    }


def save(result: Result) -> None:
    """A folder that cannot be written must not cost the result."""
    if not result.folder:
        return
    try:
        output.save(result)
        for machine in result.details.get("machines", ()):
            if machine["nvidia_smi"]:
                lines = f"{machine['nvidia_smi']}\n\n{machine['topology']}".expandtabs().split("\n")
                with atomic_write(Path(result.folder, f"nvidia-smi-{Path(machine['host']).name}.txt")) as file:
                    file.write("".join(f"{plain(line)}\n" for line in lines).encode())
    except StacktreeError as error:
        result.notes.append(error.cause)
        result.folder = ""
