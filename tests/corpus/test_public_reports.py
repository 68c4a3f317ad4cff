import json
from functools import cache

import pytest

import stacktree
from stacktree.model.ranks import RankSet
from tests.corpus.cases import HERE, PUBLIC_REPORTS, judge, unmet, with_known_misses


@cache
def report_on(name):
    snapshot = stacktree.load(HERE / "dumps" / name / "input")
    return json.loads(stacktree.render(stacktree.analyze(snapshot), "json"))


def cases_with(key):
    return [name for name, truth in PUBLIC_REPORTS.items() if key in truth]


@pytest.mark.parametrize("name", with_known_misses(PUBLIC_REPORTS))
def test_verdict(name):
    truth, report = PUBLIC_REPORTS[name], report_on(name)
    verdict = report["verdict"] | {"problems": report["problems"]}
    assert (judge(truth, verdict), unmet(truth, verdict)) == ("right", []), verdict


@pytest.mark.parametrize("name", cases_with("ranks_seen"))
def test_the_ranks_are_read(name):
    assert RankSet.parse(report_on(name)["ranks_seen"]) == RankSet.parse(PUBLIC_REPORTS[name]["ranks_seen"])


@pytest.mark.parametrize("name", cases_with("frame"))
def test_the_deciding_frame_is_read(name):
    functions = [frame["function"] for row in report_on(name)["classes"] for frame in row["frames"]]
    assert PUBLIC_REPORTS[name]["frame"] in " ".join(functions)


def test_stacks_that_differ_within_a_library_are_told_apart():
    evidence = report_on("18-mpi-skipped-collective-faulthandler")["verdict"]["evidence"]
    assert "The stacks first differ at swarm.py:3801 on rank 1 and swarm.py:3786 on ranks 0,2-3." in evidence
