"""Whether a thread sleeps inside JAX's runtime. The call of a jitted function leaves no Python frame."""

from __future__ import annotations

import re

from stacktree.agent import proc
from stacktree.agent.memory.raw import Memory, word_in

_CODE = re.compile(r"^(\w+)-(\w+) r-xp \S+ \S+ \S+ +(/.*)", re.MULTILINE)
_SYSTEM = re.compile(r"/lib(c|pthread|stdc\+\+)[.-][^/]*$")
_STACK_BYTES = 1024


class JaxCalls:
    def __init__(self, pid: int, maps: str) -> None:
        self._pid = pid
        self._code: list[tuple[int, int, str]] = []
        for start, end, path in _CODE.findall(maps):
            self._code.append((int(start, 16), int(end, 16), path))

    def holds(self, memory: Memory, tid: int) -> bool:
        """Return whether the nearest caller on the thread's C stack, outside the system's libraries, is jaxlib."""
        registers = proc.read(f"/proc/{self._pid}/task/{tid}/syscall").split()
        if len(registers) < 3:  # it runs
            return False
        stack = memory.read(int(registers[-2], 16), _STACK_BYTES)
        for offset in range(0, len(stack), 8):
            library = self._library_at(word_in(stack, offset))
            if library and not _SYSTEM.search(library):
                return "/jaxlib/" in library
        return False

    def _library_at(self, address: int) -> str:
        for start, end, path in self._code:
            if start <= address < end:
                return path
        return ""
