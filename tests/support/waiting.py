"""Waiting for a condition instead of for a time."""

import time

import pytest

PATIENCE = 120.0  # only a failing test waits this long


def wait_for(condition, what="", timeout=PATIENCE):
    """The condition's first true value. `what` is for the failure message, and may be a function."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Waited {timeout:g} s for {what() if callable(what) else what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.2)
    return value
