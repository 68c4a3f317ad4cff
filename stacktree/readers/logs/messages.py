"""Finds the lines of a log that are evidence. What they are is data: messages.toml, and the user's rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from importlib import resources

import msgspec

from stacktree.model.event_facts import EventFacts, parse_facts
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


class Messages:
    def __init__(self, own_rules: Sequence[LineRule] = ()) -> None:
        self._rules = (*own_rules, *_built_in())
        signs = [sign for rule in self._rules for sign in rule.contains]
        self.signs = tuple(dict.fromkeys(signs))  # every message has one of these

    def _may_be_in(self, text: str) -> bool:
        for sign in self.signs:  # noqa: SIM110 (this runs for every line, and any() takes twice as long)
            if sign in text:
                return True
        return False

    def parse(self, line: str) -> Message | None:
        matched = self._first_match(line)
        if not matched:
            return None
        rule, found = matched
        facts = parse_facts(_fact_texts(rule, found))
        label = _label(line[: found.start()], facts)
        return Message(rule.kind, line[:MAX_TEXT], facts, label, rule.next_lines)

    def amount_told(self, line: str) -> int:
        """Return 0 if the line is no message, and else a number that grows with the length of its facts."""
        matched = self._first_match(line)
        if not matched:
            return 0
        texts = _fact_texts(*matched).values()
        return 1 + len("".join(texts).replace(" ", ""))

    def _first_match(self, line: str) -> tuple[LineRule, re.Match[str]] | None:
        if not self._may_be_in(line):
            return None
        for rule in self._rules:
            if not any(sign in line for sign in rule.contains):
                continue
            if found := re.search(rule.pattern, line):
                return rule, found
        return None


@cache
def _built_in() -> list[LineRule]:
    text = (resources.files(__package__) / "messages.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[LineRule]])["line"]


def next_item(message: Message, line: str) -> Message | None:
    """Return the message for one more item of the list below `message`, or None if the list has ended."""
    found = re.fullmatch(message.next_lines, line)
    if not found:
        return None
    facts = parse_facts(_captured(found), known=message.facts)
    return msgspec.structs.replace(message, facts=facts)


def _fact_texts(rule: LineRule, found: re.Match[str]) -> dict[str, str]:
    """Return the facts of a line by name. Where patterns give the same name, the rule's main pattern wins."""
    texts = dict(rule.facts)
    for pattern in (*_WRITER, *rule.also):
        texts |= _captured(re.search(pattern, found.string))
    return texts | _captured(found)


def _captured(found: re.Match[str] | None) -> dict[str, str]:
    if not found:
        return {}
    return {name: text for name, text in found.groupdict().items() if text}


def _label(before: str, facts: EventFacts) -> Label:
    """Return whom the message names as its writer. `before` is the part of the line before the match."""
    if facts.rank is not None:
        return (("title", str(facts.rank)),)
    if facts.task is not None:
        return ("host", facts.host), ("task", str(facts.task))
    if before.startswith("["):
        return label_of_title(before.partition("]")[0][:120])
    return ()
