"""ssh and MPI across the lab's nodes, where they fail."""

import pytest

import stacktree
from tests.agent.ranks import MPIEXEC, PARKED, QUICK, RANK, announced, attach_in, found, has_agent
from tests.support import STACKTREE, require, wait_for

pytestmark = [pytest.mark.live, pytest.mark.lab, pytest.mark.xdist_group("remote")]


@pytest.fixture(scope="module")
def truth(cluster):
    """Each rank is in a container of its own."""
    require("bwrap")
    with cluster.scope():
        job = cluster.submit(f"srun bwrap --dev-bind / / --unshare-user --unshare-ipc {RANK} SLURM_PROCID", "-N4")
        cluster.wait_for_log(job, PARKED, 4)
        yield announced(cluster.log(job))


def test_a_host_that_would_ask_a_question_fails_at_once(lab, truth):
    """The lab's users know node3's key by its name, not by its address."""
    (lab.home / "hosts").write_text("node1 slots=8\nnode2 slots=8\n10.77.0.3 slots=8\nbob@node4 slots=8\n")
    snapshot, report = attach_in(lab, "--hostfile", "hosts", *QUICK, "--timeout", "10m")
    assert found(snapshot) == {0: truth[0], 1: truth[1]}
    assert [node.reach for node in snapshot.nodes] == ["answered", "answered", "failed", "failed"]
    reasons = {problem["hosts"]: problem["reason"] for problem in report["problems"]}
    assert reasons["10.77.0.3"] == "Host key verification failed; make `ssh HOST true` work without a prompt"
    assert "Permission denied" in reasons["bob@node4"]


def test_some_hosts_of_a_job_blame_nobody_for_being_elsewhere(lab, truth):
    snapshot, report = attach_in(lab, "--hosts", "node2", "--hosts", "node3", *QUICK)
    assert (found(snapshot), snapshot.job.whole) == ({1: truth[1], 2: truth[2]}, False)
    assert report["verdict"]["kind"] != "dead-rank"


def test_mpi_gives_up_on_a_node_that_is_already_frozen(lab, truth, start_job):
    require("mpi4py")
    with lab.frozen("node4"):
        command = start_job(*lab.command(*MPIEXEC, STACKTREE, "attach", "--mpi", "--timeout", 1))
        command.wait_for_output("--hosts")
        wait_for(lambda: lab.run("pgrep", "-x", "stacktree", host="node1").returncode)
        assert command.output().count("MPI did not start within 1 s") == 1
        command.end()


def test_mpi_gets_past_a_relay_that_goes_silent(lab, truth, start_job):
    """node3 passes on node4's answers."""
    require("mpi4py")
    window = ("--samples", 3, "--interval", 1, "--timeout", 12)
    command = start_job(*lab.command(*MPIEXEC, STACKTREE, "attach", "--mpi", *window, "-o", "relay"))
    wait_for(lambda: has_agent(lab, "node4"), command.output)
    with lab.frozen("node3"):
        command.wait_for_output("Done.")
        wait_for(lambda: lab.run("pgrep", "-x", "stacktree", host="node1").returncode)
        command.end()
    snapshot = stacktree.load(lab.home / "relay" / "snapshot.json.gz")
    assert [node.host for node in snapshot.nodes if node.reach == "answered"] == ["node1", "node2", "node4"]
    assert found(snapshot)[3] == truth[3]


def test_mpi_with_two_processes_a_node_prints_one_error(lab, truth):
    require("mpi4py")
    result = lab.run(*MPIEXEC[:3], "-hosts", "node1:2", STACKTREE, "attach", "--mpi", "--match", "no-such-job")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result
    assert "no Python process that matches 'no-such-job' on node1" in result.stderr


def test_mpi_under_a_launcher_of_another_library_is_an_error(lab, truth):
    require("mpi4py")
    result = lab.run("srun", "--mpi=none", "-n2", STACKTREE, "attach", "--mpi")
    assert (result.returncode, result.stderr.count("MPI reports a world size of 1")) == (1, 1), result
