"""A handful of the jobs, live. `make hangs` runs them all."""

import json

import pytest

import stacktree
from tests.corpus.cases import CASES, judge, unmet
from tests.corpus.live import NAMESPACES, snapshot_of
from tests.support import require, run


@pytest.mark.live
@pytest.mark.parametrize(
    "name", ["dataloader_worker", "ahead_logging", "mpi_ring", "mpi_left_early", "healthy_pipeline"]
)
def test_verdict_is_right(name, tmp_path):
    require("namespaces", run(*NAMESPACES, "true").returncode == 0)
    report = stacktree.analyze(snapshot_of(name, tmp_path, "--patience", "4"))
    verdict = json.loads(stacktree.render(report, "json"))["verdict"]
    assert (judge(CASES[name], verdict), unmet(CASES[name], verdict)) == ("right", []), verdict
