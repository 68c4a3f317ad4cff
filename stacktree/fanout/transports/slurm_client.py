"""Running Slurm's own commands."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from stacktree.fanout.start_errors import cannot_run
from stacktree.model.errors import StacktreeError

# Inside another allocation, these would reshape our step and filter squeue's answers. pyxis' would put the agent
# into a new container.
_DROPPED_VARIABLES = re.compile("(SLURM|SLURMD|SRUN|SQUEUE|SCONTROL|SACCT|PYXIS)_")
_NOTHING_TO_LIST = re.compile(r"Invalid job id|Job step \S+ not found")
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


class SlurmClient(NamedTuple):
    timeout: float
    cluster: str | None = None

    def environment(self) -> dict[str, str]:
        variables = {}
        for name, value in os.environ.items():
            if name in _KEPT_VARIABLES or not _DROPPED_VARIABLES.match(name):
                variables[name] = value
        if self.cluster:
            variables["SLURM_CLUSTERS"] = self.cluster
        return variables

    def ask(self, *command: str) -> list[str]:
        """Return the lines that the command prints; none for a job or steps that Slurm does not know."""
        program = command[0]
        try:
            done = subprocess.run(
                command, capture_output=True, stdin=subprocess.DEVNULL, env=self.environment(), timeout=self.timeout
            )
        except OSError as error:
            remedy = "Run stacktree where Slurm's commands work, or name the job with --pid, --hosts or --pods."
            raise cannot_run(program, error, if_missing=remedy) from error
        except subprocess.TimeoutExpired as error:
            remedy = "Check the controller with `scontrol ping`, or name the job's nodes with --hosts."
            raise StacktreeError(f"{program} did not answer in {self.timeout:g} s.", remedy) from error
        output = done.stdout.decode(errors="replace")
        errors = done.stderr.decode(errors="replace").strip() or output.strip()
        if not done.returncode:
            return output.split("\n")
        if _NOTHING_TO_LIST.search(errors):
            return []
        last_line = errors.rpartition("\n")[2].rstrip(".")
        raise StacktreeError(f"{program} failed: {last_line}.", self._remedy())

    def _remedy(self) -> str:
        if cluster := self.environment().get("SLURM_CLUSTERS"):
            return f"Check that `sacctmgr show clusters` lists {cluster}, and check Slurm with `scontrol ping`."
        return "Check Slurm with `scontrol ping`."
