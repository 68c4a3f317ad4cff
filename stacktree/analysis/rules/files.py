"""Rule files: their format, and reading and checking them."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated

import msgspec

from stacktree.analysis.rules.states import OBSERVED
from stacktree.model.errors import StacktreeError
from stacktree.model.line_rules import LineRule
from stacktree.model.states import State
from stacktree.util.text import decode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_FOLDER = resources.files("stacktree.analysis.rules")
_BUILT_IN = ("python.toml", "native.toml")
_SEE_EXAMPLES = f"For examples of the format, see {_FOLDER / _BUILT_IN[0]}."
_RULE_HEADER = re.compile(r"\s*\[\[\s*rule\s*]]")
_RULE_IN_ERROR = re.compile(r"\$\.rule\[(\d+)\]")  # how msgspec says where the fault is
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


class RuleFile(msgspec.Struct, forbid_unknown_fields=True):
    libraries: list[str] = []
    counters: list[str] = []
    counter_patterns: list[str] = []
    step_paths: list[_StepPath] = []
    progress_bars: list[_BarPath] = []
    awaits_requests: list[str] = []
    kernel: dict[str, str] = {}
    rule: list[Rule] = []
    line: list[LineRule] = []


@cache
def built_in_files() -> list[RuleFile]:
    return [_parse((_FOLDER / name).read_text(encoding="utf-8"), name) for name in _BUILT_IN]


def load_file(path: Path | str) -> RuleFile:
    return _parse(_read(Path(path)), str(path))


def _read(path: Path) -> str:
    try:
        return decode(path.read_bytes(), errors="strict")
    except OSError as error:
        raise StacktreeError(f"Cannot read the rule file {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise StacktreeError(f"{path}, line {line}: this is not UTF-8.", "Save the file as UTF-8.") from error


def _parse(text: str, name: str) -> RuleFile:
    try:
        file = msgspec.convert(tomllib.loads(text), RuleFile)
    except tomllib.TOMLDecodeError as error:
        raise StacktreeError(f"{name} is not valid TOML: {error}.", _SEE_EXAMPLES) from error
    except msgspec.ValidationError as error:
        in_rule = _RULE_IN_ERROR.search(str(error))
        where = f"{name}, {_place_of_rule(text, int(in_rule[1]))}" if in_rule else name
        raise StacktreeError(f"{where}: {error}.", _SEE_EXAMPLES) from error
    for place, fault in _faults(file, text):
        raise StacktreeError(f"{name}, {place}: {fault}.", _SEE_EXAMPLES)
    return file


def _faults(file: RuleFile, text: str) -> Iterator[tuple[str, str]]:
    """Yield the place in the file and the description of each fault."""
    for index, rule in enumerate(file.rule):
        if fault := _rule_fault(rule):
            yield _place_of_rule(text, index), fault
    for state, pattern in file.kernel.items():
        if fault := _rule_fault(Rule(state, pattern)):
            yield "[kernel]", fault
    for place, pattern in _other_patterns(file):
        if fault := _pattern_fault(pattern):
            yield place, fault


def _other_patterns(file: RuleFile) -> Iterator[tuple[str, str]]:
    """Yield each regular expression for log lines and for counters, after its place in the file."""
    for number, line_rule in enumerate(file.line, 1):
        for pattern in line_rule.patterns():
            yield f"[[line]] number {number}", pattern
    for pattern in file.counter_patterns:
        yield "counter_patterns", pattern
        yield "counter_patterns", f"(?:{pattern})"  # they are joined into one


def _rule_fault(rule: Rule) -> str:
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


def _place_of_rule(text: str, index: int) -> str:
    """Return `line 12`, or `rule 3` if the rule has no `[[rule]]` header."""
    lines = text.split("\n")
    headers = [number for number, line in enumerate(lines, 1) if _RULE_HEADER.match(line)]
    if index < len(headers):
        return f"line {headers[index]}"
    return f"rule {index + 1}"
