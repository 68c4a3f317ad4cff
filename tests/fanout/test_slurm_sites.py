"""Slurm as sites set it up: hidden and short partitions, node addresses, several clusters, containers, requeues."""

from contextlib import contextmanager

import pytest

from stacktree.agent.discover import selection
from stacktree.fanout.transports.slurm_jobs import STEP_NAME
from stacktree.fanout.transports.slurm_states import Phase, phase_of
from tests.agent.ranks import PARKED, QUICK, RANK, announced, attach_in, found
from tests.support import BIN, STACKTREE, wait_for

pytestmark = [pytest.mark.live, pytest.mark.lab]

TASK = f"{RANK} SLURM_PROCID"


def start(lab, script, *flags, ranks=2):
    job = lab.submit(script, *flags)
    lab.wait_for_log(job, PARKED, ranks)
    return job, announced(lab.log(job))


@pytest.fixture
def folder(lab, tmp_path):
    path = lab.home / tmp_path.name
    lab.output("mkdir", path)
    return path


@contextmanager
def changed(lab, entity, setting, original):
    lab.output("scontrol", "update", entity, setting, user="root")
    try:
        yield
    finally:
        lab.output("scontrol", "update", entity, original, user="root")


def test_a_step_in_a_hidden_partition(lab):
    job, truth = start(lab, f"srun {TASK}", "-N2")
    with changed(lab, "PartitionName=main", "Hidden=YES", "Hidden=NO"):
        assert lab.steps(job) == []
        assert found(attach_in(lab, "--job", f"{job}.0", *QUICK)[0]) == truth


def test_a_step_of_an_array_task(lab):
    script = f"[ $SLURM_ARRAY_TASK_ID = 1 ] && srun true; srun {TASK}"
    job, _ = start(lab, script, "--array=1-2")
    assert attach_in(lab, "--job", f"{job}_1.1", *QUICK)[0].job.name == f"job {job}_1.1"
    assert "has no running step 1" in lab.stacktree("attach", "--job", f"{job}_2.1").stderr


def test_match_picks_among_the_processes_of_one_job(lab):
    start(lab, f"srun {TASK} --wanted", "-wnode[1-2]")
    other = f'srun --overlap -n4 sh -c "NUMBER=1\\$SLURM_PROCID exec {RANK} NUMBER"'
    job, truth = start(lab, f"{other} & srun --overlap -n2 {TASK} --wanted", "-wnode[1-2]", "-n4", ranks=6)
    snapshot, _ = attach_in(lab, "--job", job, "--match", "wanted", *QUICK)
    assert (found(snapshot), snapshot.notes) == ({0: truth[0], 1: truth[1]}, ())
    error = lab.stacktree("attach", "--job", job, "--match", "nothing").stderr
    assert f"no Python process that matches 'nothing' in job {job}" in error


def test_ssh_finds_a_node_whose_slurm_name_does_not_resolve(lab, folder):
    job, truth = start(lab, f"srun {TASK}", "-wnode[1-2]")
    (folder / "hosts").write_text((lab.folder / "etc/hosts").read_text().replace("node2", "node2-ib"))
    lab.output("mount", "--bind", folder / "hosts", "/etc/hosts", user="root")
    try:
        with changed(lab, "NodeName=node2", "NodeAddr=node2-ib", "NodeAddr=10.77.0.2"):
            snapshot, _ = attach_in(lab, "--job", job, "--via", "ssh", *QUICK)
        assert (found(snapshot), snapshot.job.addresses) == (truth, (("node2", "node2-ib"),))
    finally:
        lab.output("umount", "/etc/hosts", user="root")
        lab.output("scontrol", "update", "NodeName=node2", "NodeAddr=node2", user="root")


@pytest.mark.parametrize(("flags", "name"), [((), "east"), (("--clusters", "west"), "west")])
def test_slurms_commands_get_the_cluster_and_nothing_for_pyxis(lab, folder, flags, name):
    """The lab has no accounting database, and so no second cluster. Wrappers note the variable and drop it."""
    for program in ("squeue", "scontrol", "srun"):
        note = f'echo "{program} $SLURM_CLUSTERS $PYXIS_CONTAINER_IMAGE" >>{folder}/seen'
        (folder / program).write_text(f'#!/bin/sh\n{note}\nexec env -u SLURM_CLUSTERS /usr/bin/{program} "$@"\n')
        (folder / program).chmod(0o755)
    job, _ = start(lab, f"srun {TASK}", "-N2")
    env = {"PATH": f"{folder}:{BIN}:/usr/bin:/bin", "SLURM_CLUSTERS": "east", "PYXIS_CONTAINER_IMAGE": "ubuntu"}
    attach_in(lab, "--job", job, *flags, *QUICK, env=env)
    seen = {tuple(line.split()) for line in (folder / "seen").read_text().splitlines()}
    assert seen == {(program, name) for program in ("squeue", "scontrol", "srun")}


def test_a_frozen_node_costs_two_more_steps_not_one_for_each_node(lab):
    """srun holds back the input of every task until all have started."""
    job, truth = start(lab, f"srun {TASK}", "-N4", ranks=4)
    with lab.frozen("node4"):
        snapshot, _ = attach_in(lab, "--job", job, *QUICK, "--timeout", 8)
    del truth[3]
    assert found(snapshot) == truth
    assert lab.output("srun", f"--jobid={job}", "--overlap", "-N1", "-n1", "printenv", "SLURM_STEP_ID") == "4"


def test_watch_works_in_a_short_partition(lab, folder, start_job):
    with changed(lab, "PartitionName=main", "MaxTime=15", "MaxTime=UNLIMITED"):
        job, _ = start(lab, f"srun {TASK}", "-N2", "--time=10")
        too_long = lab.run("srun", f"--jobid={job}", "--overlap", "--time=22", "true")
        assert "time limit is invalid" in too_long.stderr
        watch = start_job(*lab.command(STACKTREE, "watch", "--job", job, "--stall=1h"))
        wait_for(lambda: STEP_NAME in lab.steps(job), watch.output)
        assert "Cannot watch" not in watch.output()


def test_watch_outlasts_a_requeue(lab, folder, start_job):
    """The rank ignores SIGTERM, so the job is COMPLETING for seconds."""
    job, _ = start(lab, f"srun sh -c \"trap '' TERM; exec {TASK}\"", "--requeue", ranks=1)
    options = ["--stall=2", "--samples=2", "--interval=0.1", "-o", folder / "out"]
    watch = start_job(*lab.command(STACKTREE, "watch", "--job", job, *options))
    wait_for(lambda: STEP_NAME in lab.steps(job), watch.output)
    lab.output("scontrol", "requeue", job)
    wait_for(lambda: lab.output("squeue", "-h", "-j", job, "-o%T") == "PENDING")
    assert "has ended" not in watch.output()
    lab.cancel(job)
    assert watch.wait() == 0


@pytest.mark.parametrize(
    ("states", "phase"),
    [
        ("BOOT_FAIL DEADLINE REVOKED CANCELLED", Phase.ENDED),
        ("SIGNALING REQUEUE_FED RESV_DEL_HOLD EXPEDITING SPECIAL_EXIT YET_TO_BE_INVENTED", Phase.WAITING),
        ("COMPLETING", Phase.STOPPING),
    ],
)
def test_states(states, phase):
    assert set(map(phase_of, states.split())) == {phase}


def test_a_cgroup_without_a_job_id_is_told_by_our_own(monkeypatch):
    """As Slurm 26.05 names them. The lab has no cgroups."""
    path = "0::/system.slice/slurmstepd.scope/{}/step_{}/user/task_0\n".format
    cgroups = {"self": path("sEKNKTV3WPV500", 7), "1": path("sEKNKTV3WPV500", 2), "2": path("sOTHER", 2)}
    monkeypatch.setattr(selection.proc, "read", lambda file: cgroups[file.split("/")[2]])
    monkeypatch.setattr(selection.environment, "initial", lambda pid: {})
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    folders = selection._job_cgroups(["42"])
    assert [selection._step_of(pid, ["42"], folders) for pid in (1, 2)] == ["2", ""]


def test_ssh_is_suggested_when_no_step_starts_anywhere(lab):
    job, _ = start(lab, f"srun {TASK}", "-wnode1", ranks=1)
    with lab.frozen("node1"):
        assert "try --via ssh" in lab.stacktree("attach", "--job", job, *QUICK, "--timeout", 1).stderr
