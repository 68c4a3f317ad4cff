"""Every way of asking Slurm for GPUs. The lab has no devices to hide, so `CUDA_VISIBLE_DEVICES` tells a step's."""

import shlex

import pytest

from stacktree.fanout.transports.slurm_nodes import count_gpus
from tests.agent.ranks import PARKED, RANK, announced, attach_in, found
from tests.support import BIN

pytestmark = [pytest.mark.live, pytest.mark.lab]

EVEN = {"node1": 2, "node2": 2, "node3": 2}
UNEVEN = {"node1": 2, "node2": 1, "node3": 1}
REQUESTS = {
    "--gres=gpu:2": EVEN,
    "--gpus-per-node=2": EVEN,
    "--gpus=6": EVEN,
    "--gpus=4": UNEVEN,
    "--gpus=4 --cpus-per-gpu=2 --mem-per-gpu=1000": UNEVEN,
    "--gpus=6 --ntasks-per-gpu=1": EVEN,
    "--gpus-per-task=1 --ntasks-per-node=2": EVEN,
    "--gpus-per-task=1 --ntasks=4": UNEVEN,
    "--gpus-per-socket=2 --sockets-per-node=1": EVEN,
    "--exclusive": EVEN,
}


@pytest.fixture
def folder(lab, tmp_path):
    path = lab.home / tmp_path.name
    lab.output("mkdir", path)
    return path


def start(lab, request):
    """A job with a rank on each of three nodes."""
    script = f"env -u SLURM_NTASKS_PER_GPU srun -N3 -n3 --ntasks-per-node=1 {RANK} SLURM_PROCID"
    job = lab.submit(script, "-wnode[1-3]", "-N3", *request.split())
    lab.wait_for_log(job, PARKED, 3)
    return job, announced(lab.log(job))


def noting_gpus(folder):
    """The flag with which every task of ours writes down its node and its GPUs."""
    prolog = folder / "prolog"
    prolog.write_text(f'#!/bin/sh\necho "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >>{folder}/seen\n')
    prolog.chmod(0o755)
    return f"--srun-flag=--task-prolog={prolog}"


def gpus_seen(folder):
    tasks = [line.replace(",", " ").split() for line in (folder / "seen").read_text().splitlines()]
    return [(node, len(gpus)) for node, *gpus in tasks]


@pytest.mark.parametrize("request_", REQUESTS)
def test_every_step_of_ours_has_all_the_gpus_of_its_node(lab, folder, request_):
    """--native makes a second visit to one node alone."""
    job, truth = start(lab, request_)
    snapshot, report = attach_in(lab, "--job", job, "--samples", 1, "--native", noting_gpus(folder))
    assert (found(snapshot), report["problems"]) == (truth, [])
    assert any(look.view for node in snapshot.nodes for look in node.deep)
    seen = gpus_seen(folder)
    assert len(seen) > 3
    assert set(seen) == set(REQUESTS[request_].items())


def test_retries_lose_no_sample(lab):
    job, truth = start(lab, "--gpus=6")
    with lab.cut("node3"):
        snapshot, _ = attach_in(lab, "--job", job, "--samples", 2, "--interval", 0.1, "--timeout", 6)
    assert [(node.reach, len(node.times)) for node in snapshot.nodes] == [("answered", 2)] * 2 + [("silent", 0)]
    assert found(snapshot) == {0: truth[0], 1: truth[1]}


@pytest.mark.parametrize("request_", ["--gpus=4", "--gpus-per-task=1 --ntasks=4"])
def test_the_advised_command_runs(lab, request_):
    job, truth = start(lab, request_)
    host, pid = truth[1]
    lab.output("kill", "-STOP", pid, host=host)
    _, report = attach_in(lab, "--job", job, "--samples", 2, "--interval", 0.1)
    (advice,) = (step for step in report["verdict"]["next_steps"] if step.startswith("srun "))
    lab.output(*shlex.split(advice))
    assert lab.output("ps", "-o", "state=", pid, host=host) != "T"


def test_a_step_goes_without_gpus_where_slurm_refuses_them(lab, folder):
    """A site's wrapper or plugin may refuse any request."""
    wrapper = folder / "srun"
    wrapper.write_text(
        '#!/bin/bash\nexec /usr/bin/srun "${@/#--gres=gpu:*/--gres=gpu:99}"\n',
    )
    wrapper.chmod(0o755)
    job, truth = start(lab, "--gpus=4")
    snapshot, report = attach_in(lab, "--job", job, "--samples", 1, env={"PATH": f"{folder}:{BIN}:/usr/bin:/bin"})
    assert (found(snapshot), report["problems"]) == (truth, [])


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("", 0),
        ("gpu:8(IDX:0-7)", 8),
        ("gpu:3090:3(IDX:0,2-3)", 3),
        ("gpu:a100:4(IDX:0-3),gpu:1g.5gb:1(IDX:4),nic:2", 5),
        ("gpu(CNT:2)", 2),
        ("gpumem:40,shard:2(2/8)", 0),
    ],
)
def test_counting_gpus(gres, gpus):
    assert count_gpus(gres) == gpus
