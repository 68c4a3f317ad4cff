"""Inputs for the tests, and short ways to look at what is read from them."""

from pathlib import Path

import stacktree

RECORDED = Path(__file__).parent / "recorded"
WAITING = ["all_reduce (torch/distributed/distributed_c10d.py:2810)", "step (train.py:20)", "<module> (train.py:40)"]
LOADING = ["wait (threading.py:320)", "get (queue.py:171)", "step (train.py:18)", "<module> (train.py:40)"]


def py_spy(frames=WAITING, pid=100, program="python train.py"):
    header = f'Process {pid}: {program}\nPython v3.12.3 (/usr/bin/python3)\n\nThread {pid} (idle): "MainThread"\n'
    return header + "".join(f"    {frame}\n" for frame in frames)


def traceback(last_line, source="loss = model(batch)"):
    return (
        'Traceback (most recent call last):\n  File "train.py", line 40, in <module>\n    step()\n'
        f'  File "train.py", line 19, in step\n    {source}\n{last_line}\n'
    )


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def job(label):
    """Three ranks, of which rank 1 is loading. `label(rank, dump)` marks each dump."""
    return "".join(label(rank, py_spy(LOADING if rank == 1 else WAITING, 100 + rank)) for rank in range(3))


def processes(snapshot):
    return [process for _, process in snapshot.processes()]


def ranks(snapshot):
    return sorted((process.rank for process in processes(snapshot)), key=str)


def functions(process, thread=0):
    """Of its Python frames, outermost first."""
    frames = process.samples[-1].view.threads[thread].frames
    return [frame.function.rpartition(".")[2] for frame in frames if frame.kind == "python"]


def verdict(snapshot):
    return stacktree.analyze(snapshot).verdict


def gist(snapshot):
    found = verdict(snapshot)
    return found.kind, str(found.suspects), found.confidence


def told(snapshot):
    found = verdict(snapshot)
    return " ".join((found.summary, *found.evidence))
