"""Finding jobs on a host of which no scheduler tells us anything."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from stacktree.agent.discover import claims, programs, selection
from stacktree.agent.discover.programs import Program
from stacktree.agent.parallel import gather
from stacktree.agent.proc import Table

_MPI_DAEMON = re.compile(r"(hydra_)?pmi_proxy|orted|orterun|prted|prterun|mpirun(\..*)?|mpiexec(\..*)?|mpispawn")


def by_search(table: Table, pattern: str | None, seconds: float, among: Iterable[int] | None = None) -> dict[int, str]:
    """The roots of the user's jobs, each with its Slurm step, if any."""
    pids = table.stats if among is None else among
    stats = [table.stats[pid] for pid in pids if not table.stats[pid].dead and selection.is_mine(pid)]
    seen = gather(programs.glance, stats, seconds)
    known = {stat.pid: seen.get(stat) or programs.guess(stat) for stat in stats}
    agents = set(table.family(pid for pid, program in known.items() if program.agent))
    known = {pid: program for pid, program in known.items() if pid not in agents and not program.front_end}
    found = [program for program in known.values() if program.python or claims.has_any(program.env)]
    if pattern is not None:
        found = _matching(found, re.compile(pattern), known)
    steps = {_launcher(program, known).pid: _slurm_step(program) for program in found}
    return {root: steps[root] for root in selection.by_pid(table, list(steps))}


def by_search_in_job(table: Table, job_ids: Sequence[str], pattern: str, seconds: float) -> dict[int, str]:
    """The roots of what matches among the processes of a Slurm job, each with its step."""
    steps = selection.with_descendants(table, selection.by_slurm_job(table, job_ids, seconds))
    return {pid: steps[pid] for pid in by_search(table, pattern, seconds, among=steps)}


def _matching(found: list[Program], pattern: re.Pattern[str], known: dict[int, Program]) -> list[Program]:
    """A shell or a tmux can name one job and hold several, so it counts only if no Python process matches."""

    def matches(program: Program) -> bool:
        return bool(pattern.search(" ".join(program.argv)))

    pythons = [program for program in found if program.python and matches(program)]
    return pythons or [program for program in found if any(map(matches, lineage(program, known)))]


def _launcher(program: Program, known: dict[int, Program]) -> Program:
    """It knows all the ranks of the job on this host, dead ones and those that run another program too."""
    launchers = (each for each in lineage(program, known) if each.launcher or _MPI_DAEMON.fullmatch(each.stat.name))
    return next(launchers, program)


def lineage(program: Program, known: Mapping[int, Program]) -> Iterator[Program]:
    """The process and its ancestors, as far as they are known."""
    for _ in known:  # a reused pid can close a loop
        yield program
        if program.stat.parent not in known:
            return
        program = known[program.stat.parent]


def _slurm_step(program: Program) -> str:
    job, step = program.env.get("SLURM_JOB_ID", "")[:12], claims.number(program.env, "SLURM_STEP_ID")
    return "" if step is None else f"{job}.{step}"
