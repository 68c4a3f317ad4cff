"""The environment variables in which each launcher tells a process its rank."""

from __future__ import annotations

from typing import NamedTuple


class Variables(NamedTuple):
    """The names of one launcher's variables. A name is empty where the launcher has none."""

    rank: str
    size: str = ""
    local_rank: str = ""
    local_size: str = ""


TORCH = Variables("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
MPI = (
    Variables(
        "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"
    ),
    Variables("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    Variables("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    Variables("PMIX_RANK"),
    Variables("PALS_RANKID", local_rank="PALS_LOCAL_RANKID"),
)
SLURM = Variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")  # a batch script has no size
ALL = (TORCH, *MPI, SLURM)  # the innermost first
