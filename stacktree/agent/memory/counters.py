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

from stacktree.agent.memory.interpreter import Interpreter, PyCode, PyFrame
from stacktree.agent.memory.objects import DICT, INT, DictEntries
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

    def serves(self, shape: tuple[int, int], now: float) -> bool:
        return shape <= self.shape and now < self.time + _SEARCH_AGAIN_SECONDS


class CounterReader:
    """For one process."""

    def __init__(self, rules: CounterRules) -> None:
        self._rules = rules
        self._steps = [tuple(path.split(".")) for path in rules.steps]
        self._names = re.compile(rules.names or "(?!)", re.IGNORECASE)
        self._searches: dict[PyCode, _Search] = {}
        self._is_likely = lru_cache(maxsize=1024)(self._fits_rules)
        self._budget = 0
        self._visited: set[int] = set()

    def begin_look(self) -> None:
        self._budget = _SEARCH_BUDGET
        if len(self._searches) > _MAX_SEARCHES:
            self._searches.clear()

    def of_thread(self, python: Interpreter, frames: list[PyFrame]) -> list[Counter]:
        """Return each integer once, at the outermost frame that reaches it: that frame stays longest."""
        found: dict[int, Counter] = {}
        owners: dict[int, dict[Path, int]] = defaultdict(dict)
        for depth, path in self._best_paths(python, frames):
            with suppress(*FAILURES):
                slot = _follow(python, frames[depth], path, owners[depth])
                if not slot or slot in found:
                    continue
                value = python.integer_in(slot)
                if value is not None:
                    found[slot] = Counter(depth, ".".join(path), value, self._is_likely(path))
        return list(found.values())

    def _best_paths(self, python: Interpreter, frames: list[PyFrame]) -> list[tuple[int, Path]]:
        """Return the paths to follow, the likely ones first, each with the depth of its frame."""
        wanted: list[tuple[int, Path]] = []
        seen: set[PyCode] = set()
        self._visited = set()
        for depth, frame in enumerate(frames):
            if frame.code in seen or variables.in_standard_library(frame.code.file):
                continue
            seen.add(frame.code)
            with suppress(*FAILURES):
                wanted += [(depth, path) for path in self._paths(python, frame)]
        wanted.sort(key=lambda item: not self._is_likely(item[1]))
        return wanted[:_MAX_PATHS]

    def of_bars(self, python: Interpreter) -> Iterator[Counter]:
        """Yield the count of each kind of progress bar. Open bars are added up, so that any of them shows movement."""
        for rule in self._rules.bars:
            module, _, path = rule.partition(":")
            *steps, last = path.split(".")
            with suppress(*FAILURES):
                bars = _objects_at(python, python.module(module), steps)
                slots = [python.attribute_slot(bar, last) for bar in bars]
                counts = [python.integer_in(slot) or 0 for slot in filter(None, slots)]
                if counts:
                    package = module.partition(".")[0]
                    yield Counter(0, f"{package}.{last}", sum(counts), likely=True)

    def _fits_rules(self, path: Path) -> bool:
        if self._names.fullmatch(path[-1].lstrip("_")):
            return True
        return any(step[0] in ("*", path[0]) and step[1:] == path[1:] for step in self._steps)

    def _paths(self, python: Interpreter, frame: PyFrame) -> list[Path]:
        """Return the paths from a frame to integers. The last search serves until it is old, or the frame has grown."""
        library = variables.in_library(frame.code.file)
        shape = (0, 0) if library else _shape(python, frame)
        now = time.monotonic()
        last = self._searches.get(frame.code)
        if last and last.serves(shape, now):
            self._visited.add(frame.globals)
            return last.paths
        found = self._in_library(python, frame) if library else self._in_own_code(python, frame)
        paths = list(filter(_may_be_sent, dict.fromkeys(found)))
        paths.sort(key=lambda path: not self._is_likely(path))
        self._searches[frame.code] = _Search(paths[:_MAX_PATHS], shape, now)
        return paths[:_MAX_PATHS]

    def _in_library(self, python: Interpreter, frame: PyFrame) -> Iterator[Path]:
        """Yield only the paths that the rules know. Many of a library's other integers move while it waits."""
        first_names = [step[0] for step in self._steps]
        for name in dict.fromkeys(["self", *first_names]):
            if owner := python.local(frame, name):
                yield from self._known_below(python, name, owner)
        owner = python.local(frame, "self")
        if not owner or owner in self._visited:
            return
        for key, _ in python.entries(python.attributes(owner), _MAX_ATTRIBUTES):
            if self._names.fullmatch(python.name(key).lstrip("_")):
                yield "self", python.name(key)

    def _in_own_code(self, python: Interpreter, frame: PyFrame) -> Iterator[Path]:
        """Yield the path to each integer in or below the frame's variables."""
        queue = _locals_to_search(python, frame) + self._globals_to_search(python, frame)
        for path, value in queue:  # breadth first: the list grows
            with suppress(*FAILURES):
                if python.is_a(value, INT):
                    yield path
                elif len(path) <= _MAX_DEPTH and value not in self._visited:
                    self._visited.add(value)
                    if len(path) == 1 and python.is_instance(value):
                        yield from self._known_below(python, path[0], value)
                    queue += self._below(python, path, value)

    def _globals_to_search(self, python: Interpreter, frame: PyFrame) -> list[tuple[Path, int]]:
        """Return the globals that no local hides, unless an outer frame has the same globals."""
        if frame.globals in self._visited:
            return []
        self._visited.add(frame.globals)
        found = self._contents(python, (), python.dictionary(frame.globals), _MAX_GLOBALS)
        return [(path, value) for path, value in found if path[0] not in frame.code.names]

    def _known_below(self, python: Interpreter, name: str, owner: int) -> Iterator[Path]:
        """Yield the paths of the rules that can start at this variable."""
        for first, *rest in self._steps:
            if first not in ("*", name) or not rest:
                continue
            if python.attribute(owner, rest[0]):
                yield name, *rest

    def _below(self, python: Interpreter, path: Path, owner: int) -> list[tuple[Path, int]]:
        """Return the items and attributes of an object that are worth a look, each with its path."""
        found = []
        if python.is_a(owner, DICT):  # its keys can be the job's data, so only a counter's name may be sent
            items = self._contents(python, path, python.dictionary(owner), _MAX_ITEMS)
            found += [item for item in items if self._is_likely(item[0])]
        if python.is_instance(owner):
            found += self._contents(python, path, python.attributes(owner), _MAX_ATTRIBUTES)
            for name, offset in python.slots(owner).items():
                found.append(((*path, name), python.memory.word(owner + offset)))
        return [(below, value) for below, value in found if value]

    def _contents(self, python: Interpreter, path: Path, table: DictEntries, limit: int) -> list[tuple[Path, int]]:
        """Return the ints in a table, and the objects that may hold more."""
        entries = python.entries(table, min(limit, self._budget))
        self._budget -= len(entries)
        found = []
        for key, value in entries:
            with suppress(*FAILURES):
                holds_more = len(path) < _MAX_DEPTH and (python.is_a(value, DICT) or python.is_instance(value))
                if not holds_more and python.integer(value) is None:
                    continue
                name = python.name(key)
                if not name.startswith("__"):
                    found.append(((*path, name), value))
        return found


def _may_be_sent(path: Path) -> bool:
    """Return whether the path has only plain names, none of a secret, and does not lead to a rank's identity."""
    for name in path:
        is_plain = name.isidentifier() and len(name) <= 60
        if not is_plain or masking.is_secret(name):
            return False
    return not _IDENTITY.search(path[-1])


def _locals_to_search(python: Interpreter, frame: PyFrame) -> list[tuple[Path, int]]:
    """Return the frame's locals, without the ints that py-spy shows already. It does not show those in cells."""
    found: list[tuple[Path, int]] = []
    for name in frame.code.names:
        slot = python.local_slot(frame, name)
        value = python.value_in(slot)
        if not value:
            continue
        in_cell = not 0 <= slot - frame.locals < 8 * len(frame.code.names)
        if in_cell or not python.is_a(value, INT):
            found.append(((name,), value))
    return found


def _shape(python: Interpreter, frame: PyFrame) -> tuple[int, int]:
    """Return how many globals the frame has, and how many of its locals are set."""
    values = python.memory.words(frame.locals, len(frame.code.names))
    return python.dictionary(frame.globals).size, sum(value > 3 for value in values)


def _follow(python: Interpreter, frame: PyFrame, path: Path, owners: dict[Path, int]) -> int:
    """Return the slot at the end of a path, or 0. `owners` remembers the objects on the way."""
    if len(path) == 1:
        return python.local_slot(frame, path[0]) or python.find(python.dictionary(frame.globals), path[0])
    above = path[:-1]
    if above not in owners:
        owners[above] = python.value_in(_follow(python, frame, above, owners))
    return python.attribute_slot(owners[above], path[-1]) if owners[above] else 0


def _objects_at(python: Interpreter, start: int, steps: list[str]) -> list[int]:
    """Return the objects that a path of attributes leads to. The step `*` goes to each member of a set."""
    found = [start]
    for step in steps:
        owners, found = found, []
        for owner in filter(None, owners):
            found += python.members(owner) if step == "*" else [python.attribute(owner, step)]
    return list(filter(None, found))
