"""Finds the lines of a log that are evidence. What they are is data: messages.toml, and the user's rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from importlib import resources

import msgspec

from stacktree.model.line_rules import LineRule
from stacktree.readers.formats.tokens import Message
from stacktree.readers.identity.labels import Label, label_of_title

MAX_TEXT = 400
# How torch and NCCL say who wrote a line.
_WRITER = (
    r"\[(?:PG [^]]{1,200} )?Rank (?P<group_rank>\d+)\]",
    r"\[TC\]\[rank=(?P<group_rank>\d+)\]",
    r"\[PG (?:ID \d+ PG GUID (?P<group>[^\s(]+)|(?P<local_group>\d+)) ?(?:\((?P<group_name>[^)]*)\))? Rank",
    r"(?<![\w.-])(?P<host>[\w.-]{1,64}):(?P<pid>\d+):\d+ \[\d+\] ",
)
_NUMBERS = frozenset({"rank", "group_rank", "task", "pid", "timeout_ms"})  # the facts that the readers count on
_NUMBER = re.compile(r"[0-9]{1,18}")


class Messages:
    def __init__(self, own_rules: Sequence[LineRule] = ()) -> None:
        self._rules = (*own_rules, *_built_in())
        self._signs = tuple(dict.fromkeys(sign for rule in self._rules for sign in rule.contains))

    def may_be_in(self, text: str) -> bool:
        for sign in self._signs:  # noqa: SIM110 (this runs for every line, and any() takes twice as long)
            if sign in text:
                return True
        return False

    def parse(self, line: str) -> Message | None:
        if not self.may_be_in(line):
            return None
        for rule in self._rules:
            if not any(sign in line for sign in rule.contains):
                continue
            if found := re.search(rule.pattern, line):
                return _message(rule, line, found)
        return None


@cache
def _built_in() -> list[LineRule]:
    text = (resources.files(__package__) / "messages.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[LineRule]])["line"]


def _message(rule: LineRule, line: str, found: re.Match[str]) -> Message:
    facts = dict(rule.facts)
    for pattern in (*_WRITER, *rule.also):
        facts |= _captured(re.search(pattern, line))
    facts = _checked(facts | _captured(found))
    label = _label(line[: found.start()], facts)
    return Message(rule.kind, line[:MAX_TEXT], tuple(facts.items()), label, rule.next_lines)


def next_item(message: Message, line: str) -> Message | None:
    """Return the message for one more item of the list below `message`, or None if the list has ended."""
    found = re.fullmatch(message.next_lines, line)
    if not found:
        return None
    facts = _checked(dict(message.facts) | _captured(found))
    return msgspec.structs.replace(message, facts=tuple(facts.items()))


def _captured(found: re.Match[str] | None) -> dict[str, str]:
    if not found:
        return {}
    return {name: value for name, value in found.groupdict().items() if value}


def _checked(facts: dict[str, str]) -> dict[str, str]:
    """Return the facts without those that should be numbers and are not, as a user's rule may give."""
    return {name: value for name, value in facts.items() if name not in _NUMBERS or _NUMBER.fullmatch(value)}


def _label(before: str, facts: dict[str, str]) -> Label:
    if "rank" in facts:
        return (("title", facts["rank"]),)
    if "task" in facts:
        return ("host", facts.get("host", "")), ("task", facts["task"])
    if before.startswith("["):
        return label_of_title(before.partition("]")[0][:120])
    return ()
