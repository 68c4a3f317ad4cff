"""Score the verdict, and the smallest-group baseline, on jobs whose fault is known.

    python -m tests.corpus.score [--replay | --record] [--blind | CASE...]

right       the suspects are exactly the culprits (where stacks cannot settle that: nobody is accused
            wrongly above low confidence), with the status, kind and confidence that the case expects
missed      not right, but not confidently wrong
MISLEADING  an innocent rank accused at high confidence, a hung job called progressing, or a moving
            job called hung

Exits with 1 if a case is not right, unless it is blind or a known miss.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import stacktree
from stacktree.model import snapshot_file
from tests.corpus.cases import BLIND, CASES, JOBS, judge, recording, smallest_group, unmet
from tests.corpus.live import snapshot_of


def take(name, record):
    with tempfile.TemporaryDirectory() as folder:
        snapshot = snapshot_of(name, Path(folder))
    if record:
        text = snapshot_file.encode(snapshot).decode().replace(folder, "/home/user/job").replace(sys.prefix, "/opt/env")
        snapshot = snapshot_file.decode(text.encode(), name)
        snapshot_file.save(snapshot, recording(name))
    return snapshot


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replay", action="store_true", help="use the recorded snapshots, not live jobs")
    parser.add_argument("--record", action="store_true", help="replace the recorded snapshots")
    parser.add_argument("--blind", action="store_true", help="score the jobs that no rule was made for")
    args = parser.parse_args()
    if args.blind:
        args.cases = list(BLIND)
    ours, baseline = Counter(), Counter()
    surprises = 0
    for name in args.cases:
        case = JOBS[name]
        try:
            snapshot = stacktree.load(recording(name)) if args.replay else take(name, args.record)
        except (RuntimeError, stacktree.StacktreeError) as error:
            surprises += 1
            print(f"FAILED     {name:<26} {error}", flush=True)
            continue
        verdict = json.loads(stacktree.render(stacktree.analyze(snapshot), "json"))["verdict"]
        outcome, lacking = judge(case, verdict), unmet(case, verdict)
        outcome = "missed" if outcome == "right" and lacking else outcome
        ours[outcome] += 1
        is_expected = "known_miss" in case or name in BLIND
        if outcome != "right" and not is_expected:
            surprises += 1
        baseline[judge(case, smallest_group(snapshot))] += 1
        said = " ".join(verdict[key] for key in ("status", "kind", "suspects", "confidence", "summary"))
        print(f"{outcome:<10} {name:<26} {case['culprits']} {said}", *lacking, flush=True)
    for rule, tally in (("stacktree", ours), ("smallest group", baseline)):
        print(f"{rule}: {tally['right']} of {len(args.cases)} right, {tally['MISLEADING']} misleading")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
