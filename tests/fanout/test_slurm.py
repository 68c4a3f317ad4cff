"""`attach --job` on a real Slurm cluster, as an unprivileged user who sees no node's processes."""

import shlex

import pytest

from stacktree.fanout.transports.slurm_jobs import STEP_NAME
from tests.agent.ranks import PARKED, QUICK, RANK, announced, attach_in, found, hidden
from tests.support import BIN, STACKTREE, require, wait_for

pytestmark = [pytest.mark.live, pytest.mark.lab]

TASK = f"{RANK} SLURM_PROCID"


def start(lab, script, *flags, ranks):
    job = lab.submit(script, *flags)
    lab.wait_for_log(job, PARKED, ranks)
    return job, announced(lab.log(job))


def error_of(lab, *arguments, code=1, **options):
    result = lab.stacktree("attach", *arguments, **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1), result.stderr
    return result.stderr


@pytest.mark.xdist_group("full-job")
class TestFullJob:
    """It holds every CPU, all memory and every GPU."""

    @pytest.fixture(scope="class")
    @classmethod
    def full(cls, cluster):
        with cluster.scope():
            flags = ["-N4", "--ntasks-per-node=2", "--exclusive", "--mem=0", "--gres=gpu:2"]
            yield start(cluster, f"srun {TASK}", *flags, ranks=8)

    def test_it_is_the_default_and_its_tasks_are_the_ranks(self, lab, full):
        job, truth = full
        snapshot, _ = attach_in(lab, *QUICK)
        assert found(snapshot) == truth
        assert (snapshot.job.name, snapshot.job.world_size, snapshot.job.whole) == (f"job {job}", 8, True)
        wait_for(lambda: STEP_NAME not in lab.steps(job))

    def test_inherited_variables_change_nothing(self, lab, full):
        job, truth = full
        variables = {
            "SLURM_NTASKS": 32,
            "SLURM_JOB_NODELIST": "node1",
            "SLURM_MEM_PER_CPU": 99999,
            "SRUN_CPUS_PER_TASK": 16,
            "SLURM_STDOUTMODE": "/dev/null",
            "SLURM_EXPORT_ENV": "NONE",
            "SQUEUE_STATES": "PD",
            "PYTHONSTARTUP": "/nowhere",
        }
        assert found(attach_in(lab, "--job", job, *QUICK, env=variables)[0]) == truth

    def test_py_spy_is_sent_to_nodes_without_it_and_leaves_no_trace(self, lab, full):
        job, truth = full
        size = f"{(BIN / 'py-spy').stat().st_size}c"
        listing = ["find", "/dev/shm", "/run", "/tmp", "/var/tmp", "-xdev", "-user", "alice", "-size", size]
        with hidden(lab, BIN / "py-spy", "node2"), hidden(lab, BIN / "py-spy", "node3"):
            snapshot, report = attach_in(lab, "--job", job, *QUICK, env={"PATH": "/usr/bin:/bin"})
        assert (found(snapshot), report["problems"]) == (truth, [])
        assert lab.run(*listing, host="node2").stdout == ""

    def test_a_cut_node_is_named_and_loses_no_other_stacks(self, lab, full):
        job, truth = full
        with lab.cut("node3"):
            snapshot, report = attach_in(lab, "--job", job, "--samples", 2, "--interval", 4, "--timeout", 8)
        assert found(snapshot) == {rank: place for rank, place in truth.items() if place[0] != "node3"}
        assert [node.reach for node in snapshot.nodes] == ["answered", "answered", "silent", "answered"]
        assert [(problem["ranks"], problem["hosts"]) for problem in report["problems"]] == [("4-5", "node3")]

    def test_check_access_passes(self, lab, full):
        result = lab.stacktree("check", "access", "--job", full[0])
        assert (result.returncode, result.stdout) == (0, f"PASSED  job {full[0]}, 8 ranks on 4 nodes\n")

    def test_a_foreign_job(self, lab, full):
        assert "belongs to alice" in error_of(lab, "--job", full[0], user="bob")
        assert "You have no running Slurm job" in error_of(lab, user="bob")
        assert "Add --via ssh" in error_of(lab, "--job", full[0], user="root")

    def test_root_reaches_a_foreign_job_without_srun(self, lab, full):
        job, truth = full
        as_alice = "setpriv --reuid=alice --regid=alice --clear-groups ssh {host}"  # the lab gives root no key
        result = lab.stacktree("check", "access", "--job", job, "--exec", as_alice, user="root")
        assert (result.returncode, result.stdout) == (0, f"PASSED  job {job}, {len(truth)} ranks on 4 nodes\n")

    def test_a_pending_job_and_a_finished_one(self, lab, full):
        job = lab.submit("true", "--array=1-3")
        assert "is pending" in error_of(lab, "--job", f"{job}_2")
        other = lab.submit("true")
        assert "is pending" in error_of(lab, "--job", other)
        lab.cancel(other)
        assert "has ended (CANCELLED)" in error_of(lab, "--job", other)

    def test_an_unknown_job_or_step(self, lab, full):
        assert "knows no job 99999" in error_of(lab, "--job", 99999)
        assert f"has no running step 77. Its steps: {full[0]}.0" in error_of(lab, "--job", f"{full[0]}.77")


def test_array_tasks(lab):
    job = lab.submit(
        f'srun sh -c "NUMBER=\\$SLURM_ARRAY_TASK_ID\\$SLURM_PROCID exec {RANK} NUMBER"', "--array=1-2", "-n2"
    )
    lab.wait_for_log(job, PARKED, 4)
    truth = announced(lab.log(job))
    snapshot, _ = attach_in(lab, "--job", f"{job}_1", *QUICK)
    assert found(snapshot) == {0: truth[10], 1: truth[11]}
    assert f"array with 2 running tasks. Choose one with --job: {job}_1" in error_of(lab, "--job", job)
    assert f"You have 2 running jobs. Choose one with --job: {job}_1" in error_of(lab)


def test_a_heterogeneous_job(lab):
    script = f"#!/bin/sh\n#SBATCH -N1 -n2\n#SBATCH hetjob\n#SBATCH -N2 -n2\nsrun --het-group=0,1 {TASK}\n"
    job = lab.submit(script)
    lab.wait_for_log(job, PARKED, 4)
    truth = announced(lab.log(job))
    whole, _ = attach_in(lab, "--job", job, *QUICK)
    assert (found(whole), whole.job.world_size) == (truth, 4)
    part, report = attach_in(lab, "--job", f"{job}+1", *QUICK)
    assert found(part) == {2: truth[2], 3: truth[3]}
    assert report["verdict"]["kind"] != "dead-rank"


def test_one_step_is_reported_and_the_other_named(lab):
    monitor = f'srun -N1 -n1 -w node2 --overlap sh -c "NUMBER=9 exec {RANK} NUMBER"'
    job, truth = start(lab, f"{monitor} & srun --overlap {TASK}", "-w", "node[1-2]", "-n4", ranks=5)
    lone = truth.pop(9)
    snapshot, _ = attach_in(lab, "--job", job, *QUICK)
    assert found(snapshot) == truth
    (note,) = snapshot.notes
    other, _ = attach_in(lab, *note.rpartition(" with ")[2].rstrip(".").split(), *QUICK)
    assert found(other) == {0: lone}
    assert [node.host for node in other.nodes] == ["node2"]


def test_a_call_from_inside_another_allocation(lab):
    job, truth = start(lab, f"srun {TASK}", "-w", "node[1-3]", "-n3", ranks=3)
    inside = ["srun", "-w", "node4", "-c2", "--mem=3000", "--gres=gpu:1"]
    assert found(attach_in(lab, "--job", job, *QUICK, through=inside)[0]) == truth
    assert "You have 2 running jobs" in lab.run(*inside, STACKTREE, "attach").stderr


@pytest.mark.parametrize(
    "launch",
    [
        f"mpiexec -n 4 -ppn 2 {RANK} PMI_RANK",
        f"mpiexec -launcher ssh -n 4 -ppn 2 {RANK} PMI_RANK",
        f"srun --mpi=pmi2 {RANK} PMI_RANK",
        f"mpirun.openmpi -n 4 {RANK} OMPI_COMM_WORLD_RANK",
    ],
    ids=["hydra", "hydra-ssh", "pmi2", "open-mpi"],
)
def test_mpi_launchers_in_a_batch_script(lab, launch):
    require(launch.split()[0])
    job, truth = start(lab, launch, "-N2", "--ntasks-per-node=2", ranks=4)
    snapshot, report = attach_in(lab, "--job", job, *QUICK)
    assert (found(snapshot), snapshot.job.world_size, report["problems"]) == (truth, 4, [])


def test_a_torchrun_that_waits_for_another_node_is_no_rank(lab):
    require("torch")
    torchrun = f"torchrun --nnodes=2 --nproc-per-node=4 --master-addr=node1 --no-python {RANK} RANK"
    job = lab.submit(f'srun sh -c "[ \\$SLURM_PROCID = 0 ] || sleep 3600; {torchrun}"', "-w", "node[1-2]")
    wait_for(lambda: lab.output("ss", "-Hltn", "sport = 29500", host="node1"), lambda: lab.log(job))
    snapshot, report = attach_in(lab, "--job", job, "--samples", 2, "--interval", 0.1)
    assert [(node.host, process.rank) for node, process in snapshot.processes()] == [("node1", None), ("node2", None)]
    assert (report["world_size"], report["verdict"]["hosts"]) == (None, "node2")


def test_a_job_without_python(lab):
    job = lab.submit("srun sh -c 'echo started; sleep 3600'")
    lab.wait_for_log(job, "started")
    assert f"Found no Python process in job {job}" in error_of(lab, "--job", job)


def test_a_refusal_names_the_other_user(lab, start_job):
    job = start_job(*lab.command(*shlex.split(RANK), "RANK", user="bob"), env={"RANK": 0})
    job.wait_for_output(PARKED)
    result = lab.stacktree("check", "access", "--pid", announced(job.output())[0][1], "--format", "json")
    assert result.returncode == 3
    (problem,) = result.json()["problems"]
    assert problem["kind"] == "ptrace"
    assert "belongs to another user (uid 61002); run stacktree as that user" in problem["message"]
