import json
from pathlib import Path

import pytest

import stacktree
from stacktree.model.ranks import RankSet
from tests.corpus.cases import judge

CASES = sorted(path.parent for path in (Path(__file__).parent / "dumps").glob("*/truth.json"))


def test_every_case_is_here():
    assert len(CASES) == 18


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_verdict(case):
    truth = json.loads((case / "truth.json").read_text())
    report = json.loads(stacktree.render(stacktree.analyze(stacktree.load(case / "input")), "json"))
    verdict = report["verdict"]
    assert judge(truth, verdict) == "right"
    assert verdict["kind"] in truth.get("kinds", [verdict["kind"]])
    assert RankSet.parse(report["ranks_seen"]) == RankSet.parse(truth.get("ranks_seen", report["ranks_seen"]))
    assert truth.get("frame", "") in " ".join(frame["function"] for row in report["classes"] for frame in row["frames"])
    assert truth.get("mention", "") in json.dumps([verdict, report["problems"]]).lower()


def test_stacks_that_differ_within_a_library_are_told_apart():
    [case] = [case for case in CASES if "mpi-skipped" in case.name]
    evidence = stacktree.analyze(stacktree.load(case / "input")).verdict.evidence
    assert "The stacks part at swarm.py:3801 on rank 1 and swarm.py:3786 on ranks 0,2-3." in evidence
