"""Counters in globals and attributes, against the interpreter's own values."""

import json
import sys

import pytest

from stacktree.analysis import load_rules
from stacktree.model.errors import StacktreeError
from tests.agent.memory.builds import JOBS, every_python, processes, variables
from tests.agent.ranks import look
from tests.support import require

pytestmark = pytest.mark.live


def started(start_job, *command):
    job = start_job(*command)
    job.wait_for_output("ready")
    return job


def names(process, sample=-1, thread=0):
    return {name: value for (_, name), value in variables(process, sample, thread).items()}


@every_python
def test_each_kind_of_place_reads_as_python_reads_it_and_nothing_else_leaves(start_job, python):
    job = started(start_job, python, JOBS / "values.py")
    (process,) = processes(look(job.pid))
    assert names(process) == dict(json.loads(job.output().removesuffix("ready\n")))
    assert variables(process)["<module>", "STEP"] == 41


def test_no_memory_leaves_only_locals(start_job):
    job = started(start_job, sys.executable, JOBS / "values.py")
    (process,) = processes(look(job.pid, memory=False))
    assert names(process).keys() <= {"iteration"}


def test_another_integer_is_sent_once_it_moves(start_job):
    job = started(start_job, sys.executable, JOBS / "moving.py", 0)
    (process,) = processes(look(job.pid, samples=4, interval=0.3))
    first, earlier, last = names(process, 0), names(process, -2), names(process)
    assert "served" not in first
    assert "WIDTH" not in last
    assert last["served"] > earlier["served"]
    assert last["tqdm.n"] > earlier["tqdm.n"]


def test_another_integer_is_sent_if_it_differs_between_ranks(start_job):
    jobs = {shard: started(start_job, sys.executable, JOBS / "moving.py", shard, "parked") for shard in (0, 4)}
    for job in jobs.values():
        job.wait_for_output("it/s")  # the main thread sleeps by then. One read of a running thread may miss a counter
    snapshot = look(*(job.pid for job in jobs.values()))
    assert {names(process)["SHARD"]: process.pid for process in processes(snapshot)} == {
        shard: job.pid for shard, job in jobs.items()
    }


def test_what_another_thread_counts_is_not_a_sleeping_threads_progress(start_job):
    job = started(start_job, sys.executable, JOBS / "moving.py", 0, "parked")
    (process,) = processes(look(job.pid, samples=4, interval=0.3))
    assert "served" not in names(process)
    counting = [thread.frames[-1].function for thread in process.samples[-1].view.threads].index("serve")
    assert names(process, -1, counting)["served"] > names(process, -2, counting)["served"]


def test_a_rule_file_adds_a_path(start_job, tmp_path):
    (tmp_path / "mine.toml").write_text('step_paths = ["*.clock.inner.ticks"]')
    program = "from types import SimpleNamespace as N; import time; run = N(clock=N(inner=N(ticks=7)))"
    job = started(start_job, sys.executable, "-c", f"{program}; print('ready', flush=True); time.sleep(3600)")
    assert names(processes(look(job.pid))[0]) == {}
    assert names(processes(look(job.pid, rules=[tmp_path / "mine.toml"]))[0]) == {"run.clock.inner.ticks": 7}
    assert load_rules([tmp_path / "mine.toml"]).counter_priority("run.clock.inner.ticks") == 0


@pytest.mark.parametrize("line", ['step_paths = ["step"]', 'progress_bars = ["n"]', 'counter_patterns = ["("]'])
def test_a_wrong_path_or_pattern_is_refused(tmp_path, line):
    (tmp_path / "mine.toml").write_text(line)
    with pytest.raises(StacktreeError, match=line.split()[0]):
        load_rules([tmp_path / "mine.toml"])


@pytest.mark.parametrize(
    ("name", "priority"),
    [
        ("trainer.state.global_step", 0),
        ("self.step", 0),
        ("accelerator.step", 1),
        ("STEP", 1),
        ("self._step_count", 1),
        ("tqdm.n", 2),
        ("self.n", None),
        ("args.max_steps", None),
        ("STEPS", None),
        ("torch.groups_made", None),
    ],
)
def test_priorities(name, priority):
    assert load_rules().counter_priority(name) == priority


def test_lightnings_step(start_job):
    require("lightning")
    job = started(start_job, sys.executable, JOBS / "lightning_steps.py")
    (process,) = processes(look(job.pid))
    assert {value for name, value in names(process).items() if load_rules().counter_priority(name) == 0} == {7}
