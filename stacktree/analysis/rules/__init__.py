"""Rule files: loading them, and finding the rule for a frame."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from stacktree.analysis.rules.states import OBSERVED, STATES
from stacktree.model.counters import CounterRules
from stacktree.model.errors import StacktreeError
from stacktree.model.line_rules import LineRule
from stacktree.model.stacks import Frame
from stacktree.model.states import State
from stacktree.util.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_BUILT_IN = ("python.toml", "native.toml")
_SEE_DOCS = f"{resources.files(__name__) / _BUILT_IN[0]} shows the format."
_STRING = re.compile(r"""(\b(?:[fF][rR]?|[rR][fF]))?("|')(?:\\.|(?!\2)[^\\])*\2""")
_FIELD = re.compile(r"\{[^{}]*}")
_StepPath = Annotated[str, msgspec.Meta(pattern=r"^(\*|\w+)(\.\w+)+$")]
_BarPath = Annotated[str, msgspec.Meta(pattern=r"^[\w.]+:((\*|\w+)\.)*\w+$")]


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    state: str
    function: str = ""
    file: str | tuple[str, ...] = ()
    source: str = ""
    operation: str = ""
    leaf: bool = False
    peer: tuple[str, ...] = ()


class _RuleFile(msgspec.Struct, forbid_unknown_fields=True):
    libraries: list[str] = []
    counters: list[str] = []
    counter_patterns: list[str] = []
    step_paths: list[_StepPath] = []
    progress_bars: list[_BarPath] = []
    awaits_requests: list[str] = []
    kernel: dict[str, str] = {}
    rule: list[Rule] = []
    line: list[LineRule] = []


class Match(NamedTuple):
    rule: Rule
    state: State
    operation: str


class _Compiled(NamedTuple):
    rule: Rule
    function: re.Pattern[str] | None
    source: re.Pattern[str] | None


class Rules:
    """What frames mean. Make one with `load_rules`."""

    def __init__(self, files: list[_RuleFile]) -> None:
        self.counters = tuple(dict.fromkeys(name for file in files for name in file.counters))
        patterns = [pattern for file in files for pattern in file.counter_patterns]
        self.counter_rules = CounterRules(
            names="|".join([*map(re.escape, self.counters), *patterns]),
            steps=tuple(path for file in files for path in file.step_paths),
            bars=tuple(path for file in files for path in file.progress_bars),
        )
        self._awaiting = [f"/{calls}/" for file in files for calls in file.awaits_requests]
        self.lines = tuple(rule for file in files for rule in file.line)  # the reader of logs has the built-in ones
        self._priorities = cache(self._find_priority)
        self._libraries = tuple(piece for file in files for piece in file.libraries)
        self._kernel = [(State(state), re.compile(text)) for file in files for state, text in file.kernel.items()]
        self._rules = [
            _Compiled(rule, *(re.compile(text) if text else None for text in (rule.function, rule.source)))
            for file in files
            for rule in file.rule
        ]
        self._candidates = cache(self._find_candidates)

    def matches(self, frame: Frame, statement: str, is_leaf: bool) -> list[Match]:
        """The first rule that matches. Before a task's rule comes the one for the wait that its statement shows."""
        found = self._all_matches(frame, statement, is_leaf)
        if (first := next(found, None)) is None:
            return []
        if STATES[first.state].role != "task":
            return [first]
        return [*islice((each for each in found if each.rule.source), 1), first]

    def _all_matches(self, frame: Frame, statement: str, is_leaf: bool) -> Iterator[Match]:
        """`statement` counts only for the leaf: a caller's statement names a call that has a frame of its own."""
        name = bare_name(frame)
        qualified = name != frame.function
        code = _STRING.sub(_code_in, statement) if is_leaf else ""
        for rule, function, source in self._candidates(frame.file, is_leaf):
            if function and not (function.fullmatch(name) or (qualified and function.fullmatch(frame.function))):
                continue
            if not source:
                yield Match(rule, State(rule.state), rule.operation or name)
            elif found := source.search(code):
                yield Match(rule, State(rule.state), rule.operation or next(filter(None, found.groups()), ""))

    def counter_priority(self, name: str) -> int | None:
        """Return 0 for a framework's step counter, 1 for a name like a counter's, 2 for a progress bar, else None."""
        return self._priorities(name)

    def is_counter(self, name: str) -> bool:
        return self._priorities(name) is not None

    def counts_steps(self, name: str) -> bool:
        """Return whether it is a counter that ranks can be compared by. Often one rank alone has a progress bar."""
        return self._priorities(name) in (0, 1)

    def counter_order(self, name: str) -> int:
        """Return a counter's place in the list of names, which has the slowest first."""
        last = name.rpartition(".")[2].lstrip("_").lower()
        return self.counters.index(last) if last in self.counters else len(self.counters)

    def _find_priority(self, name: str) -> int | None:
        names, steps, bars = self.counter_rules
        if name in steps or f"*.{name.partition('.')[2]}" in steps:
            return 0
        if re.fullmatch(names, name.rpartition(".")[2].lstrip("_"), re.IGNORECASE):
            return 1
        # A bar's count is named after its package and attribute: `tqdm.n`.
        if any(name == re.sub(r"[.:](.*[.:])?", ".", bar) for bar in bars):
            return 2
        return None

    def awaits_requests(self, frames: Iterable[Frame]) -> bool:
        """Return whether this is the stack of a server that has nothing to do."""
        path = f"/{'/'.join(map(bare_name, frames))}/"
        return any(calls in path for calls in self._awaiting)

    def is_library(self, file: str) -> bool:
        return any(_has_piece(file, piece) for piece in self._libraries)

    def kernel_state(self, wchan: str) -> State | None:
        return next((state for state, pattern in self._kernel if pattern.search(wchan)), None)

    def _find_candidates(self, file: str, is_leaf: bool) -> list[_Compiled]:
        rules = (each for each in self._rules if is_leaf or not (each.rule.leaf or each.source))
        return [each for each in rules if _covers(each.rule, file)]


def _code_in(string: re.Match[str]) -> str:
    """Text is no call, but the fields of an f-string are: `f"loss {loss.item()}"`."""
    return f'"{"".join(_FIELD.findall(string[0])) if string[1] else ""}"'


def bare_name(frame: Frame) -> str:
    """Python 3.11 began to qualify names, so `Trainer.step` and `step` are one function."""
    return frame.function.rpartition(".")[2] if frame.kind == "python" else frame.function


def _covers(rule: Rule, file: str) -> bool:
    pieces = (rule.file,) if isinstance(rule.file, str) else rule.file
    # Dumps may shorten a path to its tail.
    return not pieces or any(_has_piece(file, piece) or (file and piece.endswith(f"/{file}")) for piece in pieces)


def _has_piece(file: str, piece: str) -> bool:
    return f"/{piece.lstrip('/')}" in f"/{file}"


def load_rules(paths: Iterable[Path | str] = ()) -> Rules:
    """The built-in rules, with those of `paths` ahead of them."""
    return Rules([*(_parse(_read(Path(path)), str(path)) for path in paths), *_built_in()])


@cache
def _built_in() -> list[_RuleFile]:
    folder = resources.files(__name__)
    return [_parse((folder / name).read_text(encoding="utf-8"), name) for name in _BUILT_IN]


def _read(path: Path) -> str:
    try:
        return decode(path.read_bytes(), errors="strict")
    except OSError as error:
        raise StacktreeError(f"Cannot read the rule file {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise StacktreeError(f"{path}, line {line}: this is not UTF-8.", "Save the file as UTF-8.") from error


def _parse(text: str, name: str) -> _RuleFile:
    try:
        file = msgspec.convert(tomllib.loads(text), _RuleFile)
    except tomllib.TOMLDecodeError as error:
        raise StacktreeError(f"{name} is not valid TOML: {error}.", _SEE_DOCS) from error
    except msgspec.ValidationError as error:
        found = re.search(r"\$\.rule\[(\d+)\]", str(error))
        raise StacktreeError(f"{_place(name, text, int(found[1])) if found else name}: {error}.", _SEE_DOCS) from error
    for index, rule in enumerate(file.rule):
        if fault := _fault(rule):
            raise StacktreeError(f"{_place(name, text, index)}: {fault}.", _SEE_DOCS)
    for state, pattern in file.kernel.items():
        if fault := _fault(Rule(state, pattern)):
            raise StacktreeError(f"{name}, [kernel]: {fault}.", _SEE_DOCS)
    for number, line_rule in enumerate(file.line, 1):
        for pattern in line_rule.patterns():
            if fault := _pattern_fault(pattern):
                raise StacktreeError(f"{name}, [[line]] number {number}: {fault}.", _SEE_DOCS)
    for pattern in file.counter_patterns:
        if fault := _pattern_fault(pattern) or _pattern_fault(f"(?:{pattern})"):  # they are joined into one
            raise StacktreeError(f"{name}, counter_patterns: {fault}.", _SEE_DOCS)
    return file


def _fault(rule: Rule) -> str:
    allowed = sorted(state.value for state in State if state not in OBSERVED)
    if rule.state not in allowed:
        return f"the state {rule.state!r} is not one of {', '.join(allowed)}"
    if not (rule.function or rule.source):
        return "a rule needs a `function` or a `source`"
    return _pattern_fault(rule.function) or _pattern_fault(rule.source)


def _pattern_fault(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        return f"{pattern!r} is not a regular expression ({error})"
    return ""


def _place(name: str, text: str, index: int) -> str:
    headers = [number for number, line in enumerate(text.split("\n"), 1) if re.match(r"\s*\[\[\s*rule\s*]]", line)]
    return f"{name}, line {headers[index]}" if index < len(headers) else f"{name}, rule {index + 1}"
