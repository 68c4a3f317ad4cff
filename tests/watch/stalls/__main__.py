"""Run each job under `stacktree run --stall 5`. Exits with 1 unless the healthy ones finish and the hung ones end."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from stacktree.analysis import load_rules
from stacktree.fanout import Request, Target
from stacktree.fanout.rounds import rounds
from stacktree.fanout.targets import resolve
from stacktree.model import snapshot_file
from stacktree.watch.history import ROUNDS_PER_STALL, RecentRounds
from tests.support import running
from tests.watch.stalls import COMMANDS, outcome, prepared, recording

STALL = 5
START_UP_ROUNDS = 24


def record(name, folder, env):
    """Save the rounds of one stall time, from when the job is under way."""
    request = Request(interval=STALL / ROUNDS_PER_STALL, counters=load_rules().counter_rules)
    window = RecentRounds(STALL)
    with running(*COMMANDS[name], cwd=folder, env=env | {"JOB_SECONDS": 600}) as job:
        transport = resolve(Target(pids=(job.pid,)), request.timeout)
        with closing(rounds(transport, request, lambda: True)) as shift:
            for latest in islice(shift, START_UP_ROUNDS, START_UP_ROUNDS + ROUNDS_PER_STALL + 2):
                window.rounds.append(latest)
    snapshot_file.save(window.joined(), recording(name))
    return "recorded"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.watch.stalls", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(COMMANDS))
    parser.add_argument("--record", action="store_true", help="save what the tests replay")
    parser.add_argument("--jobs", type=int, default=2, help="how many run side by side")
    options = parser.parse_args()
    wrong = 0
    with tempfile.TemporaryDirectory() as folder, prepared(Path(folder), 5 * STALL) as env:
        work = record if options.record else partial(outcome, stall=STALL)
        with ThreadPoolExecutor(options.jobs) as pool:
            results = pool.map(lambda name: work(name, folder, env), options.names)
            for name, result in zip(options.names, results, strict=True):
                print(f"{result:<8} {name}", flush=True)
                wrong += result not in ("right", "recorded")
    print(f"{len(options.names) - wrong} of {len(options.names)}")
    return int(wrong > 0)


sys.exit(main())
