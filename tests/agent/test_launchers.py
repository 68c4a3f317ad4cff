"""True global ranks under each launcher, on one host."""

import os
import signal
import sys

import pytest

import stacktree
from tests.agent.ranks import JOBS, found, functions, look, parked, python, view_of
from tests.support import BIN, free_port, require, running, state_of, wait_for

pytestmark = pytest.mark.live

OPEN_MPI = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]


def assert_true_ranks(job, count, world):
    truth = parked(job, count)
    snapshot = look(job.pid)
    assert found(snapshot) == truth
    assert snapshot.job.world_size == world
    assert all("park" in functions(view_of(snapshot, rank)) for rank in truth)
    return snapshot


def test_mpich(start_job):
    require("mpiexec")
    assert_true_ranks(start_job(BIN / "mpiexec", "-n", 3, *python("rank.py", "PMI_RANK")), 3, 3)


def test_open_mpi(start_job):
    require("mpirun.openmpi")
    assert_true_ranks(start_job(*OPEN_MPI, "-n", 3, *python("rank.py", "OMPI_COMM_WORLD_RANK")), 3, 3)


def test_pmix_variables_alone(start_job):
    script = 'for rank in 4 5; do PMIX_RANK=$rank "$@" & done; wait'
    assert_true_ranks(start_job("sh", "-c", script, "sh", *python("rank.py", "PMIX_RANK")), 2, None)


def test_a_rank_variable_that_all_inherit_does_not_hide_mpi_ranks(start_job):
    job = start_job(BIN / "mpiexec", "-n", 2, *python("rank.py", "PMI_RANK"), env={"RANK": 0, "WORLD_SIZE": 1})
    assert_true_ranks(job, 2, 2)


def test_shell_wrappers_are_not_ranks(start_job):
    job = start_job(BIN / "mpiexec", "-n", 2, "sh", "-c", '"$@" | cat', "sh", *python("rank.py", "PMI_RANK"))
    assert_true_ranks(job, 2, 2)


def test_a_rewritten_title_wipes_the_environment_but_not_the_rank(start_job):
    require("setproctitle")
    job = start_job(*python("launcher.py", "title", "title"))
    snapshot = assert_true_ranks(job, 2, 2)
    for _, process in snapshot.processes():
        with open(f"/proc/{process.pid}/environ", "rb") as environ:
            assert b"RANK=" not in environ.read()
        assert process.label == "trainer"


def test_workers_named_only_by_their_titles(start_job):
    require("setproctitle")
    worker = f"""
import sys, setproctitle; sys.path.insert(0, {str(JOBS)!r}); from rank import park
stage, shard = divmod(int(sys.argv[1]), 2)
setproctitle.setproctitle(f"VLLM::Worker_PP{{stage}}_TP{{shard}}")
park(sys.argv[1])"""
    job = start_job("sh", "-c", 'for rank in 3 1 2 0; do "$@" $rank & done; wait', "sh", sys.executable, "-c", worker)
    assert_true_ranks(job, 4, None)


@pytest.mark.parametrize(("method", "node"), [("spawn", 0), ("fork", 1)])
def test_torch_multiprocessing(start_job, method, node):
    require("torch")
    assert_true_ranks(start_job(*python("spawn.py", node, 2, method)), 2, 4)


def test_lightning(start_job):
    require("lightning")
    job = start_job(*python("lightning_fit.py"))
    snapshot = assert_true_ranks(job, 2, 2)
    assert found(snapshot)[0][1] == job.pid


@pytest.mark.xdist_group("torchrun")
class TestTorchrun:
    """One job, which the last test damages."""

    @pytest.fixture(scope="class")
    @classmethod
    def job(cls):
        require("torch")
        flags = ["--nproc-per-node=3", f"--master-port={free_port()}", "--monitor-interval=3600"]
        with running(BIN / "torchrun", *flags, JOBS / "rank.py", "RANK", "family") as job:
            yield job

    def test_launcher_and_workers_are_not_ranks(self, job):
        snapshot = assert_true_ranks(job, 3, 3)
        assert all(len(process.children) >= 3 for _, process in snapshot.processes())
        assert snapshot.job.whole

    def test_naming_one_rank_blames_nobody_for_being_elsewhere(self, job):
        truth = parked(job, 3)
        snapshot = look(truth[1][1], samples=2, interval=0.05)
        assert found(snapshot) == {1: truth[1]}
        report = stacktree.analyze(snapshot)
        assert report.verdict.kind != "dead-rank"
        assert not {0, 2} & set(report.verdict.suspects)

    def test_the_orphans_of_a_dead_rank_do_not_pass_for_it(self, job):
        truth = parked(job, 3)
        os.kill(truth[1][1], signal.SIGKILL)
        wait_for(lambda: state_of(truth[1][1]) == "Z")
        snapshot = look(*job.pids())
        assert found(snapshot) == truth
        assert (view_of(snapshot, 1).condition, view_of(snapshot, 1).problem) == ("zombie", "killed by SIGKILL")


def test_two_jobs_under_one_shell_are_not_merged(start_job):
    script = 'MASTER_PORT=1 "$@" "" "" "" & MASTER_PORT=2 "$@" "" "" & wait'
    job = start_job("sh", "-c", script, "sh", *python("launcher.py"))
    parked(job, 5)
    snapshot = look(job.pid)
    assert sorted(found(snapshot)) == [0, 1, 2]
    assert any("another job, with ranks 0-1" in note for note in snapshot.notes)


def test_a_process_without_a_rank_is_given_none(start_job):
    job = start_job(*python("rank.py", "NUMBER"), env={"NUMBER": 7})
    truth = parked(job, 1)
    assert found(look(job.pid)) == {None: truth[7]}
