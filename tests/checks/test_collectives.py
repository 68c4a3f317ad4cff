"""`check collectives` on real gloo jobs."""

import json
import os
import signal
import sys

import pytest

from stacktree.checks.collectives.standalone import FEATURES_OFF
from tests.support import BIN, STACKTREE, run, wait_for

pytestmark = pytest.mark.live
CHECK = ("check", "collectives", "--max-size", "1K", "-o", "out")


def saved(tmp_path):
    return json.loads((tmp_path / "out" / "check.json").read_text())


def blamed(document):
    return [(problem["kind"], problem["ranks"]) for problem in document["problems"]]


def test_alone_it_starts_a_rank_for_each_gpu(stacktree, tmp_path, fault, nvidia_smi):
    """The second stand-in has no bfloat16, and 20 KB free."""
    env = fault("gpus ok old", NCCL_ALGO="Ring", PATH=nvidia_smi())
    result = stacktree("check", "collectives", "--format", "json", env=env)
    document = result.json()
    assert (result.returncode, result.stderr, document["problems"]) == (0, "", [])
    assert (document["world_size"], document["backend"], document["max_size"]) == (2, "nccl", 2048)
    assert {(case["operation"], case["dtype"], case["bytes"]) for case in document["cases"]} == {
        (operation, dtype, size)
        for operation in ("all_reduce", "all_gather", "reduce_scatter")
        for dtype in ("float32", "float16")
        for size in (1024, 2048)
    }
    assert all(0 < case["min_us"] <= case["p50_us"] <= case["p99_us"] for case in document["cases"])
    [machine] = document["machines"]
    assert (machine["settings"], machine["versions"]["NCCL"]) == ({"NCCL_ALGO": "Ring"}, "2.29.1")
    assert (machine["nvidia_smi"], machine["topology"]) == ("Driver 580", "GPU0 X NV18")
    kept = {path.name for path in (tmp_path / document["folder"]).iterdir()}
    assert kept >= {"check.txt", "check.json", "nccl-rank0.log", "nccl-rank1.log", f"nvidia-smi-{machine['host']}.txt"}


def test_retries_find_the_cure(stacktree, fault):
    env = fault("needs NCCL_IB_DISABLE", NCCL_P2P_DISABLE="1", NCCL_NET_PLUGIN="none")
    result = stacktree(*CHECK, "--nproc", "2", env=env)
    assert result.returncode == 3
    assert "Next: export NCCL_IB_DISABLE=1\n" in result.stdout


def test_a_rank_that_dies_is_named_at_once(stacktree, fault):
    result = stacktree(*CHECK, "--nproc", "2", "--timeout", "10m", env=fault("dies 1", **FEATURES_OFF))
    assert result.returncode == 3
    assert "Rank 1 was killed by SIGKILL during the all_gather of 1 KB in float32." in result.stdout


def test_corrupted_data_is_traced_to_its_sender(tmp_path, start_ranks, fault):
    jobs = start_ranks([STACKTREE, *CHECK], 2, env=fault("sends_garbage 1"))
    assert [job.wait() for job in jobs] == [3, 3]
    assert [job.output().count("FAILED") for job in jobs] == [1, 0]
    assert blamed(saved(tmp_path)) == [("wrong-result", "1")]
    assert "value 131 is nan" in saved(tmp_path)["problems"][0]["message"]


def test_ctrl_c_ends_a_rank_quietly(tmp_path, start_ranks, fault):
    jobs = start_ranks([STACKTREE, *CHECK], 2, env=fault("pauses 1"))
    wait_for((tmp_path / "paused").exists)
    for job in jobs:
        os.kill(job.pid, signal.SIGINT)
    assert [job.wait() for job in jobs] == [-signal.SIGINT] * 2
    assert not any("Traceback" in job.output() for job in jobs)


def test_under_torchrun_a_stuck_rank_is_found_by_its_stacks(tmp_path, fault):
    launcher = (BIN / "torchrun", "--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0")
    options = ("--timeout", "4", "--format", "json")
    document = run(
        *launcher, "-m", "stacktree", *CHECK, *options, env=fault("sticks 1", LINE_UP=2), cwd=tmp_path
    ).json()
    assert document["problems"][0]["kind"] == "timeout"
    assert (document["verdict"]["kind"], document["verdict"]["suspects"]) == ("straggler", "1")
    assert "stuck_in_driver" in (tmp_path / "out" / "report.txt").read_text()


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["--max-size", "12"], {}, "is not a size"),
        (["--nproc", "2"], {"RANK": 0, "WORLD_SIZE": 4}, "Leave out --nproc"),
        ([], {"RANK": "x", "WORLD_SIZE": 4}, "not a number"),
    ],
)
def test_misuse_is_explained(stacktree, arguments, env, words):
    result = stacktree("check", "collectives", *arguments, env=env)
    assert (result.returncode, words in result.stderr) == (2, True)


@pytest.mark.parametrize("name", ["collectives", "gpu"])
def test_without_torch_it_names_the_extra(name):
    program = "import sys; sys.modules['torch'] = None; from stacktree.cli import main; main()"
    result = run(sys.executable, "-c", program, "check", name)
    assert (result.returncode, "[torch]" in result.stderr) == (1, True)
