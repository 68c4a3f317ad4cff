"""Finding the rule for a frame, a kernel function or the name of a variable."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from stacktree.analysis.rules.files import Rule, RuleFile, built_in_files, load_file
from stacktree.analysis.rules.states import STATES
from stacktree.model.counters import CounterRules
from stacktree.model.stacks import Frame
from stacktree.model.states import State

_Item = TypeVar("_Item")
_STRING = re.compile(r"""(\b(?:[fF][rR]?|[rR][fF]))?("|')(?:\\.|(?!\2)[^\\])*\2""")
_FIELD = re.compile(r"\{[^{}]*}")
# The kinds of counter, the most trusted first.
_FRAMEWORK_STEP, _NAMED_LIKE_COUNTER, _PROGRESS_BAR = range(3)


class Match(NamedTuple):
    """What a rule says of a frame."""

    rule: Rule
    state: State
    operation: str


class _CompiledRule:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._function = re.compile(rule.function) if rule.function else None
        self._source = re.compile(rule.source) if rule.source else None

    @property
    def needs_leaf(self) -> bool:
        """Whether only the innermost frame can match. A caller's statement names a call that has its own frame."""
        return self.rule.leaf or bool(self.rule.source)

    def covers(self, file: str) -> bool:
        """Return whether the rule is for frames of this file."""
        pieces = (self.rule.file,) if isinstance(self.rule.file, str) else self.rule.file
        if not pieces:
            return True
        return any(_has_piece(file, piece) or _is_tail_of(file, piece) for piece in pieces)

    def match(self, name: str, qualified_name: str, code: str) -> Match | None:
        """Return what the rule says of a frame of a file that it covers, if it matches."""
        rule = self.rule
        if not self._matches_function(name, qualified_name):
            return None
        if self._source is None:
            return Match(rule, State(rule.state), rule.operation or name)
        found = self._source.search(code)
        if found is None:
            return None
        return Match(rule, State(rule.state), rule.operation or _first_group(found))

    def _matches_function(self, name: str, qualified_name: str) -> bool:
        if self._function is None or self._function.fullmatch(name):
            return True
        return qualified_name != name and bool(self._function.fullmatch(qualified_name))


class Rules:
    """What frames mean. Make one with `load_rules`."""

    def __init__(self, files: list[RuleFile]) -> None:
        self.counters = tuple(dict.fromkeys(_joined(file.counters for file in files)))
        self.counter_rules = _counter_rules(files, self.counters)
        self.lines = _joined(file.line for file in files)  # the reader of logs has the built-in ones
        self._idle_servers = _joined(file.awaits_requests for file in files)
        self._libraries = _joined(file.libraries for file in files)
        self._kernel: list[tuple[State, re.Pattern[str]]] = []
        self._rules: list[_CompiledRule] = []
        for file in files:
            self._kernel += [(State(state), re.compile(pattern)) for state, pattern in file.kernel.items()]
            self._rules += map(_CompiledRule, file.rule)
        self._priorities = cache(self._find_priority)
        self._candidates = cache(self._find_candidates)

    def matches(self, frame: Frame, statement: str, is_leaf: bool) -> list[Match]:
        """Return the first rule that matches. If that is a task's, the wait that the statement shows comes before."""
        found = self._all_matches(frame, statement, is_leaf)
        first = next(found, None)
        if first is None:
            return []
        if STATES[first.state].role == "task":
            for later in found:
                if later.rule.source:
                    return [later, first]
        return [first]

    def _all_matches(self, frame: Frame, statement: str, is_leaf: bool) -> Iterator[Match]:
        name = bare_name(frame)
        code = _STRING.sub(_code_in_string, statement) if is_leaf else ""
        for rule in self._candidates(frame.file, is_leaf):
            if match := rule.match(name, frame.function, code):
                yield match

    def _find_candidates(self, file: str, is_leaf: bool) -> list[_CompiledRule]:
        """Return the rules that a frame of this file may match."""
        rules = self._rules
        if not is_leaf:
            rules = [rule for rule in rules if not rule.needs_leaf]
        return [rule for rule in rules if rule.covers(file)]

    def counter_priority(self, name: str) -> int | None:
        """Return 0 for a framework's step counter, 1 for a name like a counter's, 2 for a progress bar, else None."""
        return self._priorities(name)

    def is_counter(self, name: str) -> bool:
        return self._priorities(name) is not None

    def counts_steps(self, name: str) -> bool:
        """Return whether it is a counter that ranks can be compared by. Often one rank alone has a progress bar."""
        return self._priorities(name) in (_FRAMEWORK_STEP, _NAMED_LIKE_COUNTER)

    def counter_order(self, name: str) -> int:
        """Return a counter's place in the list of names, which has the slowest first."""
        last = _last_part(name).lower()
        if last in self.counters:
            return self.counters.index(last)
        return len(self.counters)

    def _find_priority(self, name: str) -> int | None:
        names, steps, bars = self.counter_rules
        _, _, attributes = name.partition(".")
        if name in steps or f"*.{attributes}" in steps:
            return _FRAMEWORK_STEP
        if re.fullmatch(names, _last_part(name), re.IGNORECASE):
            return _NAMED_LIKE_COUNTER
        if name in map(_name_of_bar, bars):
            return _PROGRESS_BAR
        return None

    def awaits_requests(self, frames: Iterable[Frame]) -> bool:
        """Return whether this is the stack of a server that has nothing to do."""
        path = "/".join(map(bare_name, frames))
        return any(f"/{calls}/" in f"/{path}/" for calls in self._idle_servers)

    def is_library(self, file: str) -> bool:
        return any(_has_piece(file, piece) for piece in self._libraries)

    def kernel_state(self, wchan: str) -> State | None:
        """Return the state of a thread that sleeps in this kernel function, if a rule gives one."""
        for state, pattern in self._kernel:
            if pattern.search(wchan):
                return state
        return None


def load_rules(paths: Iterable[Path | str] = ()) -> Rules:
    """Return the built-in rules, with those of `paths` ahead of them."""
    own_files = [load_file(path) for path in paths]
    return Rules(own_files + built_in_files())


def bare_name(frame: Frame) -> str:
    """Return `step` for `Trainer.step`. Only Python 3.11 and later qualify names, and both are one function."""
    if frame.kind != "python":
        return frame.function
    return frame.function.rpartition(".")[2]


def _joined(lists: Iterable[list[_Item]]) -> tuple[_Item, ...]:
    return tuple(chain.from_iterable(lists))


def _counter_rules(files: list[RuleFile], names: tuple[str, ...]) -> CounterRules:
    patterns = _joined(file.counter_patterns for file in files)
    return CounterRules(
        names="|".join([*map(re.escape, names), *patterns]),
        steps=_joined(file.step_paths for file in files),
        bars=_joined(file.progress_bars for file in files),
    )


def _last_part(name: str) -> str:
    """Return `step` for `self._step`."""
    return name.rpartition(".")[2].lstrip("_")


def _name_of_bar(path: str) -> str:
    """Return the name that a progress bar's count has among the locals: its package and attribute, as in `tqdm.n`."""
    return re.sub(r"[.:](.*[.:])?", ".", path)


def _code_in_string(string: re.Match[str]) -> str:
    """Return a string literal without its text. The fields of an f-string are code: `f"loss {loss.item()}"`."""
    is_f_string = bool(string[1])
    fields = _FIELD.findall(string[0]) if is_f_string else []
    return '"' + "".join(fields) + '"'


def _first_group(found: re.Match[str]) -> str:
    """Return the first group that is not empty, or ""."""
    for group in found.groups():
        if group:
            return str(group)
    return ""


def _has_piece(file: str, piece: str) -> bool:
    """Return whether the path holds this piece, from the start of one of its parts."""
    return f"/{piece.lstrip('/')}" in f"/{file}"


def _is_tail_of(file: str, piece: str) -> bool:
    """Return whether the path is the end of this piece. Dumps may shorten a path so."""
    return bool(file) and piece.endswith(f"/{file}")
