"""`stacktree watch` on local processes, and its bookkeeping."""

import json
import os
import signal
from pathlib import Path

import pytest

from stacktree.analysis import load_rules
from stacktree.analysis.stall import JobState
from stacktree.fanout import Request, Target
from stacktree.fanout import rounds as shifts
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.watch import subjects, watcher
from tests.support import STACKTREE, require, run, state_of, wait_for
from tests.watch import JOBS, PYTHON


@pytest.mark.live
def test_it_is_silent_while_a_job_moves_and_reports_spinning_waiters_behind_a_heartbeat(start_job, tmp_path):
    job = start_job(require("mpiexec"), "-n", "2", PYTHON, JOBS / "mpi_steps.py")
    job.wait_for_output("step 0")
    on_hang = 'test -f "$STACKTREE_REPORT/report.json" && echo "told: $STACKTREE_SUMMARY"'
    options = ["--stall=2", "--interval=0.3", "--on-hang", on_hang, "--check", "-o", "out"]
    watch = start_job(STACKTREE, "watch", "--pid", job.pid, *options)
    watch.wait_for_output("Watching")
    job.wait_for_output("step ", job.output().count("step ") + 2)
    assert not (tmp_path / "out").exists()

    (tmp_path / "hang").touch()
    watch.wait_for_output("told: Rank 1 ")
    verdict = json.loads((tmp_path / "out/report.json").read_text())["verdict"]
    assert (verdict["status"], verdict["suspects"]) == ("hung", "1")
    assert job.process.poll() is None

    job.end()
    assert watch.wait() == 3
    assert not watch.pids()


@pytest.mark.live
def test_each_stall_is_reported_once(start_job, tmp_path):
    script = "import signal\nsignal.signal(10, print)\nprint('ready')\nsignal.pause()\nsignal.pause()"
    job = start_job(PYTHON, "-c", script)
    job.wait_for_output("ready")
    watch = start_job(STACKTREE, "watch", "--pid", job.pid, "--stall=0.5", "--samples=2", "--interval=0.1", "-o", "out")
    for count in (1, 2):
        watch.wait_for_output("Saved in", count)
        assert state_of(job.pid) != "T"
        os.kill(job.pid, signal.SIGUSR1)
    assert watch.wait() == 0
    assert watch.output().count("has not moved") == 2
    assert (tmp_path / "out/stall-2/snapshot.json.gz").exists()


STEPS = """
import os, time
for step in range(10**6):
    time.sleep(0.05)
    while step > 2 and not os.path.exists("go"):
        time.sleep(0.05)
"""


@pytest.mark.live
def test_hooks_and_metrics_follow_a_job_that_hangs_and_recovers(start_job, tmp_path):
    promtool, metrics = require("promtool"), tmp_path / "job.prom"
    (tmp_path / "steps.py").write_text(STEPS)
    job = start_job(PYTHON, "steps.py", env={"RANK": 0, "WORLD_SIZE": 1})
    hooks = ["--on-hang", "env > told; echo hung", "--on-recover", 'echo "recovered from $STACKTREE_STEP"']
    watch = start_job(STACKTREE, "watch", "--pid", job.pid, "--stall=1", "--interval=0.1", "--metrics", metrics, *hooks)
    wait_for(lambda: metrics.exists() and 'stall_reported{job_id="pid ' in metrics.read_text())

    def value(name):
        return next(line.split()[-1] for line in metrics.read_text().splitlines() if name in line and line[0] != "#")

    wait_for(lambda: value("stall_reported") == "1", watch.output)
    assert value("stacktree_step") == "3"
    assert run(promtool, "check", "metrics", input=metrics.read_text()) == (0, "", "")
    told = dict(line.split("=", 1) for line in (tmp_path / "told").read_text().splitlines() if "STACKTREE_" in line)
    verdict = json.loads(Path(told["STACKTREE_REPORT"], "report.json").read_text())["verdict"]
    for name in ("status", "kind", "confidence", "hosts", "exclude"):
        assert told[f"STACKTREE_{name.upper()}"] == verdict[name]
    assert told["STACKTREE_RANKS"] == verdict["suspects"]
    assert "recovered" not in watch.output()

    (tmp_path / "go").touch()
    watch.wait_for_output("recovered from 3")
    wait_for(lambda: value('status="progressing"') == "1" and int(value("stacktree_step")) > 3)
    job.end()
    assert watch.wait() == 0
    assert value('status="ended"') == "1"
    assert watch.output().count("recovered") == 1


@pytest.mark.live
def test_a_stall_is_timed_across_shifts(start_job, monkeypatch):
    monkeypatch.setattr(shifts, "SHIFT_SECONDS", 0.2)
    job = start_job(PYTHON, "-c", "import time; print('ready'); time.sleep(999)")
    job.wait_for_output("ready")
    subject, starts = subjects.named(Target(pids=(job.pid,)), 15), []
    monkeypatch.setattr(subject, "locate", lambda locate=subject.locate: starts.append(1) or locate())
    observations = watcher.Watcher(subject, 4, Request(2, 0.1, 4), load_rules()).observations()
    (node,) = next(seen.stall for seen in observations if seen.stall).snapshot.nodes
    assert len(starts) > 1
    assert node.times[-1] - node.times[0] > 3


def test_a_missing_job_is_an_error(stacktree):
    result = stacktree("watch", "--pid", "999999999")
    assert (result.returncode, result.stdout) == (1, "")
    assert "There is no process" in result.stderr


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


def round_at(time, line=1):
    thread = Thread((Frame("main", "train.py", line),), main=True, state="S")
    process = Process(0, 12, (Sample(View((thread,)), usage=(0, 0, 0)),))
    return Snapshot(nodes=(Node("node1", (process,), times=(time,)),))


@pytest.fixture
def stalled_after(monkeypatch):
    """Feeds a watcher with a stall time of 300 s a round, at a time of our choosing."""
    clock = Clock()
    monkeypatch.setattr(watcher, "time", clock)
    subject = watcher.Watcher(subjects.WatchedProcesses(None, ()), 300, Request(), load_rules())

    def feed(time, line=1):
        clock.now = time
        return subject._observe(round_at(time, line)).decision.state is JobState.STALLED

    feed.kept = subject._recent.rounds
    return feed


def test_the_stall_time_counts_from_the_last_movement(stalled_after):
    assert not any(stalled_after(time, line=time // 270) for time in range(0, 841, 30))
    assert [time for time in range(870, 1200, 30) if stalled_after(time, line=3)] == [1110, 1140, 1170]


def test_a_suspended_watcher_does_not_blame_the_job(stalled_after):
    assert not any(stalled_after(time) for time in (0, 30, 5000))


def test_a_day_of_quiet_takes_no_more_memory_than_a_stall(stalled_after):
    for time in range(0, 86400, 120):
        stalled_after(time)
    assert len(stalled_after.kept) <= 12
