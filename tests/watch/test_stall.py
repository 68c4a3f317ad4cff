"""What counts as a stall, on real processes that are all sampled at once, and on recorded jobs."""

import ast
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.agent.sample import loops
from stacktree.analysis import load_rules
from stacktree.analysis.stall import JobState, decide
from stacktree.model.snapshot import Job, Node, OtherWork, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from tests.corpus.cases import CASES, recording
from tests.support import running
from tests.watch import PYTHON, stalls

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
    "sleeping for ever": "while True:\n    time.sleep(0.3)",
    "polling for a file": "while True:\n    if os.path.exists('never'):\n        break\n    time.sleep(0.3)",
    "asleep with a heartbeat in a child": "time.sleep(999) if os.fork() else beat()",
    "retrying a stat": "while True:\n  try:\n    os.stat('no')\n    break\n  except OSError:\n    time.sleep(0.3)",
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
    "on an event beside a thread that prints": "background(beat); threading.Event().wait()",
    "waiting for the last of many threads": "for _ in range(300): background(lambda: time.sleep(999))\n"
    "background(count); threading.Event().wait()",
    "waiting for a slow thread": "background(count); threading.Event().wait()",
    "sleeping beside a slow thread": "background(count)\nwhile True:\n    time.sleep(0.1)",
}


def stalled(snapshot):
    return decide(snapshot, load_rules()).state is JobState.STALLED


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
    alone = {process.pid: replace(whole, nodes=(replace(node, processes=(process,)),)) for process in node.processes}
    return {name: alone[job.pid] for name, job in jobs.items()}


@pytest.mark.live
@pytest.mark.parametrize("name", STALLED | MOVING)
def test_one_process(snapshots, name):
    assert stalled(snapshots[name]) == (name in STALLED)


@pytest.mark.live
def test_a_limit_that_was_reached_is_told(snapshots):
    assert "over 256 threads" in " ".join(snapshots["waiting for the last of many threads"].notes)


@pytest.mark.parametrize("name", stalls.COMMANDS)
def test_recorded_commands(name):
    assert stalled(stacktree.load(stalls.recording(name))) == (name in stalls.HUNG)


HEALTHY = [name for name in CASES if name.startswith("healthy_")]
# One call outlasts the window, which stands for the stall time here. That is a stall by design.
ONE_LONG_CALL = {"healthy_all_sleep", "healthy_mpi_long_collective"}
HUNG = [name for name, case in CASES.items() if case["status"] == ["hung"]]
# A working job could look like these, so only --timeout ends them.
IN_DOUBT = {"ahead_own_writer", "c_level_waits", "two_causes", "pollers_count_it", "mpi_test_loop"}


def stalled_through_its_window(name):
    snapshot = stacktree.load(recording(name))
    return stalled(replace(snapshot, job=replace(snapshot.job, patience=0)))


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_recorded_jobs(name):
    assert stalled_through_its_window(name) == (name in ONE_LONG_CALL)


@pytest.mark.parametrize("name", HUNG)
def test_hung_recorded_jobs(name):
    assert stalled_through_its_window(name) == (name not in IN_DOUBT)


def test_less_than_the_stall_time_is_no_stall():
    snapshot = stacktree.load(recording("p2p_cycle"))
    assert decide(replace(snapshot, job=replace(snapshot.job, patience=60)), load_rules()).state is JobState.QUIET


SPINS, LOGS, WAKES = (
    ("R", "", (1000, 0, 0)),
    ("S", "hrtimer_nanosleep", (0, 2, 40)),
    ("S", "hrtimer_nanosleep", (0, 2, 0)),
)
BARRIER = "comm.Barrier()  # here"


def ranks_at(*programs):
    """Each is a rank's script, in which it stays at the marked line, and what the kernel says of it."""
    ranks, sources, kinds = [], {}, {}
    for rank, (script, (state, wchan, usage)) in enumerate(programs):
        file = f"/{abs(hash(script))}.py"
        [(line, text)] = [numbered for numbered in enumerate(script.splitlines(), 1) if "# here" in numbered[1]]
        sources[file] = {line: text.strip()}
        kinds[file] = loops.around(ast.parse(script), [line])
        view = View((Thread((Frame("<module>", file, line),), "MainThread", True, state, wchan),))
        ranks.append(Process(rank, 100 + rank, (Sample(view, (), usage),) * 3, gpu_runtime=False))
    return Snapshot(nodes=(Node("host", tuple(ranks), times=(0, 1, 2)),), sources=sources, loops=kinds)


@pytest.mark.parametrize(("script", "expected"), [(BARRIER, True), (f"for name in names:\n  {BARRIER}", False)])
def test_all_spin_in_one_call_unless_a_loop_may_repeat_it(script, expected):
    assert stalled(ranks_at((script, SPINS), (script, SPINS))) == expected


@pytest.mark.parametrize(
    ("loop", "effort", "expected"),
    [
        ("while not ready():\n  log.info(state())", LOGS, True),
        ("while True:\n  if ready():\n    break\n  print('not yet')", LOGS, True),
        ("while not os.path.exists(flag):", WAKES, True),
        ("while done < 100:\n  done += 1\n  print(done)", LOGS, False),
        ("while more():\n  evaluate()\n  print('one more')", LOGS, False),
        ("while time.monotonic() < end:\n  print('one more')", LOGS, False),
        ("while True:\n  comm.Barrier()", WAKES, False),
        ("for batch in batches:\n  print(batch)", LOGS, False),
        ("for batch in batches:", WAKES, False),
    ],
)
def test_a_loop_that_keeps_a_peer_waiting(loop, effort, expected):
    assert stalled(ranks_at((BARRIER, SPINS), (f"{loop}\n  time.sleep(1)  # here", effort))) == expected


def parked(*stacks, problem=""):
    ranks = []
    for rank, functions in enumerate(stacks):
        frames = tuple(Frame(function, "vllm/device_communicators/shm_broadcast.py", 1) for function in functions)
        view = View((Thread(frames, main=True, state="S", wchan="futex_wait"),), problem=problem)
        ranks.append(Process(rank, 100 + rank, (Sample(view, usage=(0, 0, 0)),) * 3))
    return Snapshot(nodes=(Node("host", tuple(ranks), times=(0, 1, 2)),))


def test_a_server_is_idle_only_if_all_its_ranks_wait_for_requests():
    idle, stuck = ("worker_busy_loop", "dequeue", "acquire_read"), ("worker_busy_loop", "execute_model")
    assert decide(parked(idle, idle), load_rules()).reason.endswith("The server is waiting for requests.")
    assert stalled(parked(idle, stuck))


def test_ranks_that_cannot_be_read_or_are_out_of_sight_are_no_stall():
    assert decide(parked((), problem="py-spy: cannot fork"), load_rules()).state is JobState.UNSEEN
    one_of_two = replace(parked(("main",)), job=Job(world_size=2))
    assert decide(one_of_two, load_rules()).state is JobState.STALLED_IN_PART


@pytest.mark.parametrize(
    ("spent", "expected"),
    [({}, True), ({"cpu_ms": 500}, False), ({"commands": True}, False), ({"prompts": True}, False)],
)
def test_the_processes_beside_a_blocked_rank(spent, expected):
    assert stalled(replace(parked(("main",)), others=(OtherWork(1.0, **spent),) * 3)) == expected
