"""A job as the user names it, and the way to its hosts."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """Each field is a flag of `stacktree attach`. With none set, it is the user's only running Slurm job."""

    job: str | None = None
    pids: tuple[int, ...] = ()
    hosts: str | None = None
    hostfile: str | None = None
    mpi: bool = False
    via: str = "srun"  # or ssh, to the nodes of `job`
    exec: str | None = None  # a command line that takes the place of ssh
    match: str | None = None  # picks processes by their command line; alone, on this host
    clusters: str | None = None  # the Slurm cluster of `job`
    srun_flags: tuple[str, ...] = ()
    pods: str | None = None  # a label selector
    namespace: str | None = None
    container: str | None = None

    def flags(self) -> list[tuple[str, str]]:
        """Return the flags that are set, each with its value."""
        pairs = [
            ("--job", self.job),
            ("--clusters", self.clusters),
            *(("--pid", str(pid)) for pid in self.pids),
            ("--hosts", None if self.hosts is None else " ".join(self.hosts.split())),
            ("--hostfile", self.hostfile),
            ("--pods", self.pods),
            ("--namespace", self.namespace),
            ("--container", self.container),
            ("--mpi", "" if self.mpi else None),
            ("--via", None if self.via == "srun" else self.via),
            ("--exec", self.exec),
            ("--match", self.match),
            *(("--srun-flag", flag) for flag in self.srun_flags),
        ]
        return [(flag, value) for flag, value in pairs if value is not None]

    def arguments(self) -> list[str]:
        """Return the words that name this target on a command line."""
        words = []
        for flag, value in self.flags():
            words += [flag] if flag == "--mpi" else [flag, value]
        return words
