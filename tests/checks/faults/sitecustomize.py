"""Breaks the ranks of a check from outside. `FAULT` names a function here, and its arguments."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

RANK = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or -1)
OLD_NAMES = {"all_gather_single": "all_gather_into_tensor", "reduce_scatter_single": "reduce_scatter_tensor"}


def before(name, action):
    """Run `action(tensors...)` before each call of a collective."""
    name = name if hasattr(dist, name) else OLD_NAMES[name]
    real = getattr(dist, name)

    def call(*arguments, **options):
        action(*arguments)
        return real(*arguments, **options)

    setattr(dist, name, call)


def sends_garbage(rank):
    """One value of what the rank gives to a gather is wrong, as with a bad memory cell."""
    if int(rank) == RANK:
        before("all_gather_single", lambda output, given, *_: given[3:4].fill_(float("nan")))


def needs(*names):
    """Rank 1's sums are wrong unless all these variables are set."""
    if RANK == 1 and not all(name in os.environ for name in names):
        before("all_reduce", lambda tensor, *_: tensor[5:6].add_(1))


def sticks(rank):
    def stuck_in_driver(*_):
        threading.Event().wait()

    if int(rank) == RANK:
        before("reduce_scatter_single", stuck_in_driver)


def dies(rank):
    if int(rank) == RANK:
        before("all_gather_single", lambda *_: os.kill(os.getpid(), signal.SIGKILL))


def pauses(rank):
    """Before each all-reduce, until the test removes the file `paused`."""

    def pause(*_):
        Path("paused").touch()
        while Path("paused").exists():
            time.sleep(0.05)

    if int(rank) == RANK:
        before("all_reduce", pause)


def gpus(*states):
    """A stand-in for CUDA, with a device for each word. Tensors stay on the CPU, and gloo plays NCCL."""
    import stand_in_cuda

    stand_in_cuda.install(states)


def line_up(ranks):
    """Importing torch on a busy machine can take one rank longer than a test's short timeout."""
    Path(f"ready-{RANK}").touch()
    while len(list(Path().glob("ready-*"))) < ranks:
        time.sleep(0.05)


def is_check():
    command = " ".join(sys.orig_argv)
    return "stacktree.checks.worker" in command or (RANK >= 0 and "check collectives" in command)


if is_check():
    import torch.distributed as dist

    if "LINE_UP" in os.environ:
        line_up(int(os.environ["LINE_UP"]))
    if words := os.environ.get("FAULT", "").split():
        globals()[words[0]](*words[1:])
