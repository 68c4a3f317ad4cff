"""Running commands as a user of this installation would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
STACKTREE = str(BIN / "stacktree")
_FOREIGN = re.compile(r"(SLURM|PMI|PMIX|OMPI|PYTEST)_|(LOCAL_)?(RANK|WORLD_SIZE)$|(NO|FORCE)_COLOR$|COLUMNS$")


class Result(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    def json(self):
        assert self.stdout, f"exit code {self.returncode} and no output: {self.stderr}"
        return json.loads(self.stdout)


def environment(extra=None):
    """Ours, with this installation first on PATH and without what the test run's own launcher or terminal set."""
    inherited = {name: value for name, value in os.environ.items() if not _FOREIGN.match(name)}
    path = os.pathsep.join([str(BIN), *os.get_exec_path()])
    return inherited | {"PATH": path, "OMP_NUM_THREADS": "1"} | {name: str(v) for name, v in (extra or {}).items()}


def run(*command, env=None, cwd=None, input="", timeout=PATIENCE):
    """Run to the end. `env` adds to the environment."""
    done = subprocess.run(
        list(map(str, command)),
        input=input,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment(env),
        cwd=cwd,
        timeout=timeout,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def stacktree(*arguments, **options):
    """The installed command. Live commands save into `cwd`, so prefer the `stacktree` fixture, which sets it."""
    return run(STACKTREE, *arguments, **options)
