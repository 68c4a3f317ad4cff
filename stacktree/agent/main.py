"""The agent's life: say hello, sample, send the source lines, say goodbye."""

from __future__ import annotations

import json
import math
import os
import random
import select
import signal
import sys
import threading
import time

from stacktree.agent import wire
from stacktree.agent.discover import selection
from stacktree.agent.orders import Orders
from stacktree.agent.sample import pyspy
from stacktree.agent.sample.gpus import GpuWatch
from stacktree.agent.sample.load import LoadWatch
from stacktree.agent.session import Session

_LATER_SAMPLES = 6
_LONGEST_GAP = 10.0  # seconds
_CLOCK_GRAIN = 0.002  # the times of samples are rounded


def main(orders_text: str) -> None:
    orders = Orders(**json.loads(orders_text))
    deadline = time.monotonic() + orders.seconds
    signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))  # the front end has seen enough
    threading.Thread(target=_watchdog, args=(deadline,), daemon=True).start()
    try:
        wire.send("hello", host=_host(orders), machine=selection.machine_id())
        _serve(orders, deadline)
    except BrokenPipeError:
        pass
    except Exception as error:
        wire.send("end", problem=f"the agent failed: {error!r}"[:300])
    finally:
        os._exit(0)  # without waiting for stuck threads


def _watchdog(deadline: float) -> None:
    """End at the deadline, or as soon as nobody listens."""
    listener = select.poll()
    listener.register(sys.stdout.fileno(), select.POLLERR | select.POLLHUP)
    while True:
        left = deadline - time.monotonic()
        if left <= 0 or listener.poll(min(left, 60) * 1000):
            os._exit(0)


def _host(orders: Orders) -> str:
    slurm_name = os.environ.get("SLURMD_NODENAME") if orders.slurm_jobs else None
    return slurm_name or os.uname().nodename.partition(".")[0]


def _serve(orders: Orders, deadline: float) -> None:
    path = pyspy.receive() if orders.py_spy_on_stdin else pyspy.find(orders.py_spy, orders.patience)
    if path is None:
        problem = "py-spy did not arrive on standard input, or cannot be run there"
        wire.send("end", problem=problem, wants_py_spy_for=os.uname().machine)
        return
    session = Session(orders, pyspy.PySpy(path, orders.patience * 0.8))
    if orders.deep:
        wire.send("end", problem=session.look_deeper(orders.deep, deadline))
        return
    _collect(session, orders, deadline)
    wire.send("end")


def _collect(session: Session, orders: Orders, deadline: float) -> None:
    gpus = GpuWatch((orders.samples - 1) * orders.interval, orders.patience) if orders.gpus else None
    if orders.purpose == "watch":
        _watch(session, orders, deadline)
    elif orders.purpose == "profile":
        _profile(session, orders)
    else:
        _sample(session, orders, deadline)
    if orders.purpose == "post-mortem":
        session.send_flight_recorders()
    gpu_state = gpus.finish(session.pids) if gpus else None
    if gpu_state:
        wire.send("gpus", state=gpu_state)
    session.send_sources(deadline)
    if orders.stay:
        _stay(session, orders, deadline)


def _sleep_until(due: float) -> None:
    time.sleep(max(due - time.monotonic(), 0))


def _sample(session: Session, orders: Orders, deadline: float) -> None:
    due = time.monotonic()
    for _ in range(orders.samples):
        _sleep_until(due)
        due = session.send_sample() + orders.interval
        if due > deadline or not session.has_work:
            break


def _stay(session: Session, orders: Orders, deadline: float) -> None:
    """Sample less often now: each sample of a large job costs the front end time and memory."""
    end = session.first_sample + orders.stay
    gap = min(max(orders.stay / _LATER_SAMPLES, orders.interval), _LONGEST_GAP)
    while session.has_work and session.last_sample < end:
        wire.send("round")
        # Equal gaps, the last of which ends with the stay.
        left = end - session.last_sample
        due = session.last_sample + left / math.ceil(left / gap) + _CLOCK_GRAIN
        _sleep_until(due)
        session.send_sample()
        session.send_sources(deadline)


def _watch(session: Session, orders: Orders, deadline: float) -> None:
    """Sample until the deadline, even with no rank: starting again would use up one of the job's Slurm steps."""
    while True:
        due = session.send_sample() + orders.interval
        if due >= deadline - orders.patience:
            return
        session.send_sources()
        _sleep_until(due)


def _profile(session: Session, orders: Orders) -> None:
    """Sample at uneven intervals, since even ones could keep meeting the same part of the job's step."""
    load = LoadWatch()
    end = time.monotonic() + (orders.samples - 1) * orders.interval
    while True:
        due = session.send_sample() + orders.interval * random.uniform(0.2, 1.8)
        if due >= end or not session.has_work:
            break
        _sleep_until(due)
    wire.send("load", load=load.finish())
