"""stacktree's verdicts on simulated jobs. `make simulate` adds one of 16,384 ranks."""

import tempfile
from pathlib import Path

import pytest

from tests.simulator.properties import PROPERTIES
from tests.simulator.scenario import FOLDERS, INJECTIONS, Scenario

SEEDS = {"complete": 40, "missing": 15, "stale": 5, "leftover": 5}


def check(scenarios):
    """Fail with a count for each broken property, and its first scenarios."""
    failures = {holds: [] for holds in PROPERTIES}
    for scenario in scenarios:
        with tempfile.TemporaryDirectory() as path:
            try:
                verdict = scenario.verdict(Path(path))
            except Exception as error:
                raise AssertionError(f"no verdict: {scenario.command} -o DIR") from error
        for holds in PROPERTIES:
            if not holds(scenario, verdict):
                failures[holds].append(scenario.describe(verdict))
    lines = []
    for holds, failed in failures.items():
        if failed:
            lines += [f"{holds.__name__} is broken in {len(failed)}:", *failed[:3]]
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.mark.parametrize("folder", FOLDERS)
@pytest.mark.parametrize("injection", INJECTIONS)
def test_small_jobs(injection, folder):
    check(Scenario(injection, seed, folder) for seed in range(SEEDS[folder]))


@pytest.mark.parametrize("injection", ["host-stops", "skips", "two", "none"])
def test_hundreds_of_ranks(injection):
    check([Scenario(injection, 0, ranks=512)])
