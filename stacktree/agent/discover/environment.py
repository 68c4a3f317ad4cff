"""The few environment variables that tell a rank, or how to reach it. No other leaves this module.

/proc/PID/environ holds only what a process began with, and a rewritten title wipes it. So we follow the C library's
`environ` through the process's memory, which also shows what the program has set since.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stacktree.agent import proc
from stacktree.agent.discover import announcement, launchers
from stacktree.agent.memory import elf
from stacktree.agent.memory.raw import FAILURES, Memory

_NAMES = (
    *(name for launcher in launchers.ALL for name in launcher if name),
    *("GROUP_RANK", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "PALS_APID"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NTASKS", "SLURM_GTIDS", "TMPDIR"),
    *("NCCL_RAS_ADDR", "NCCL_RAS_TIMEOUT_FACTOR"),
)
_WANTED = re.compile(f"({'|'.join(_NAMES)})=(.*)".encode(), re.DOTALL)
_LIBC = r"/(?:libc[.-]|ld-musl)[^/\n]*"
_SYMBOL = b"__environ"
_MAX_VARIABLES = 8192


def initial(pid: int) -> dict[str, str]:
    """Return the variables that the process began with."""
    data = proc.read_bytes(f"/proc/{pid}/environ") or announcement.variables(pid)
    return _wanted(data.split(b"\0"))


def current(pid: int, maps: str) -> dict[str, str]:
    """Return the variables that the process has now, as far as its memory can be read."""
    found = initial(pid)
    with suppress(*FAILURES), Memory(pid) as memory:
        for base in elf.program_and_library(maps, proc.link(f"/proc/{pid}/exe"), _LIBC):
            if address := elf.lookup(memory, base, _SYMBOL):
                found.update(_wanted(_strings(memory, memory.unpack("Q", address)[0])))
                break
    return found


def _wanted(entries: Iterable[bytes]) -> dict[str, str]:
    matches = filter(None, map(_WANTED.fullmatch, entries))
    return {match[1].decode(): match[2].decode(errors="replace") for match in matches}


def _strings(memory: Memory, array: int) -> Iterator[bytes]:
    """Yield the wanted `NAME=value` entries of the C array at this address."""
    for (pointer,) in struct.iter_unpack("Q", memory.read(array, 8 * _MAX_VARIABLES)):
        if not pointer:
            return
        text = memory.read(pointer, 64)
        if not _WANTED.match(text):
            continue
        if b"\0" not in text:
            text = memory.read(pointer, 8192)
        yield text.partition(b"\0")[0]
