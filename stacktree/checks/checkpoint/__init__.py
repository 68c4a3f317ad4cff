"""Is a checkpoint whole? The formats are read here, without torch: nothing in a file runs, and none is held whole."""

from __future__ import annotations

from stacktree.checks.result import CheckProblem, Result
from stacktree.checks.stacks import add_verdict
from stacktree.checks.worker import Status, Worker, as_finished
from stacktree.fanout import Target

# On import, NumPy would reserve 40 MB for each core, which can exceed the memory limit of a login node.
_READER_ENV = {"OPENBLAS_NUM_THREADS": "1"}


def check(path: str, timeout: float, status: Status) -> Result:
    """Read the checkpoint in a worker. This process never touches the path, whose file system may hang."""
    with Worker(f"{__name__}.survey.survey", path, env=_READER_ENV) as reader:
        finished = list(as_finished([reader], timeout, status))
        if isinstance(reader.value, Result):
            return reader.value
        result = Result(check="checkpoint", scope=path, details={"path": path})
        if finished:
            result.problems.append(
                CheckProblem("error", f"The process that reads the checkpoint {reader.death} while {reader.doing}.")
            )
        else:
            result.problems.append(CheckProblem("timeout", f"No progress for {timeout:g} s while {reader.doing}."))
            result.next_steps.append("Check the file system, or allow more time with --timeout.")
            add_verdict(result, Target(pids=(reader.pid,)))
        return result
