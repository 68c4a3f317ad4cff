"""What a rank can tell of its device and its host."""

from __future__ import annotations

import os
import platform
import re
import shutil
from contextlib import suppress
from pathlib import Path

import torch

from stacktree.agent import subprocesses
from stacktree.checks import process_group
from stacktree.checks.collectives import launcher_env
from stacktree.checks.collectives.plan import DTYPES, Machine, RankInfo

_SETTING = re.compile(r"(TORCH_)?NCCL_|GLOO_|CUDA_VISIBLE_DEVICES$")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_CGROUP_FILES = {  # by controller: the mount, the limit, the use, and the part of that which the kernel would give up
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def choose_device(local_rank: int) -> torch.device:
    """Return the device of a local rank. With `srun --gpus-per-task` each rank sees only its own GPU, as 0."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", local_rank % torch.cuda.device_count())


def describe_rank(device: torch.device, max_size: int) -> RankInfo:
    process_group.select(device)
    if device.type != "cuda":
        return RankInfo(launcher_env.this_host(), os.getpid(), "", _free_host_memory(), DTYPES, max_size)
    dtypes: tuple[str, ...] = DTYPES
    if not torch.cuda.is_bf16_supported():
        dtypes = tuple(name for name in DTYPES if name != "bfloat16")
    uuid = str(torch.cuda.get_device_properties(device).uuid)
    free, _ = torch.cuda.mem_get_info(device)
    return RankInfo(launcher_env.this_host(), os.getpid(), uuid, free, dtypes, max_size)


def _free_host_memory() -> int:
    """Return the bytes that are free on this host. Slurm and containers limit them with a cgroup."""
    free = [1 << 40]
    with suppress(OSError, IndexError):
        free.append(_field(Path("/proc/meminfo"), "MemAvailable:") * 1024)
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _CGROUP_FILES:
                free += _room_in_cgroups(Path(group.lstrip("/")), *_CGROUP_FILES[controller])
    return max(min(free), 0)


def _room_in_cgroups(group: Path, mount: str, limit: str, use: str, cache: str) -> list[int]:
    room = []
    for level in (group, *group.parents):
        folder = mount / level
        with suppress(OSError, ValueError, IndexError):
            spare = int((folder / limit).read_text()) - int((folder / use).read_text())
            room.append(spare + _field(folder / "memory.stat", cache))
    return room


def _field(path: Path, name: str) -> int:
    return int(re.findall(rf"^{name} +([0-9]+)", path.read_text(), re.MULTILINE)[0])


def settings() -> dict[str, str]:
    return {name: os.environ[name] for name in sorted(os.environ) if _SETTING.match(name)}


def describe_host(device: torch.device, settings: dict[str, str], seconds: float) -> Machine:
    versions = {"Python": platform.python_version(), "torch": str(torch.__version__)}
    if device.type == "cuda":
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
        versions |= {"CUDA": str(torch.version.cuda), "NCCL": nccl}
    return Machine(launcher_env.this_host(), versions, settings, _smi(seconds / 2), _smi(seconds / 2, "topo", "-m"))


def _smi(seconds: float, *arguments: str) -> str | None:
    program = shutil.which("nvidia-smi")
    if program is None:
        return None
    text = subprocesses.execute([program, *arguments], seconds).text
    return _COLOUR_CODE.sub("", text).strip("\n")


def keep_nccl_log(folder: Path, rank: int) -> None:
    """Make NCCL log into the folder. It reads these variables only when it first starts in a process."""
    os.environ.setdefault("NCCL_DEBUG", "INFO")
    os.environ.setdefault("NCCL_DEBUG_FILE", str(folder.absolute() / f"nccl-rank{rank}.log"))
