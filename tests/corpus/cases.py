"""Jobs whose fault is known, and how a verdict on one is judged.

Each case has a `truth.json`. It follows from what the job does, never from what stacktree prints.

    culprits     the ranks at fault, or those that a healthy job waits for
    decidable    whether the evidence can single them out
    status, kinds, confidence
                 the values that are right; all three are compulsory
    mention      text that the verdict must hold, in lower case
    report       the public report that a blind job follows
    known_miss   why the verdict is not right yet
"""

import json
from pathlib import Path

import pytest

from stacktree.model.ranks import RankSet

HERE = Path(__file__).parent


def _truths(suite):
    return {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob(f"{suite}/*/truth.json"))}


CASES = _truths("hangs")
PUBLIC_REPORTS = _truths("dumps")
# Written without sight of the analysis, and scored once. A job that a rule is then made for moves to `hangs`.
BLIND = {f"blind/{name}": case for name, case in _truths("blind").items()}
JOBS = CASES | BLIND


def folder_of(name):
    return HERE / name if name in BLIND else HERE / "hangs" / name


def recording(name):
    return folder_of(name) / "snapshot.json.gz"


def with_known_misses(cases):
    """The names as test parameters. A known miss must fail, so that its mark goes when it is mended."""
    params = []
    for name, case in cases.items():
        marks = []
        if "known_miss" in case:
            marks.append(pytest.mark.xfail(reason=case["known_miss"], raises=AssertionError, strict=True))
        params.append(pytest.param(name, marks=marks))
    return params


def judge(case, verdict):
    """`right`, `missed` or `MISLEADING`, by the status and the suspects alone."""
    status, confidence = verdict["status"], verdict["confidence"]
    suspects, culprits = RankSet.parse(verdict["suspects"]), RankSet(case["culprits"])
    if confidence == "high" and suspects - culprits:
        return "MISLEADING"
    if status not in case["status"]:
        return "MISLEADING" if status in ("hung", "progressing") else "missed"
    if case["decidable"] and culprits:
        return "right" if suspects == culprits else "missed"
    return "right" if suspects <= culprits or confidence == "low" else "missed"


def unmet(case, verdict):
    """What else the case expects, and the verdict lacks."""
    lacking = []
    if verdict["kind"] not in case["kinds"]:
        lacking.append(f"kinds={case['kinds']}")
    if verdict["confidence"] not in case["confidence"]:
        lacking.append(f"confidence={case['confidence']}")
    if "mention" in case and case["mention"] not in json.dumps(verdict).lower():
        lacking.append(f"mention={case['mention']}")
    return lacking


def is_right(case, verdict):
    return judge(case, verdict) == "right" and not unmet(case, verdict)


def smallest_group(snapshot):
    """The baseline, and the usual way to read a merged tree: blame the fewest ranks that share a main stack."""
    groups = {}
    for _, process in snapshot.processes():
        threads = process.samples[-1].view.threads
        stack = next((thread.frames for thread in threads if thread.main), ())
        if stack and process.rank is not None:
            groups.setdefault(stack, []).append(process.rank)
    blamed = min(groups.values(), key=len, default=[])
    status = "hung" if len(groups) > 1 else "unknown"
    return {"status": status, "suspects": str(RankSet(blamed)), "confidence": "medium", "summary": ""}
