"""Is a checkpoint whole? The formats are read here, without torch: nothing in a file runs, and none is held whole."""

from __future__ import annotations

from stacktree.checks.child import Child, Status, finishing
from stacktree.checks.result import Problem, Result
from stacktree.checks.stacks import add_verdict
from stacktree.fanout import Target

# On import, NumPy would reserve 40 MB for each core, which can exceed the memory limit of a login node.
_READER_ENV = {"OPENBLAS_NUM_THREADS": "1"}


def check(path: str, timeout: float, status: Status) -> Result:
    """Only the child touches the path, which may be on the file system that hangs."""
    with Child(f"{__name__}.survey.survey", path, env=_READER_ENV) as reader:
        finished = list(finishing([reader], timeout, status))
        if isinstance(reader.value, Result):
            return reader.value
        result = Result(check="checkpoint", scope=path, details={"path": path})
        if finished:
            result.problems.append(Problem("error", f"The reader {reader.death} while {reader.doing}."))
        else:
            result.problems.append(Problem("timeout", f"No progress for {timeout:g} s while {reader.doing}."))
            result.next_steps.append("Check the file system, or allow more time with --timeout.")
            add_verdict(result, Target(pids=(reader.pid,)))
        return result
