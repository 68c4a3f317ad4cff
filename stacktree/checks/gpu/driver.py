"""The GPUs and their users as nvidia-smi sees them, which costs no memory on the device."""

from __future__ import annotations

import shutil
from typing import NamedTuple

import msgspec

from stacktree.agent import proc, subprocesses
from stacktree.agent.sample.gpus import GPUS_QUERY, USERS_QUERY, Row, parse
from stacktree.checks.units import MB


class User(msgspec.Struct, frozen=True):
    pid: int
    name: str  # empty if it runs outside our container
    bytes: int | None


class Listing(NamedTuple):
    gpus: list[Row]
    users: dict[str, list[User]]  # by the GPU's UUID, the largest first
    hung: bool = False
    complaint: str = ""


def ask(seconds: float) -> Listing | None:
    """None without nvidia-smi."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return None

    def query(what: str) -> subprocesses.Ending:
        return subprocesses.execute([program, what, "--format=csv,noheader,nounits"], seconds)

    answer = query(GPUS_QUERY)
    if gpus := parse(answer.text, answer.code):
        return Listing(gpus, _users(query(USERS_QUERY).text))
    return Listing([], {}, answer.code is None, answer.text.strip().partition("\n")[0][:200])


def _users(table: str) -> dict[str, list[User]]:
    users: dict[str, list[User]] = {}
    for fields in ([field.strip() for field in line.split(",")] for line in table.splitlines()):
        if len(fields) == 3 and fields[1].isdecimal():
            uuid, pid, used = fields
            name = proc.read(f"/proc/{pid}/comm").strip()
            users.setdefault(uuid, []).append(User(int(pid), name, int(used) * MB if used.isdecimal() else None))
    return {uuid: sorted(found, key=lambda user: -(user.bytes or 0)) for uuid, found in users.items()}
