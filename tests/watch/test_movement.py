"""What counts as a stall, on real processes that are all sampled at once, and on recorded jobs."""

from contextlib import ExitStack

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.analysis import load_rules
from stacktree.analysis.observe.case import Case
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.watch import movement
from tests.corpus.cases import CASES, recording
from tests.support import running
from tests.watch import PYTHON

PRELUDE = """
import hashlib, os, queue, subprocess, sys, threading, time
from multiprocessing.pool import ThreadPool
def beat():
    while True:
        os.write(2, b"alive")
        time.sleep(0.3)
def count():
    for step in range(10**6):
        time.sleep(0.1)
def background(work):
    threading.Thread(target=work, daemon=True).start()
print("ready")
"""
CHILD = "[sys.executable, '-c', 'import time\\ndef f():\\n for i in range(9999): time.sleep(0.1)\\nf()']"

STALLED = {
    "asleep": "time.sleep(999)",
    "asleep with a heartbeat": "background(beat); time.sleep(999)",
    "on a lock with a heartbeat": "background(beat); threading.Event().wait()",
    "sleeping for ever": "while True:\n    time.sleep(0.3)",
    "polling for a file": "while True:\n    if os.path.exists('never'):\n        break\n    time.sleep(0.3)",
    "asleep with a heartbeat in a child": "time.sleep(999) if os.fork() else beat()",
    "retrying": "while True:\n  try:\n    os.stat('no')\n    break\n  except OSError:\n    time.sleep(0.3)",
    "on a pool that polls": "def f():\n    while True:\n        time.sleep(0.3)\nThreadPool(1).apply(f)",
    "waiting for an idle child": "subprocess.run(['sleep', '999'])",
}
MOVING = {
    "a counter of any name": "def f():\n    for n in range(9999):\n        time.sleep(0.1)\nf()",
    "a loop whose counter is global": "for n in range(9999):\n    time.sleep(0.1)",
    "a while loop that counts": "n = 0\nwhile True:\n    time.sleep(0.1)\n    n += 1",
    "one long computation": "hashlib.pbkdf2_hmac('sha256', b'a', b'b', 2**31 - 1)",
    "writing": "beat()",
    "waiting for a slow child": f"subprocess.run({CHILD})",
    "polling a slow child": f"child = subprocess.Popen({CHILD})\nwhile child.poll() is None:\n    time.sleep(0.1)",
    "awaiting a process pool": "from concurrent import futures\nfutures.ProcessPoolExecutor(1).submit(count).result()",
    "awaiting a thread pool": "def f(name):\n    time.sleep(0.1)\nThreadPool(1).map(f, 'x' * 9999)",
    "logging its attempts, alone": "while not os.path.exists('no'):\n    print('no')\n    time.sleep(0.1)",
    "waiting for a slow thread": "background(count); threading.Event().wait()",
    "sleeping beside a slow thread": "background(count)\nwhile True:\n    time.sleep(0.1)",
}


def stalled(snapshot):
    return movement.stalled(Case(snapshot, load_rules()))


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("movement"), {}
    with ExitStack() as stack:
        for number, (name, body) in enumerate((STALLED | MOVING).items()):
            (folder / f"{number}.py").write_text(PRELUDE + body)
            jobs[name] = stack.enter_context(running(PYTHON, folder / f"{number}.py"))
        for job in jobs.values():
            job.wait_for_output("ready")
        pids = [job.pid for job in jobs.values()]
        stacktree.attach(pids=pids, samples=2, interval=0.5, timeout=60)  # lets them reach their last line
        whole = stacktree.attach(pids=pids, samples=4, interval=0.7, timeout=60)
    (node,) = whole.nodes
    alone = {each.pid: replace(whole, nodes=(replace(node, processes=(each,)),)) for each in node.processes}
    return {name: alone[job.pid] for name, job in jobs.items()}


@pytest.mark.live
@pytest.mark.parametrize("name", STALLED | MOVING)
def test_one_process(snapshots, name):
    assert stalled(snapshots[name]) == (name in STALLED)


HEALTHY = [name for name in CASES if name.startswith("healthy_")]
# One call outlasts the window, which stands for the stall time here. That is a stall by design.
ONE_LONG_CALL = {
    "healthy_all_sleep",
    "healthy_long_backward",
    "healthy_mpi_long_collective",
    "healthy_subgroup_transfer",
}
KNOWN_MISSES = {
    "healthy_mpi_ring": "A ring that only passes messages looks like a deadlock.",
    "healthy_prefetch_queue": "A thread that feeds the rank is not seen as progress.",
    "healthy_rank0_download": "A steady download is not seen as progress.",
}
HUNG = [
    *("heartbeat_straggler", "mpi_allreduce", "mpi_mismatch", "dataloader_worker"),
    *("file_poll", "gil_held", "p2p_cycle", "rank_killed", "same_line_group"),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_recorded_jobs(name, request):
    if name in KNOWN_MISSES:
        request.applymarker(pytest.mark.xfail(reason=KNOWN_MISSES[name], raises=AssertionError, strict=True))
    assert stalled(stacktree.load(recording(name))) == (name in ONE_LONG_CALL)


@pytest.mark.parametrize("name", HUNG)
def test_hung_recorded_jobs(name):
    assert stalled(stacktree.load(recording(name)))


SPINS, LOGS, WAKES = (
    ("R", "", (1000, 0, 0)),
    ("S", "hrtimer_nanosleep", (0, 2, 40)),
    ("S", "hrtimer_nanosleep", (0, 2, 0)),
)
BARRIER = "comm.Barrier()  # here"


def ranks_at(tmp_path, *programs):
    """Each is a rank's script, in which it stays at the marked line, and what the kernel says of it."""
    ranks, sources = [], {}
    for rank, (script, (state, wchan, usage)) in enumerate(programs):
        file = tmp_path / f"{abs(hash(script))}.py"
        file.write_text(script)
        [(line, text)] = [each for each in enumerate(script.splitlines(), 1) if "# here" in each[1]]
        sources[str(file)] = {line: text.strip()}
        view = View((Thread((Frame("<module>", str(file), line),), "MainThread", True, state, wchan),))
        ranks.append(Process(rank, 100 + rank, (Sample(view, (), usage),) * 3, gpu_runtime=False))
    return Snapshot(nodes=(Node("host", tuple(ranks), times=(0, 1, 2)),), sources=sources)


@pytest.mark.parametrize(("script", "expected"), [(BARRIER, True), (f"for n in range(999):\n  {BARRIER}", False)])
def test_all_spin_in_one_call_unless_a_loop_may_repeat_it(tmp_path, script, expected):
    assert stalled(ranks_at(tmp_path, (script, SPINS), (script, SPINS))) == expected


@pytest.mark.parametrize(
    ("loop", "effort", "expected"),
    [
        ("while not ready():\n  tries += 1\n  log.info(tries)", LOGS, True),
        ("while True:\n  if ready():\n    break\n  print('not yet')", LOGS, True),
        ("while done < 100:\n  done += 1\n  print(done)", LOGS, False),
        ("while more():\n  evaluate()\n  print('one more')", LOGS, False),
        ("for batch in batches:\n  print(batch)", LOGS, False),
        ("for batch in batches:", WAKES, False),
    ],
)
def test_a_loop_that_keeps_a_peer_waiting(tmp_path, loop, effort, expected):
    assert stalled(ranks_at(tmp_path, (BARRIER, SPINS), (f"{loop}\n  time.sleep(1)  # here", effort))) == expected
