"""Helpers that all tests share. The fixtures built on them are in conftest.py."""

from tests.support.commands import BIN, ROOT, STACKTREE, Result, environment, run, stacktree
from tests.support.components import require
from tests.support.jobs import Job, free_port, running, state_of
from tests.support.waiting import wait_for

__all__ = [
    "BIN",
    "ROOT",
    "STACKTREE",
    "Job",
    "Result",
    "environment",
    "free_port",
    "require",
    "run",
    "running",
    "stacktree",
    "state_of",
    "wait_for",
]
