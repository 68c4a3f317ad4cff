"""python -m benchmarks [NAME...]: measure each row beside its peer. Exits with 1 if a goal is missed."""

import compileall
import os
import platform
import sys
import tempfile
from pathlib import Path

import stacktree
from benchmarks import cluster, healthy, logs, memory, page, scale, start_up

BENCHMARKS = {
    "help": start_up.help_text,
    "ranks": scale.many_ranks,
    "differ": scale.all_differ,
    "positions": scale.with_positions,
    "page": page.against_first_release,
    "memory": memory.read_costs,
    "wire": memory.wire_size,
    "clubak": logs.against_clubak,
    "gigabyte": logs.gigabyte,
    "recorder": logs.recorder_dumps,
    "py-spy": cluster.against_py_spy,
    "nodes": cluster.many_nodes,
    "healthy": healthy.an_hour,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
    compileall.compile_dir(Path(stacktree.__file__).parent, quiet=1)  # as in an installed copy, and as the peers are
    missed = 0
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            for row in BENCHMARKS[name](Path(folder)):
                goal = f"  [goal: {row.goal}: {'met' if row.met else 'MISSED'}]" if row.goal else ""
                print(f"{row.work}: {row.result}{goal}", flush=True)
                missed += not row.met
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
