"""`check gpu`. There is no GPU here, so CUDA and nvidia-smi are stand-ins."""

import os

import pytest
import torch

from stacktree.agent.sample.gpus import GpuRow
from stacktree.checks.gpu.answers import Device, Inventory
from stacktree.checks.gpu.driver import SmiListing
from stacktree.checks.gpu.summary import summarise


@pytest.mark.live
def test_without_a_gpu_it_does_not_pass(stacktree):
    result = stacktree("check", "gpu", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, result.stdout[:14]) == (3, "FAILED  no GPU")
    assert torch.version.cuda or "built without CUDA" in result.stdout


@pytest.mark.live
def test_each_device_gets_its_own_answer(stacktree, tmp_path, fault, nvidia_smi):
    """nvidia-smi numbers them the other way round."""
    gpus = "\n".join(f"{2 - n}, GPU-{n}a, 00:0{n}.0, 0, {used}, 1000, Stand-in" for n, used in enumerate((950, 1, 2)))
    path = nvidia_smi(gpus, f"GPU-0a, 7000000, 50\nGPU-0a, {os.getpid()}, 900")
    result = stacktree("check", "gpu", "--timeout", "4", "-f", "json", env=fault("gpus ok wrong hung", PATH=path))
    document = result.json()
    assert result.returncode == 3
    assert [device["problem"] for device in document["devices"]] == [None, "wrong-result", "timeout"]
    first = document["devices"][0]
    assert (first["used_bytes"], [each["bytes"] for each in first["processes"]]) == (950 << 20, [900 << 20, 50 << 20])
    assert document["notes"][0].startswith(f"GPU 0 is 95% full; pid {os.getpid()} ")
    assert "smaller batch" in document["next_steps"][-1]
    assert "_try_memory" in (tmp_path / document["folder"] / "report.txt").read_text()


HEALTHY = [GpuRow(n, f"GPU-{n}", utilization=0, used=0, total=1000) for n in range(2)]


@pytest.mark.parametrize(
    ("visible", "listing", "kinds"),
    [
        (2, SmiListing(HEALTHY, {}), []),
        (2, None, []),
        (1, SmiListing(HEALTHY, {}), ["lost-gpu"]),
        (1, SmiListing([HEALTHY[0], GpuRow(1, bus="0:3b:0.0", fault="GPU is lost")], {}), ["lost-gpu"]),
        (0, SmiListing(HEALTHY, {}), ["no-gpu"]),
        (0, SmiListing([], {}, hung=True), ["timeout", "no-gpu"]),
    ],
)
def test_torch_and_the_driver_must_agree(monkeypatch, visible, listing, kinds):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    result = summarise(Inventory("2.13", "13.0", visible), [Device(n) for n in range(visible)], listing)
    assert [problem.kind for problem in result.problems] == kinds
