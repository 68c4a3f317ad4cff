"""Simulate one job, and judge stacktree's verdict on its Flight Recorder dumps. Exits with 1 if it is wrong."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.simulator.properties import PROPERTIES
from tests.simulator.scenario import FOLDERS, INJECTIONS, Scenario


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("injection", choices=INJECTIONS)
    parser.add_argument("seed", type=int)
    parser.add_argument("--folder", choices=FOLDERS, default="complete", help="what the folder of dumps holds")
    parser.add_argument("--ranks", type=int, help="8 or more; by default the seed picks 8 to 64")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="keep the dumps in this new folder")
    args = parser.parse_args()
    if args.output and args.output.exists():
        parser.error(f"{args.output} exists. Name a new folder, so that runs do not mix.")
    scenario = Scenario(args.injection, args.seed, args.folder, args.ranks)
    with tempfile.TemporaryDirectory() as temporary:
        path = args.output or Path(temporary)
        path.mkdir(parents=True, exist_ok=True)
        verdict = scenario.verdict(path)
    print(scenario.describe(verdict))
    broken = [holds.__name__ for holds in PROPERTIES if not holds(scenario, verdict)]
    print(f"broken: {', '.join(broken)}" if broken else "right")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
