"""The corpus can fail: verdicts that say less, or always the same, score badly on it."""

from typing import get_args, get_type_hints

import pytest

from stacktree.model.ranks import RankSet
from stacktree.model.report import Verdict
from tests.corpus.cases import BLIND, CASES, HERE, PUBLIC_REPORTS, is_right

ALL = CASES | PUBLIC_REPORTS | BLIND
STATUSES, KINDS, CONFIDENCES = (get_args(get_type_hints(Verdict)[key]) for key in ("status", "kind", "confidence"))


def ideal(case):
    """A verdict that is right on the case."""
    return {
        "status": case["status"][0],
        "kind": case["kinds"][0],
        "confidence": case["confidence"][0],
        "suspects": str(RankSet(case["culprits"])),
        "evidence": [case.get("mention")],
    }


def test_every_folder_has_a_truth():
    folders = {path for path in HERE.glob("*/*") if path.is_dir()}
    assert folders == {path.parent for path in HERE.glob("*/*/truth.json")}


@pytest.mark.parametrize("name", ALL)
def test_a_truth_is_whole_and_can_be_met(name):
    case = ALL[name]
    assert set(case["status"]) < set(STATUSES)
    assert set(case["kinds"]) < set(KINDS)
    assert set(case["confidence"]) <= set(CONFIDENCES)
    assert is_right(case, ideal(case))


def test_unknown_in_place_of_hung_fails_nearly_every_hung_job():
    """A saved report often has one sample and no timeout, which cannot show a hang."""
    hung = [case for case in CASES.values() if "hung" in case["status"]]
    still_right = [case for case in hung if is_right(case, ideal(case) | {"status": "unknown"})]
    assert len(still_right) < len(hung) / 10


@pytest.mark.parametrize("kind", KINDS)
def test_a_verdict_that_never_knows_fails_nearly_every_job(kind):
    constant = {"status": "unknown", "kind": kind, "suspects": "", "confidence": "low"}
    assert sum(is_right(case, constant) for case in CASES.values()) < len(CASES) / 10


def test_a_verdict_that_finds_nothing_fails_nearly_every_public_report():
    constant = {"status": "unknown", "kind": "none", "suspects": "", "confidence": "low"}
    assert sum(is_right(case, constant) for case in PUBLIC_REPORTS.values()) < len(PUBLIC_REPORTS) / 5
