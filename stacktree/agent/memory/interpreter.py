"""A running CPython: its threads, their frames, and its modules."""

from __future__ import annotations

import os
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.memory import elf
from stacktree.agent.memory.layouts import LAYOUTS, PythonLayout
from stacktree.agent.memory.lines import line_at
from stacktree.agent.memory.objects import DictEntries, Objects
from stacktree.agent.memory.raw import Memory, Unreadable, require, word_in

_LIBPYTHON = r"/libpython3[^/\n]*"
_MAX_THREADS = 1024
_MAX_FRAMES = 2000
_MAX_LOCALS = 256
_MAX_CODES = 4096
_CODE_BYTES = 144
_OWNED_BY_C = 3


class PyCode(NamedTuple):
    function: str
    file: str
    first_line: int
    names: tuple[str, ...]  # of its locals


class PyFrame(NamedTuple):
    code: PyCode
    globals: int
    locals: int  # the slot of the first


class SourceLine(NamedTuple):
    function: str
    file: str
    line: int


class Runtime:
    """What stays true of one process from look to look."""

    def __init__(self, address: int, layout: PythonLayout) -> None:
        self.address = address
        self.layout = layout
        self.codes: dict[tuple[int, ...], PyCode] = {}
        self.lacking: dict[str, DictEntries] = {}  # each name that was not found, with the table as it was then


def find_runtime(memory: Memory, pid: int, maps: str) -> Runtime:
    """Return the process's Python runtime. Raises Unreadable for a Python whose layout we do not know."""
    machine = os.uname().machine
    require(machine == "x86_64", f"the architecture {machine} is not supported")
    for base in elf.program_and_library(maps, proc.link(f"/proc/{pid}/exe"), _LIBPYTHON):
        if address := elf.lookup(memory, base, b"_PyRuntime"):
            minor = _minor_version(memory, base)
            require(minor in LAYOUTS, "only Python 3.9 to 3.14 is supported")
            require(minor < 13 or not memory.word(address + 16), "free-threaded Python is not supported")
            return Runtime(address, LAYOUTS[minor])
    raise Unreadable("its Python interpreter was not found")


def _minor_version(memory: Memory, base: int) -> int:
    """Return 12 for Python 3.12, and 0 before 3.9. Before 3.11, only the functions that it exports tell."""
    if address := elf.lookup(memory, base, b"Py_Version"):
        return memory.word(address) >> 16 & 0xFF
    if elf.lookup(memory, base, b"Py_NewRef"):
        return 10
    return 9 if elf.lookup(memory, base, b"PyCMethod_New") else 0


class Interpreter(Objects):
    """One look at a process."""

    def __init__(self, memory: Memory, runtime: Runtime) -> None:
        super().__init__(memory, runtime.layout)
        self._runtime = runtime
        self._address = memory.word(runtime.address + self.layout.runtime_interpreter)
        require(self._address, "its Python interpreter is not running")

    def threads(self) -> list[int]:
        """Return the state of each thread, the oldest first."""
        found: list[int] = []
        thread = self.memory.word(self._address + self.layout.interpreter_threads)
        while thread:
            require(len(found) < _MAX_THREADS)
            found.append(thread)
            thread = self.memory.word(thread + 8)
        return found[::-1]

    def frames(self, thread: int) -> list[PyFrame]:
        """Return a thread's frames, the outermost first."""
        layout = self.layout
        address = thread
        for offset in layout.thread_frame:
            address = self.memory.word(address + offset)
        found: list[PyFrame] = []
        for _ in range(_MAX_FRAMES):
            if not address:
                return found[::-1]
            data = self.memory.exactly(address, max(56, layout.frame_owner + 1))
            if not layout.frame_owner or data[layout.frame_owner] < _OWNED_BY_C:
                code = self.code(word_in(data, layout.frame_code) & ~3)
                found.append(PyFrame(code, word_in(data, layout.frame_globals), address + layout.frame_locals))
            address = word_in(data, layout.frame_previous)
        raise Unreadable("its stack is too deep")

    def local_slot(self, frame: PyFrame, name: str) -> int:
        """Return the slot that holds a local, or 0. For one that a closure shares, that is inside its cell."""
        names = frame.code.names
        if name not in names:
            return 0
        # Up to Python 3.10, an argument that moved to a cell is named twice.
        slot = frame.locals + 8 * (len(names) - 1 - names[::-1].index(name))
        value = self.value_in(slot)
        if value and self.type_name(value) == "cell":
            return value + 16
        return slot

    def local(self, frame: PyFrame, name: str) -> int:
        return self.value_in(self.local_slot(frame, name))

    def value_in(self, slot: int) -> int:
        """Return the object in a slot, or 0. Python 3.14 keeps flags in the low bits of locals."""
        return self.memory.word(slot) & ~3 if slot else 0

    def code(self, address: int) -> PyCode:
        layout, codes = self.layout, self._runtime.codes
        data = self.memory.exactly(address, _CODE_BYTES)
        first_line = word_in(data, layout.code_first_line) & 0xFFFFFFFF
        function, file = word_in(data, layout.code_function), word_in(data, layout.code_file)
        key = address, function, file, first_line
        if key not in codes:
            require(self.type_name(address) == "code")
            if len(codes) > _MAX_CODES:
                codes.clear()
            names: list[int] = []
            for offset in layout.code_names:
                names += self.items(word_in(data, offset), _MAX_LOCALS)
            codes[key] = PyCode(
                self.name(function), self.name(file), first_line, tuple(map(self.name, names[:_MAX_LOCALS]))
            )
        return codes[key]

    def place(self, code: int, offset: int) -> SourceLine:
        """Return the place of the instruction at a byte offset in a code object."""
        function, file, first_line, _ = self.code(code)
        table = self.data(self.memory.word(code + self.layout.code_lines), 1 << 20)
        line = line_at(table, first_line, offset, self.layout.minor)
        return SourceLine(function, file, max(line, 0))

    def module(self, name: str) -> int:
        """Return an imported module, or 0."""
        return self._from_table(self.layout.interpreter_modules, name)

    def in_sys(self, name: str) -> int:
        """Return an attribute of `sys`, or 0."""
        return self._from_table(self.layout.interpreter_sys, name)

    def _from_table(self, offset: int, name: str) -> int:
        """Return a value from one of the interpreter's dicts, or 0.

        A search that fails is slow, so it is not repeated until the dict has grown.
        """
        table = self.dictionary(self.memory.word(self._address + offset))
        if self._runtime.lacking.get(name) == table:
            return 0
        found = self.get(table, name)
        if not found:
            self._runtime.lacking[name] = table
        return found
