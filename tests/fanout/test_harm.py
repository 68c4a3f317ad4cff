"""However and whenever the command ends, every rank runs on and nothing of ours stays behind."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from stacktree.fanout.transports.slurm_jobs import STEP_NAME
from tests.agent.ranks import PARKED, RANK, has_agent, parked, python
from tests.support import STACKTREE, state_of, wait_for

pytestmark = pytest.mark.live

ENDLESS = ("--samples", 1000, "--interval", "10ms", "--timeout", "10m")


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


def having(job, name):
    return [pid for pid in job.pids() if name_of(pid) == name]


def interrupt(command, number):
    """As a terminal or a scheduler does: the whole process group."""
    (front_end, *_) = having(command, "stacktree")
    os.killpg(os.getpgid(front_end), number)
    wait_for(lambda: not command.pids(), lambda: f"the end of {list(map(name_of, command.pids()))}", timeout=60)
    assert "Traceback" not in command.output()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_on_this_host(start_job, number):
    job = start_job(*python("launcher.py", "busy", "busy"))
    pids = [pid for _, pid in parked(job, 2).values()]
    moments = random.Random(number)
    for _ in range(2):
        command = start_job(STACKTREE, "attach", "--pid", job.pid, *ENDLESS)
        wait_for(lambda command=command: len(command.pids()) > 1)
        time.sleep(moments.uniform(0, 0.6))
        interrupt(command, number)
        wait_for(lambda: all(state_of(pid) in ("R", "S") for pid in pids))


@pytest.mark.lab
@pytest.mark.xdist_group("harm")
class TestInTheLab:
    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, cluster):
        with cluster.scope():
            job = cluster.submit(f"srun {RANK} SLURM_PROCID busy", "-N2")
            cluster.wait_for_log(job, PARKED, 2)
            yield job

    @pytest.mark.parametrize(
        ("via", "moment", "number"),
        [
            ("srun", "srun", signal.SIGKILL),
            ("srun", "agent", signal.SIGINT),
            ("srun", "agent", signal.SIGTERM),
            ("srun", "agent", signal.SIGKILL),
            ("ssh", "agent", signal.SIGKILL),
        ],
    )
    def test_no_step_or_agent_stays(self, lab, job, start_job, via, moment, number):
        command = start_job(*lab.command(STACKTREE, "attach", "--job", job, "--via", via, *ENDLESS))
        wait_for(lambda: having(command, "srun") if moment == "srun" else has_agent(lab, "node2"))
        interrupt(command, number)
        wait_for(lambda: STEP_NAME not in lab.steps(job))
        for node in ("node1", "node2"):
            wait_for(lambda node=node: not has_agent(lab, node), timeout=60)
            states = lab.output("ps", "-C", "python3,python", "-o", "state=", host=node).split()
            assert states in (["R"], ["S"])
