"""Asking nvidia-smi: a stand-in that prints the documented layouts, beside real processes."""

import os
import shutil
import uuid

import pytest

from stacktree.agent import wire
from stacktree.agent.sample import gpus
from stacktree.model import snapshot_file
from tests.agent.deep.jobs import STAND_INS

LOST = "Unable to determine the device handle for GPU2: 0000:3B:00.0: Unknown Error\n"


def table(*loads):
    rows = (
        f"{index}, GPU-{index}, 00000000:{index}B:00.0, {load}, 70000, 81559, NVIDIA H100 80GB HBM3\n"
        for index, load in enumerate(loads)
    )
    return "".join(rows)


def users(pids):
    return "".join(f"GPU-{index}, {pid}, 69000\nGPU-0, {pid}, 520\n" for index, pid in enumerate(pids))


@pytest.fixture
def nvidia_smi(tmp_path):
    """Installs the stand-in with these answers, and returns the environment that finds it."""

    def install(**files):
        folder = tmp_path / "bin"
        folder.mkdir()
        shutil.copy(STAND_INS / "nvidia-smi", folder)
        for name, text in ({"gpus": "", "apps": "", "code": 0} | files).items():
            (folder / name).write_text(str(text))
        return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}

    return install


@pytest.mark.parametrize(
    ("text", "code", "expected"),
    [
        (table(7), 0, [(0, 7, "")]),
        (table("[N/A]", "[Unknown Error]"), 0, [(0, None, ""), (1, None, "")]),
        (table("[GPU requires reset]"), 0, [(0, None, "GPU requires reset")]),
        (LOST + table(100) + LOST, 0, [(0, 100, ""), (2, None, "Unknown Error")]),
        (
            "Unable to determine the device handle for GPU 0000:02:00.0: GPU is lost.  Reboot the system",
            15,
            [(None, None, "GPU is lost")],
        ),
        (
            "Unable to determine the device handle for GPU0000:07:00.0: Unknown Error",
            255,
            [(None, None, "Unknown Error")],
        ),
        ("Unable to determine the device handle for GPU 0000:02:00.0: Insufficient Permissions", 4, []),
        ("", 15, [(None, None, "GPU is lost")]),
        ("No devices were found", 6, []),
        ("Failed to initialize NVML: Unknown Error", 255, []),
        ("0, 1\n\0\n,,,,,,,", 0, []),
    ],
)
def test_answers(text, code, expected):
    assert [(row.number, row.utilization, row.fault) for row in gpus.parse(text, code)] == expected


def test_a_rank_lives_where_most_of_its_memory_is():
    assert gpus.homes(users([10, 11, 99]) + "No running processes found\n", {10, 11}) == {10: "GPU-0", 11: "GPU-1"}


@pytest.mark.live
def test_a_full_node_costs_little_on_the_wire(nvidia_smi, monkeypatch):
    pids = range(4_000_000, 4_000_016)
    ids = [f"GPU-{uuid.uuid4()}" for _ in pids]
    rows = "".join(
        f"{n}, {ids[n]}, 00000000:{n:02X}:00.0, {80 + n}, {70000 + 37 * n}, 81559, H100\n" for n in range(16)
    )
    apps = "".join(f"{gpu}, {pid}, 100\n" for gpu, pid in zip(ids, pids, strict=True))
    monkeypatch.setenv("PATH", nvidia_smi(gpus=rows, apps=apps)["PATH"])
    state = gpus.GpuWatch(2, 60).finish(pids)
    assert [gpu[6] for gpu in state["gpus"]] == [[pid] for pid in pids]
    assert len(wire.frame(state)) < 800


@pytest.mark.live
def test_the_idle_gpu_is_found_in_a_live_job(start_ranks, nvidia_smi, attach):
    pids = start_ranks("item", "item", "item")
    report = attach(pids, env=nvidia_smi(gpus=table(100, 0, 100, 0), apps=users(pids))).json()
    assert (report["verdict"]["kind"], report["verdict"]["suspects"]) == ("straggler", "1")
    rows = [(gpu["ranks"], gpu["index"], gpu["utilization"][0], gpu["memory_used_mib"]) for gpu in report["gpus"]]
    assert rows == [("0", 0, 100, 70000), ("1", 1, 0, 70000), ("2", 2, 100, 70000)]


@pytest.mark.live
def test_a_gpu_off_the_bus_is_found_in_a_live_job(start_ranks, nvidia_smi, attach):
    pids = start_ranks("item", "item", "item")
    verdict = attach(pids, env=nvidia_smi(gpus=LOST + table(100, 100), apps=users(pids[:2]), code=255)).json()[
        "verdict"
    ]
    assert (verdict["status"], verdict["kind"], verdict["suspects"]) == ("hung", "gpu-fault", "2")


@pytest.mark.live
def test_a_hanging_nvidia_smi_costs_a_deadline_and_no_stacks(start_ranks, nvidia_smi, attach):
    report = attach(start_ranks("item", "read"), "--timeout", 9, env=nvidia_smi(hang="")).json()
    assert report["verdict"]["suspects"] == "1"
    assert [problem["reason"] for problem in report["problems"]] == ["nvidia-smi gave no answer in time."]


@pytest.mark.live
def test_no_gpu_leaves_nvidia_smi_alone(start_ranks, nvidia_smi, attach, tmp_path):
    assert "gpus" not in attach(start_ranks("item"), "--no-gpu", env=nvidia_smi(gpus=table(0))).json()
    assert not (tmp_path / "bin" / "calls").exists()
    assert snapshot_file.load(tmp_path / "out" / "snapshot.json.gz").nodes[0].gpu_state is None


def test_a_node_without_nvidia_smi_sends_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus.GpuWatch(2, 60).finish({1}) is None
