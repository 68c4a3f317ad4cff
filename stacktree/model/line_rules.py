"""What a line of a log means. A rule file gives each rule as a `[[line]]` table."""

from __future__ import annotations

import msgspec

from stacktree.model.recorders import EventKind


class LineRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The named groups of its patterns fill the `EventFacts` of the same names. docs/rules.md lists the main ones."""

    kind: EventKind
    pattern: str
    contains: tuple[str, ...] = ("",)  # every such line has one of these, which are quicker to find than the pattern
    also: tuple[str, ...] = ()  # patterns that add facts where they match
    facts: dict[str, str] = {}  # that hold for every such line
    next_lines: str = ""  # a pattern for a list below the line; each item is an event too

    def patterns(self) -> tuple[str, ...]:
        return (self.pattern, *self.also, self.next_lines)
