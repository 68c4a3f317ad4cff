"""Jobs whose fault is known, and how a verdict on one is judged."""

import json
from pathlib import Path

from stacktree.model.ranks import RankSet

HERE = Path(__file__).parent
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("hangs/*/truth.json"))}


def recording(name):
    return HERE / "hangs" / name / "snapshot.json.gz"


def judge(case, verdict):
    """`right`, `missed` or `MISLEADING`, by the status and the suspects alone."""
    status, confidence = verdict["status"], verdict["confidence"]
    suspects, culprits = RankSet.parse(verdict["suspects"]), RankSet(case["culprits"])
    if status not in case.get("status", ["hung", "stalled", "unknown"]):
        return "MISLEADING" if status in ("hung", "progressing") else "missed"
    if confidence == "high" and suspects - culprits:
        return "MISLEADING"
    if case["decidable"] and culprits:
        return "right" if suspects == culprits else "missed"
    return "right" if suspects <= culprits or confidence == "low" else "missed"


def unmet(case, verdict):
    """What else the case expects, and the verdict lacks."""
    checks = {
        "kinds": lambda kinds: verdict["kind"] in kinds,
        "confidence": lambda level: verdict["confidence"] == level,
        "mention": lambda text: text in json.dumps(verdict).lower(),
    }
    return [f"{key}={case[key]}" for key, holds in checks.items() if key in case and not holds(case[key])]


def smallest_group(snapshot):
    """The baseline, and the usual way to read a merged tree: blame the fewest ranks that share a main stack."""
    groups = {}
    for _, process in snapshot.processes():
        threads = process.samples[-1].view.threads
        stack = next((thread.frames for thread in threads if thread.main), ())
        if stack and process.rank is not None:
            groups.setdefault(stack, []).append(process.rank)
    blamed = min(groups.values(), key=len)
    status = "hung" if len(groups) > 1 else "unknown"
    return {"status": status, "suspects": str(RankSet(blamed)), "confidence": "medium", "summary": ""}
