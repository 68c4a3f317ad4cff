"""The processes of a Ray job. Its workers descend from their node's raylet, and not from the driver."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from stacktree.agent import proc
from stacktree.agent.discover import launchers, ray, selection
from stacktree.agent.discover.programs import Program
from stacktree.agent.parallel import gather


def runs_here(table: proc.ProcessTable) -> bool:
    return any(stat.name == ray.RAYLET for stat in table.stats.values())


def jobs_of(table: proc.ProcessTable, pids: Iterable[int], seconds: float) -> dict[int, str]:
    """Return the Ray job of each of these processes that is a driver or a worker."""

    def job_of(pid: int) -> str:
        role = ray.role_of(table.stats[pid], proc.command_line(pid), has_library=True)
        return role.job if role else ""

    jobs = gather(job_of, list(filter(selection.is_mine, pids)), seconds)
    return {pid: job for pid, job in jobs.items() if job}


def without_inherited_ranks(programs: Mapping[int, Program]) -> dict[int, Program]:
    """Return the programs, with only those rank variables left to Ray's processes that are their own.

    Whatever started a raylet has numbered the node, and every worker there inherits that number.
    """
    cleaned = dict(programs)
    for pid, program in programs.items():
        if program.ray and not _is_launched_rank(program):
            parent = programs.get(program.stat.parent)
            inherited = parent.env if parent else {}
            cleaned[pid] = program._replace(env=_own_variables(program, inherited))
    return cleaned


def _is_launched_rank(program: Program) -> bool:
    """Return whether this is a rank of torchrun or srun that is a driver too, to load its data."""
    if not _has_role(program, "driver"):
        return False
    return program.standing is not None or "TORCHELASTIC_RUN_ID" in program.env


def _has_role(program: Program, kind: str) -> bool:
    return program.ray is not None and program.ray.kind == kind


def _own_variables(program: Program, inherited: Mapping[str, str]) -> dict[str, str]:
    foreign = {launchers.TORCH.local_size, "TORCHELASTIC_RUN_ID"}  # no launcher vouches for an actor's siblings
    foreign.update(*launchers.MPI, launchers.SLURM)
    torch = (*launchers.TORCH, "MASTER_PORT")
    unchanged = all(program.env.get(name) == inherited.get(name) for name in torch)
    if unchanged or not _has_role(program, "worker"):
        foreign.update(launchers.TORCH)
    return {name: value for name, value in program.env.items() if name not in foreign}
