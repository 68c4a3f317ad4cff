"""Integers in globals and attributes, which py-spy does not show.

Searching a frame for them is slow, so it is done now and then. Each look only follows the paths that were found.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from stacktree.agent.memory.interpreter import Code, Frame, Interpreter
from stacktree.agent.memory.objects import DICT, INT, Table
from stacktree.agent.memory.raw import FAILURES
from stacktree.agent.sample import masking, variables

Path = tuple[str, ...]

_MAX_PATHS = 40  # followed in one look at one thread
_MAX_DEPTH = 2  # attributes below a variable
_MAX_GLOBALS, _MAX_ATTRIBUTES, _MAX_ITEMS = 1000, 200, 32
_SEARCH_BUDGET = 2000  # values looked at in one look
_SEARCH_AGAIN_SECONDS = 60
_MAX_SEARCHES = 4096
# These differ between ranks in any job.
_IDENTITY = re.compile(r"(^|_)(rank|pid|fd|fileno|port|seed|device|gpu|ident|sentinel)(_|$)", re.IGNORECASE)


class CounterRules(NamedTuple):
    """The fields of `model.counters.CounterRules`."""

    names: str = ""
    steps: tuple[str, ...] = ()
    bars: tuple[str, ...] = ()


class Counter(NamedTuple):
    depth: int  # of the frame that it was reached from
    name: str
    value: int
    likely: bool  # the rules know its path or its name


class _Search(NamedTuple):
    paths: list[Path]
    shape: tuple[int, int]  # how many globals and locals the frame had
    time: float


class CounterReader:
    """For one process."""

    def __init__(self, rules: CounterRules) -> None:
        self._rules = rules
        self._steps = [tuple(path.split(".")) for path in rules.steps]
        self._names = re.compile(rules.names or "(?!)", re.IGNORECASE)
        self._searches: dict[Code, _Search] = {}
        self._is_likely = lru_cache(maxsize=1024)(self._fits_rules)
        self._budget = 0
        self._visited: set[int] = set()

    def begin_look(self) -> None:
        self._budget = _SEARCH_BUDGET
        if len(self._searches) > _MAX_SEARCHES:
            self._searches.clear()

    def of_thread(self, python: Interpreter, frames: list[Frame]) -> list[Counter]:
        """Return each integer once, at the outermost frame that reaches it: that frame stays longest."""
        wanted: list[tuple[int, Path]] = []
        seen: set[Code] = set()
        self._visited = set()
        for depth, frame in enumerate(frames):
            if frame.code not in seen and not variables.in_standard_library(frame.code.file):
                seen.add(frame.code)
                with suppress(*FAILURES):
                    wanted += [(depth, path) for path in self._paths(python, frame)]
        wanted.sort(key=lambda item: not self._is_likely(item[1]))
        found: dict[int, Counter] = {}
        owners: dict[int, dict[Path, int]] = defaultdict(dict)
        for depth, path in wanted[:_MAX_PATHS]:
            with suppress(*FAILURES):
                slot = _follow(python, frames[depth], path, owners[depth])
                if slot and slot not in found and (value := python.integer_in(slot)) is not None:
                    found[slot] = Counter(depth, ".".join(path), value, self._is_likely(path))
        return list(found.values())

    def of_bars(self, python: Interpreter) -> Iterator[Counter]:
        """Yield the count of each kind of progress bar. Open bars are added up, so that any of them shows movement."""
        for rule in self._rules.bars:
            module, _, path = rule.partition(":")
            *steps, last = path.split(".")
            with suppress(*FAILURES):
                owners = [python.module(module)]
                for step in steps:
                    owners = [found for owner in owners if owner for found in _step(python, owner, step)]
                slots = [python.attribute_slot(owner, last) for owner in owners if owner]
                if counts := [python.integer_in(slot) or 0 for slot in slots if slot]:
                    yield Counter(0, f"{module.partition('.')[0]}.{last}", sum(counts), likely=True)

    def _fits_rules(self, path: Path) -> bool:
        if self._names.fullmatch(path[-1].lstrip("_")):
            return True
        return any(step[0] in ("*", path[0]) and step[1:] == path[1:] for step in self._steps)

    def _paths(self, python: Interpreter, frame: Frame) -> list[Path]:
        library = variables.in_library(frame.code.file)
        shape = (0, 0) if library else _shape(python, frame)
        last, now = self._searches.get(frame.code), time.monotonic()
        if last and shape <= last.shape and now < last.time + _SEARCH_AGAIN_SECONDS:
            self._visited.add(frame.globals)
            return last.paths
        found = self._in_library(python, frame) if library else self._in_own_code(python, frame)
        paths = [path for path in dict.fromkeys(found) if self._may_leave(path)]
        paths.sort(key=lambda path: not self._is_likely(path))
        self._searches[frame.code] = _Search(paths[:_MAX_PATHS], shape, now)
        return paths[:_MAX_PATHS]

    def _may_leave(self, path: Path) -> bool:
        plain = all(part.isidentifier() and len(part) <= 60 and not masking.is_secret(part) for part in path)
        return plain and not _IDENTITY.search(path[-1])

    def _in_library(self, python: Interpreter, frame: Frame) -> Iterator[Path]:
        """A library's other integers are its own business, and many of them move while it waits."""
        for name in dict.fromkeys(["self", *(step[0] for step in self._steps)]):
            if owner := python.local(frame, name):
                yield from self._known_below(python, name, owner)
        if (owner := python.local(frame, "self")) and owner not in self._visited:
            for key, _ in python.entries(python.attributes(owner), _MAX_ATTRIBUTES):
                if self._names.fullmatch(python.name(key).lstrip("_")):
                    yield "self", python.name(key)

    def _in_own_code(self, python: Interpreter, frame: Frame) -> Iterator[Path]:
        roots: list[tuple[Path, int]] = []
        for name in frame.code.names:
            slot = python.local_slot(frame, name)
            in_cell = not 0 <= slot - frame.locals < 8 * len(frame.code.names)
            value = python.value_in(slot)
            if value and (in_cell or not python.is_a(value, INT)):  # py-spy shows the other ints
                roots.append(((name,), value))
        if frame.globals not in self._visited:
            self._visited.add(frame.globals)
            found = self._contents(python, (), python.dictionary(frame.globals), _MAX_GLOBALS)
            roots += [(path, value) for path, value in found if path[0] not in frame.code.names]
        for path, value in roots:  # breadth first: the list grows
            with suppress(*FAILURES):
                if python.is_a(value, INT):
                    yield path
                elif len(path) <= _MAX_DEPTH and value not in self._visited:
                    self._visited.add(value)
                    if len(path) == 1 and python.is_instance(value):
                        yield from self._known_below(python, path[0], value)
                    roots += self._below(python, path, value)

    def _known_below(self, python: Interpreter, name: str, owner: int) -> Iterator[Path]:
        for first, *rest in self._steps:
            if first in ("*", name) and rest and python.attribute(owner, rest[0]):
                yield name, *rest

    def _below(self, python: Interpreter, path: Path, owner: int) -> list[tuple[Path, int]]:
        found = []
        if python.is_a(owner, DICT):  # its keys can be the job's data, so only a counter's name may leave
            items = self._contents(python, path, python.dictionary(owner), _MAX_ITEMS)
            found += [item for item in items if self._is_likely(item[0])]
        if python.is_instance(owner):
            found += self._contents(python, path, python.attributes(owner), _MAX_ATTRIBUTES)
            for name, offset in python.slots(owner).items():
                found.append(((*path, name), python.memory.word(owner + offset)))
        return [(below, value) for below, value in found if value]

    def _contents(self, python: Interpreter, path: Path, table: Table, limit: int) -> list[tuple[Path, int]]:
        """Return the ints in a table, and the objects that may hold more."""
        entries = python.entries(table, min(limit, self._budget))
        self._budget -= len(entries)
        found = []
        for key, value in entries:
            with suppress(*FAILURES):
                holds_more = len(path) < _MAX_DEPTH and (python.is_a(value, DICT) or python.is_instance(value))
                if (holds_more or python.integer(value) is not None) and not python.name(key).startswith("__"):
                    found.append(((*path, python.name(key)), value))
        return found


def _shape(python: Interpreter, frame: Frame) -> tuple[int, int]:
    values = python.memory.words(frame.locals, len(frame.code.names))
    return python.dictionary(frame.globals).size, sum(value > 3 for value in values)


def _follow(python: Interpreter, frame: Frame, path: Path, owners: dict[Path, int]) -> int:
    """Return the slot at the end of a path, or 0. `owners` remembers the objects on the way."""
    if len(path) == 1:
        return python.local_slot(frame, path[0]) or python.find(python.dictionary(frame.globals), path[0])
    above = path[:-1]
    if above not in owners:
        owners[above] = python.value_in(_follow(python, frame, above, owners))
    return python.attribute_slot(owners[above], path[-1]) if owners[above] else 0


def _step(python: Interpreter, owner: int, step: str) -> list[int]:
    return python.members(owner) if step == "*" else [python.attribute(owner, step)]
