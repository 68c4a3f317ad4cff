"""Reading the node's GPUs with `nvidia-smi`, beside the sampling. It asks the driver, and touches no rank."""

from __future__ import annotations

import re
import shutil
import threading
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from stacktree.agent import subprocesses

MAX_READINGS = 16
GPUS_QUERY = "--query-gpu=index,uuid,pci.bus_id,utilization.gpu,memory.used,memory.total,name"
USERS_QUERY = "--query-compute-apps=gpu_uuid,pid,used_memory"
_LOST = re.compile(
    r"Unable to de\w+ the device handle for gpu ?(?:(\d+): )?([0-9a-f]+:[0-9a-f]+:[0-9a-f]+\.\d)?:? *([^.\n]*)",
    re.IGNORECASE,
)
_BROKEN_FIELD = re.compile(r"\[(GPU is lost|GPU requires reset)]")
_EXIT_GPU_LOST = 15


class GpuRow(NamedTuple):
    number: int | None
    uuid: str = ""
    bus: str = ""
    utilization: int | None = None
    used: int | None = None
    total: int | None = None
    name: str = ""
    fault: str = ""


class GpuWatch:
    """Takes readings on a thread of its own, since nvidia-smi is slow on a healthy node and hangs on a sick one."""

    def __init__(self, window: float, patience: float) -> None:
        self._spacing = max(window / MAX_READINGS, 0.5)
        self._patience = patience
        self._began = time.monotonic()
        self._path: str | None = None
        self._readings: list[list[GpuRow]] = []
        self._users = ""
        self._problem = ""
        self._seconds = 0.0
        self._hung = False
        self._answered = threading.Event()
        self._finished = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def finish(self, pids: Collection[int]) -> dict[str, object] | None:
        """Return the fields of `model/gpus.py`, or None on a node without nvidia-smi."""
        self._finished.set()
        in_time = self._answered.wait(max(self._began + self._patience - time.monotonic(), 0))
        if self._path is None:
            return None
        if not in_time and not self._readings:
            self._seconds = self._patience
            self._hung = True
        gpus = list(_summary(self._readings[:], homes(self._users, pids)))
        return {"gpus": gpus, "seconds": round(self._seconds, 2), "hung": self._hung, "problem": self._problem}

    def _watch(self) -> None:
        self._path = shutil.which("nvidia-smi")
        found = self._path is not None and self._read()
        if found:
            self._users = self._ask(USERS_QUERY).text
        self._answered.set()
        while found and not self._finished.wait(self._spacing):
            found = self._read()

    def _read(self) -> bool:
        """Take one reading, and return whether it lists any GPU."""
        answer = self._ask(GPUS_QUERY)
        rows = parse(answer.text, answer.code)
        if rows:
            self._readings.append(rows)
        elif answer.code is None:
            self._hung = True
        else:
            self._problem = answer.text.strip().partition("\n")[0][:200] or "it lists no GPU"
        return bool(rows)

    def _ask(self, query: str) -> subprocesses.ToolResult:
        began = time.monotonic()
        ending = subprocesses.execute([str(self._path), query, "--format=csv,noheader,nounits"], self._patience)
        self._seconds = max(self._seconds, time.monotonic() - began)
        return ending


def parse(text: str, code: int | None) -> list[GpuRow]:
    """Return a row for each GPU in nvidia-smi's answer.

    Newer drivers list the healthy GPUs beside a lost one; older ones give only the complaint.
    """
    rows = [row for row in map(_row, text.splitlines()) if row]
    for number, bus, reason in dict.fromkeys(_LOST.findall(text)):
        if "permission" not in reason.lower():
            rows.append(GpuRow(_number(number), bus=bus, fault=reason.strip()[:100] or "no device handle"))
    fault_is_named = any(row.fault for row in rows)
    if code == _EXIT_GPU_LOST and not fault_is_named:
        rows.append(GpuRow(None, fault="GPU is lost"))
    return rows


def _row(line: str) -> GpuRow | None:
    fields = [field.strip() for field in line.split(",", 6)]
    if len(fields) < 7 or not fields[0].isdecimal():
        return None
    number, uuid, bus, utilization, used, total, name = fields
    fault = "".join(_BROKEN_FIELD.findall(line)[:1])
    return GpuRow(int(number), uuid, bus[:20], _number(utilization), _number(used), _number(total), name[:60], fault)


def _number(text: str) -> int | None:
    """Return None for `[N/A]`, `[Not Supported]` and the like."""
    return int(text) if text.isdecimal() else None


def homes(users: str, pids: Collection[int]) -> dict[int, str]:
    """Return the GPU of each pid. Many ranks also keep a small context on GPU 0, so the most memory decides."""
    held = []
    for line in users.splitlines():
        fields = [field.strip() for field in line.split(",")]
        if len(fields) == 3:
            uuid, pid, memory = fields
            held.append((_number(memory) or 0, _number(pid) or 0, uuid))
    return {pid: uuid for _, pid, uuid in sorted(held) if pid in pids}


def _summary(readings: list[list[GpuRow]], home: dict[int, str]) -> Iterator[tuple[object, ...]]:
    """Yield the fields of each GPU in the last reading."""
    if not readings:
        return
    rows = [row for reading in readings for row in reading]
    for last in readings[-1]:
        loads = _loads(rows, last.uuid)
        pids = sorted(pid for pid, uuid in home.items() if uuid == last.uuid)
        yield last.number, last.bus, last.name, loads, last.used, last.total, pids, last.fault


def _loads(rows: list[GpuRow], uuid: str) -> list[int]:
    """Return the GPU's latest known utilizations."""
    loads = [row.utilization for row in rows if row.uuid == uuid]
    return [load for load in loads if load is not None][-MAX_READINGS:]
