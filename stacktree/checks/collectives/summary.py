"""The observations as a result: problems, a table of figures, and what to do next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from stacktree.checks import output, units
from stacktree.checks.collectives import findings, pair_findings, pairs
from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.plan import CollectiveCase, Machine, bus_bandwidth
from stacktree.checks.result import CheckProblem, Result
from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.render.safe import plain
from stacktree.util.files import atomic_write
from stacktree.util.words import brief_hosts, count, fold_hosts


def summarise(observations: Observations) -> Result:
    of_pairs = list(pair_findings.problems(observations))
    blamed = RankSet.union(RankSet.parse(problem.ranks) for problem in of_pairs if problem.kind == "wrong-result")
    problems = [*observations.problems, *of_pairs, *findings.wrong_results(observations, blamed)]
    scope = _scope(observations)
    if not problems:
        scope += f"; all {len(observations.timings)} cases correct"
    return Result(
        check="collectives",
        scope=scope,
        problems=problems,
        notes=[*observations.notes, *_notes(observations), *_version_notes(observations.machines)],
        next_steps=_advice(problems[0], observations) if problems else [],
        table=_table(observations),
        facts=[*_pair_facts(observations), *_machine_facts(observations.machines)],
        details=_details(observations),
        verdict=observations.verdict,
        folder=observations.folder,
    )


def _scope(observations: Observations) -> str:
    ranks = count(observations.world_size, "rank")
    if not observations.members:
        return f"collectives, {ranks}"
    if len(observations.members) < observations.world_size:
        ranks = f"{len(observations.members):,} of {ranks}"
    backend = "NCCL" if observations.backend == "nccl" else "gloo, without GPUs"
    return f"collectives, {ranks} on {brief_hosts(observations.hosts.values())}, {backend}"


def _advice(problem: CheckProblem, observations: Observations) -> list[str]:
    if not problem.hosts:
        return []
    if problem.kind == "shared-gpu":
        return ["Start one rank for each GPU. In a script, call torch.cuda.set_device(local_rank) first."]
    if problem.kind == "no-gpu":
        return [f"Run `stacktree check gpu` on {problem.hosts}."]
    if observations.host_count < 2:
        return []
    if problem.kind == "missing-rank":
        return [f"Check that you can reach {problem.hosts}, and read the launcher's log."]
    return [f"Check the network of {problem.hosts}, and run `stacktree check gpu` there."]


def _notes(observations: Observations) -> Iterator[str]:
    if observations.world_size == 1:
        yield "With one rank, no data crossed a link."
    has_nvidia_smi = any(machine.nvidia_smi for machine in observations.machines)
    if has_nvidia_smi and observations.backend == "gloo":
        yield "nvidia-smi is installed, but torch used no GPU. `stacktree check gpu` tells why."
    if observations.host_count == 2 and observations.links:
        yield "With only two hosts, a slow link cannot be detected. Compare their rate with the one you expect."


def _version_notes(machines: list[Machine]) -> Iterator[str]:
    for library in ("torch", "NCCL"):
        hosts_with = defaultdict(list)
        for machine in machines:
            hosts_with[machine.versions.get(library, "none")].append(machine.host)
        if len(hosts_with) > 1:
            versions = [f"{version} on {brief_hosts(hosts)}" for version, hosts in hosts_with.items()]
            yield f"{library} differs: {'; '.join(versions)}."


def _table(observations: Observations) -> list[tuple[str, ...]]:
    """Return the figures of the smallest size, which shows latency, and of the largest, which shows bandwidth."""
    by_size = defaultdict(list)
    for case in observations.timings:
        by_size[case.size].append(case)
    if not by_size:
        return []
    smallest = by_size[min(by_size)]
    finished_sizes = [size for size, cases in by_size.items() if len(cases) == len(smallest)]
    largest = by_size[max(finished_sizes)]

    columns = [
        ["operation", *(case.operation for case in smallest)],
        ["dtype", *(case.dtype for case in smallest)],
    ]
    columns += _latency_columns(smallest, observations)
    if largest != smallest:
        columns += _latency_columns(largest, observations)
    rates = [units.rate(_bandwidth(case, observations)) for case in largest]
    columns.append(["busbw", *rates])
    return list(zip(*columns, strict=True))


def _latency_columns(cases: list[CollectiveCase], observations: Observations) -> list[list[str]]:
    times = []
    for case in cases:
        timing = observations.timings[case]
        times += [timing.min_us, timing.p50_us, timing.p99_us]
    unit, cells = units.times(times)  # all at once, so that they share a unit
    return [
        [f"{units.size(cases[0].size)}, {unit}: min", *cells[0::3]],
        ["p50", *cells[1::3]],
        ["p99", *cells[2::3]],
    ]


def _bandwidth(case: CollectiveCase, observations: Observations) -> float:
    timing = observations.timings[case]
    return bus_bandwidth(case.operation, timing.bytes, timing.p50_us, observations.world_size)


def _pair_facts(observations: Observations) -> Iterator[str]:
    between, within = pairs.between_and_within(observations.links, observations.hosts)
    for where, links in (("between", between), ("within", within)):
        rates = [link.gb_per_s for link in links.values() if link.gb_per_s]
        if not rates:
            continue
        lowest = units.rate(min(rates))
        highest = units.rate(max(rates))
        spread = lowest if lowest == highest else f"{lowest} to {highest}"
        yield f"{count(len(rates), 'pair')} {where} hosts: {spread}."


def _machine_facts(machines: list[Machine]) -> list[str]:
    """Return the versions and settings of the first host."""
    if not machines:
        return []
    settings = " ".join(f"{name}={value}" for name, value in machines[0].settings.items())
    versions = ", ".join(f"{name} {version}" for name, version in machines[0].versions.items())
    return [f"{versions}; {settings or 'no NCCL settings'}"]


def _details(observations: Observations) -> dict[str, Any]:
    ranks_on = pairs.ranks_by_host(observations.hosts)
    return {
        "world_size": observations.world_size,
        "backend": observations.backend if observations.members else None,
        "max_size": observations.max_size or None,
        "cases": [_case(case, observations) for case in observations.timings],
        "pairs": [_pair(pair, link, observations) for pair, link in observations.links.items()],
        "machines": [_machine(machine, ranks_on[machine.host]) for machine in observations.machines],
        "retries": [],
        "cure": None,
    }


def _machine(machine: Machine, ranks: list[int]) -> dict[str, Any]:
    return {**msgspec.to_builtins(machine), "ranks": str(RankSet(ranks))}


def _case(case: CollectiveCase, observations: Observations) -> dict[str, Any]:
    return {
        "operation": case.operation,
        "dtype": case.dtype,
        **msgspec.to_builtins(observations.timings[case]),
        "bus_gb_per_s": float(f"{_bandwidth(case, observations):.4g}"),
        "wrong_on": str(RankSet(observations.wrong.get(case, ()))),
    }


def _pair(pair: pairs.Pair, link: pairs.PairResult, observations: Observations) -> dict[str, Any]:
    problem = link.fault
    if not problem and pair in observations.slow:
        problem = "slow"
    return {
        "ranks": str(RankSet(pair)),
        "hosts": fold_hosts({observations.members[rank].host for rank in pair}),
        "bus_gb_per_s": link.gb_per_s and float(f"{link.gb_per_s:.4g}"),
        "problem": problem or None,
    }


def save(result: Result) -> None:
    """Save the result in its folder. If that cannot be written, the result gets a note and is still shown."""
    if not result.folder:
        return
    try:
        output.save(result)
        for machine in result.details.get("machines", ()):
            if machine["nvidia_smi"]:
                _save_nvidia_smi(machine, Path(result.folder))
    except StacktreeError as error:
        result.notes.append(error.cause)
        result.folder = ""


def _save_nvidia_smi(machine: dict[str, Any], folder: Path) -> None:
    lines = f"{machine['nvidia_smi']}\n\n{machine['topology']}".expandtabs().split("\n")
    host = Path(machine["host"]).name
    with atomic_write(folder / f"nvidia-smi-{host}.txt") as file:
        file.write("".join(f"{plain(line)}\n" for line in lines).encode())
