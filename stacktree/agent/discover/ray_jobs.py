"""The processes of a Ray job. Its workers descend from their node's raylet, and not from the driver."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from stacktree.agent import proc
from stacktree.agent.discover import launchers, ray, selection
from stacktree.agent.discover.programs import Program
from stacktree.agent.parallel import gather


def runs_here(table: proc.Table) -> bool:
    return any(stat.name == ray.RAYLET for stat in table.stats.values())


def jobs_of(table: proc.Table, pids: Iterable[int], seconds: float) -> dict[int, str]:
    """Return the Ray job of each of these processes that is a driver or a worker."""

    def part_of(pid: int) -> ray.Part | None:
        return ray.part_of(table.stats[pid], proc.command_line(pid), has_library=True)

    parts = gather(part_of, list(filter(selection.is_mine, pids)), seconds)
    return {pid: part.job for pid, part in parts.items() if part and part.job}


def without_inherited_ranks(programs: Mapping[int, Program]) -> dict[int, Program]:
    """Return the programs, with only those rank variables left to Ray's processes that are their own.

    Whatever started a raylet has numbered the node, and every worker there inherits that number.
    """
    cleaned = dict(programs)
    for pid, program in programs.items():
        if program.ray and not _is_launched_rank(program):
            parent = programs.get(program.stat.parent)
            cleaned[pid] = program._replace(env=_own_variables(program, parent.env if parent else {}))
    return cleaned


def _is_launched_rank(program: Program) -> bool:
    """A rank of torchrun or srun may be a driver too, to load its data."""
    is_driver = program.ray is not None and program.ray.kind == "driver"
    return is_driver and (program.standing is not None or "TORCHELASTIC_RUN_ID" in program.env)


def _own_variables(program: Program, inherited: Mapping[str, str]) -> dict[str, str]:
    foreign = {name for launcher in (*launchers.MPI, launchers.SLURM) for name in launcher}
    torch = (*launchers.TORCH, "MASTER_PORT")
    is_worker = program.ray is not None and program.ray.kind == "worker"
    if not is_worker or all(program.env.get(name) == inherited.get(name) for name in torch):
        foreign.update(launchers.TORCH)
    foreign.update((launchers.TORCH.local_size, "TORCHELASTIC_RUN_ID"))  # no launcher vouches for an actor's siblings
    return {name: value for name, value in program.env.items() if name not in foreign}
