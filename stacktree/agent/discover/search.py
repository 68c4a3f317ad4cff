"""Finding jobs on a host of which no scheduler tells us anything."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from stacktree.agent.discover import claims, programs, selection
from stacktree.agent.discover.programs import Program
from stacktree.agent.parallel import gather
from stacktree.agent.proc import ProcessTable

_MPI_DAEMON = re.compile(r"(hydra_)?pmi_proxy|orted|orterun|prted|prterun|mpirun(\..*)?|mpiexec(\..*)?|mpispawn")


def by_search(
    table: ProcessTable, pattern: str | None, seconds: float, among: Iterable[int] | None = None
) -> dict[int, str]:
    """Return the roots of the user's jobs, each with its Slurm step, if any."""
    pids = table.stats if among is None else among
    known = _without_ours(table, _users_programs(table, pids, seconds))
    found = list(filter(_may_be_rank, known.values()))
    if pattern is not None:
        found = _matching(found, re.compile(pattern), known)
    steps = {_launcher(program, known).pid: _slurm_step(program) for program in found}
    return {root: steps[root] for root in selection.by_pid(table, list(steps))}


def by_search_in_job(table: ProcessTable, job_ids: Sequence[str], pattern: str, seconds: float) -> dict[int, str]:
    """Return the roots of what matches among the processes of a Slurm job, each with its step."""
    steps = selection.with_descendants(table, selection.by_slurm_job(table, job_ids, seconds))
    return {pid: steps[pid] for pid in by_search(table, pattern, seconds, among=steps)}


def _users_programs(table: ProcessTable, pids: Iterable[int], seconds: float) -> list[Program]:
    living = [table.stats[pid] for pid in pids if not table.stats[pid].dead]
    stats = [stat for stat in living if selection.is_mine(stat.pid)]
    inspected = gather(programs.inspect_briefly, stats, seconds)
    return [inspected.get(stat) or programs.guess(stat) for stat in stats]


def _without_ours(table: ProcessTable, found: list[Program]) -> dict[int, Program]:
    """Return the programs by pid, without agents, their descendants and front ends."""
    ours = set(table.family(program.pid for program in found if program.agent))
    ours.update(program.pid for program in found if program.front_end)
    return {program.pid: program for program in found if program.pid not in ours}


def _may_be_rank(program: Program) -> bool:
    return program.python or claims.has_any(program.env)


def _matching(found: list[Program], pattern: re.Pattern[str], known: dict[int, Program]) -> list[Program]:
    """Return the Python processes that match, or else all that match or descend from a match.

    A shell or a tmux can name one job and hold several, so it counts only if no Python process matches.
    """

    def matches(program: Program) -> bool:
        return bool(pattern.search(" ".join(program.argv)))

    pythons = [program for program in found if program.python]
    if matching := list(filter(matches, pythons)):
        return matching
    return [program for program in found if any(map(matches, lineage(program, known)))]


def _launcher(program: Program, known: dict[int, Program]) -> Program:
    """Return the process's nearest launcher, or else the process.

    A launcher knows all the ranks of the job on this host, dead ones and those that run another program too.
    """
    for ancestor in lineage(program, known):
        if ancestor.launcher or _MPI_DAEMON.fullmatch(ancestor.stat.name):
            return ancestor
    return program


def lineage(program: Program, known: Mapping[int, Program]) -> Iterator[Program]:
    """Yield the process and its ancestors, as far as they are known."""
    for _ in known:  # a reused pid can close a loop
        yield program
        if program.stat.parent not in known:
            return
        program = known[program.stat.parent]


def _slurm_step(program: Program) -> str:
    job = program.env.get("SLURM_JOB_ID", "")[:12]
    step = claims.number(program.env, "SLURM_STEP_ID")
    return "" if step is None else f"{job}.{step}"
