"""Comparing what the ranks say of themselves with what stacktree says of them."""

import re
import shlex
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import stacktree
from stacktree.agent import MARK
from tests.support import STACKTREE

JOBS = Path(__file__).with_name("jobs")
RANK = shlex.join([sys.executable, str(JOBS / "rank.py")])
PARKED = " is pid "
MPIEXEC = ("mpiexec", "-launcher", "ssh", "-hosts", "node1,node2,node3,node4", "-ppn", "1")
QUICK = ("--samples", "1")


def python(script, *arguments):
    return [sys.executable, JOBS / script, *arguments]


def announced(output):
    """The host and pid of each rank, from the output of jobs/rank.py."""
    lines = re.findall(r"rank (\d+) is pid (\d+) on ([^.\s]+)", output)
    return {int(rank): (host, int(pid)) for rank, pid, host in lines}


def found(snapshot):
    """The same from a snapshot."""
    pairs = [(process.rank, (node.host, process.pid)) for node, process in snapshot.processes()]
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def parked(job, count):
    job.wait_for_output(PARKED, count)
    return announced(job.output())


def look(*pids, **options):
    return stacktree.attach(pids=pids, **{"samples": 1, "timeout": 60} | options)


def view_of(snapshot, rank):
    return next(process for _, process in snapshot.processes() if process.rank == rank).samples[-1].view


def functions(view):
    return [frame.function for frame in view.threads[0].frames]


def attach_in(lab, *arguments, through=(), **options):
    """Run `stacktree attach` in the lab, perhaps `through` a launcher. Returns its snapshot and JSON report."""
    folder = lab.home / uuid.uuid4().hex
    result = lab.run(*through, STACKTREE, "attach", *arguments, "-o", folder, "--format", "json", **options)
    assert result.returncode == 0, result.stderr
    return stacktree.load(folder / "snapshot.json.gz"), result.json()


@contextmanager
def hidden(lab, path, node):
    """A context in which one node cannot run a program."""
    lab.output("mount", "--bind", "/dev/null", path, user="root", host=node)
    try:
        yield
    finally:
        lab.output("umount", path, user="root", host=node)


def has_agent(lab, node):
    return f" {MARK} " in lab.output("ps", "-ewwo", "args", host=node)
