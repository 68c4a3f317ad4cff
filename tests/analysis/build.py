"""Snapshots made by hand, for what no job on one CPU machine can show: many hosts, GPUs, other frameworks."""

import stacktree
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Job, Node, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.model.target import Target

SITE = "/opt/env/lib/python3.12/site-packages/"
ALL_REDUCE = "train.py:main:20 torch/distributed/distributed_c10d.py:all_reduce:2900"
READING = "train.py:main:18 train.py:load:7"


def thread(stack, wchan="futex_wait", **fields):
    """`stack` is `file:function:line` for each frame, outermost first. Only train.py is the user's."""
    frames = []
    for file, function, line in (word.split(":") for word in stack.split()):
        frames.append(Frame(function, f"/job/{file}" if file == "train.py" else SITE + file, int(line)))
    return Thread(tuple(frames), **{"main": True, "state": "S", "wchan": wchan} | fields)


def waiting():
    return View((thread(ALL_REDUCE),))


def stuck():
    return View((thread(READING, "rpc_wait_bit_killable"),))


def job(views, per_node=8, samples=3, interval=1.0, gpu=False, silent=(), sources=None):
    """A Slurm job with a rank for each view. A view of None is a rank that is not there."""
    shared = {view: view for view in views}
    nodes = []
    for first in range(0, len(views), per_node):
        host = f"gpu{first // per_node + 1:02}"
        processes = tuple(
            Process(rank, 1000 + rank, (Sample(shared[view]),) * samples, "python train.py", rank - first, gpu)
            for rank, view in enumerate(views[first : first + per_node], first)
            if view
        )
        times = tuple(number * interval for number in range(samples))
        node = Node(host, processes, times=times, started=RankSet(process.rank for process in processes))
        nodes.append(Node(host, reach="silent", problem="no answer") if host in silent else node)
    about = Job("slurm", "job 7", "7", Target(job="7"), len(views), whole=True)
    return Snapshot(about, tuple(nodes), {"/job/train.py": sources or {}})


def verdict_on(views, **settings):
    return stacktree.analyze(job(views, **settings)).verdict


def with_stuck(ranks, world):
    return [stuck() if rank in ranks else waiting() for rank in range(world)]
