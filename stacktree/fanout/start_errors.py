"""The error for a program that cannot be started, with a remedy that fits the cause."""

from __future__ import annotations

import errno

from stacktree.model.errors import StacktreeError

_LIMIT_REMEDIES = {
    errno.EMFILE: "Raise `ulimit -n`.",
    errno.EAGAIN: "Raise `ulimit -u`, or end some of your processes.",
}


def cannot_run(program: str, error: OSError, if_missing: str = "Install it, or put it on PATH.") -> StacktreeError:
    if isinstance(error, FileNotFoundError | PermissionError):  # a folder on PATH may be closed to us
        remedy = if_missing
    else:
        remedy = _LIMIT_REMEDIES.get(error.errno or 0, "")
    return StacktreeError(f"Cannot run {program}: {error.strerror}.", remedy)
