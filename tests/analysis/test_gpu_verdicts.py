"""What GPU readings add to a verdict, on snapshots of several hosts."""

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.model import snapshot_file
from stacktree.model.gpus import Gpu, GpuState
from stacktree.model.snapshot import merge
from tests.agent.deep.jobs import at_line, gpu_job, with_nodes
from tests.analysis.build import stuck, waiting

LOST = Gpu(None, "0000:0B:00.0", fault="Unknown Error")
HUNG = GpuState(seconds=5, hung=True)


def readings(views=None, loads=None, states=None, seconds=0.2, **settings):
    """Every GPU is at 100% but those of the ranks in `loads`. `states` replaces or changes whole hosts."""

    def state(node):
        gpus = tuple(
            Gpu(
                process.local_rank,
                "",
                "H100",
                (loads or {}).get(process.rank, (100, 100)),
                70000,
                81559,
                (process.pid,),
            )
            for process in node.processes
        )
        found = (states or {}).get(node.host, GpuState(gpus, seconds))
        return found(gpus) if callable(found) else found

    return with_nodes(gpu_job(views or [at_line(30)] * 16, **settings), gpu_state=state)


def outcome(snapshot):
    verdict = stacktree.analyze(snapshot).verdict
    return verdict.kind, str(verdict.suspects), verdict.confidence


NOTHING = ("all-waiting", "", "low")


def test_one_idle_gpu_decides_between_equal_stacks():
    report = stacktree.analyze(readings(loads={6: (0, 1)}))
    verdict = report.verdict
    assert (verdict.kind, str(verdict.suspects), verdict.confidence) == ("straggler", "6", "medium")
    assert verdict.status == "unknown"  # a long healthy kernel looks the same for two seconds
    assert [rank_class.details[-1].text for rank_class in report.classes] == [
        "GPU 2: 0-1% busy, 68.4 of 79.6 GiB in use",
        "GPUs: 100% busy, 68.4 of 79.6 GiB in use",
    ]
    assert stacktree.analyze(readings(loads={6: (0, 0)}, interval=70)).verdict.status == "hung"


@pytest.mark.parametrize(
    "loads",
    [
        {},
        {6: (0, 80)},
        {6: ()},
        {6: (0, 0), 7: (20, 30)},
        dict.fromkeys(range(16), (0, 0)),
        dict.fromkeys(range(9), (0, 0)),
    ],
    ids=["all busy", "idle once", "no reading", "others in between", "all idle", "most idle"],
)
def test_other_loads_accuse_nobody(loads):
    assert outcome(readings(loads=loads)) == NOTHING


def test_an_idle_gpu_outweighs_a_differing_line():
    views = [at_line(31 if rank == 2 else 30) for rank in range(16)]
    assert outcome(readings(views))[1:] == ("2", "low")
    assert outcome(readings(views, {9: (0, 0)})) == ("straggler", "9", "medium")


def test_a_rank_that_finished_early_is_only_a_hint():
    views = [waiting() if rank == 2 else at_line(30) for rank in range(16)]
    assert outcome(readings(views, {2: (0, 0)}))[2] == "low"


def test_direct_evidence_stays_the_verdict_and_gains_a_remark():
    views = [stuck() if rank == 2 else at_line(30) for rank in range(16)]
    verdict = stacktree.analyze(readings(views, {2: (0, 0)})).verdict
    assert (str(verdict.suspects), verdict.confidence) == ("2", "high")
    assert any("GPU of rank 2 is idle" in line for line in verdict.evidence)


def test_a_lost_gpu_names_the_rank_that_has_none_left():
    verdict = stacktree.analyze(readings(states={"gpu02": lambda gpus: GpuState((*gpus[:3], LOST))})).verdict
    assert (verdict.status, verdict.kind, verdict.confidence) == ("hung", "gpu-fault", "high")
    assert (str(verdict.suspects), verdict.hosts) == ("7", "gpu02")
    assert any("--exclude=gpu02" in step for step in verdict.next_steps)


def test_a_driver_that_only_complains_names_the_host():
    assert outcome(readings(states={"gpu02": GpuState((LOST,))})) == ("gpu-fault", "4-7", "medium")


def test_a_lost_gpu_that_may_be_another_jobs_gives_way_to_the_stacks():
    views = [stuck() if rank == 2 else waiting() for rank in range(16)]
    assert outcome(readings(views, states={"gpu02": GpuState((LOST,))})) == ("straggler", "2", "high")


def test_another_jobs_lost_gpu_is_only_mentioned():
    snapshot = readings(states={"gpu02": lambda gpus: GpuState((*gpus, LOST))})
    assert outcome(snapshot) == NOTHING
    assert any("0000:0B:00.0 on gpu02" in line for line in stacktree.analyze(snapshot).verdict.evidence)


@pytest.mark.parametrize("state", [GpuState((LOST,)), HUNG])
def test_a_job_without_gpus_is_not_blamed_on_one(state):
    healthy = GpuState((Gpu(0, utilization=(0,)),), 0.1)
    snapshot = gpu_job([waiting()] * 16, gpu=False)
    assert outcome(with_nodes(snapshot, gpu_state=lambda node: state if node.host == "gpu02" else healthy)) == NOTHING


def test_nvidia_smi_hanging_on_one_host_is_a_finding():
    assert outcome(readings(states={"gpu03": HUNG})) == ("gpu-fault", "8-11", "medium")


def test_nvidia_smi_that_is_slow_everywhere_is_a_problem():
    everywhere = readings(states={f"gpu0{number}": HUNG for number in range(1, 5)})
    assert outcome(everywhere) == outcome(readings(states={"gpu03": HUNG}, seconds=4.5)) == NOTHING
    assert [problem.hosts for problem in stacktree.analyze(everywhere).problems] == ["gpu[01-04]"]


def test_no_visible_device_is_a_problem_and_never_a_verdict():
    snapshot = readings(states={"gpu02": GpuState(problem="No devices were found")})
    assert outcome(snapshot) == NOTHING
    (problem,) = stacktree.analyze(snapshot).problems
    assert (problem.hosts, problem.reason) == ("gpu02", "nvidia-smi says: No devices were found")


def test_readings_survive_saving_and_merging():
    snapshot = readings(loads={6: (0, 0)})
    bare = with_nodes(replace(snapshot), gpu_state=lambda node: None)
    assert snapshot_file.decode(snapshot_file.encode(snapshot), "") == snapshot
    assert merge([bare, snapshot]) == merge([snapshot, bare]) == snapshot
    assert b"gpu_state" not in snapshot_file.encode(bare)
