"""What a line of text can be. Each format's `parse` turns a line, without its indentation, into one of these."""

from __future__ import annotations

from typing import Literal

import msgspec

from stacktree.model.event_facts import EventFacts
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import EventKind
from stacktree.model.stacks import Frame
from stacktree.readers.identity.labels import Label

# Tools that print frames alike share a syntax.
Syntax = Literal["py-spy", "pystack", "faulthandler", "python", "debugger", "flight-recorder"]
LEAF_FIRST = frozenset({"py-spy", "faulthandler", "debugger", "flight-recorder"})


class Token(msgspec.Struct, frozen=True, gc=False):
    pass


class Title(Token, frozen=True):
    """Says whose the next dump is. It may stand for several ranks."""

    label: Label = ()
    several: RankSet = RankSet()

    @property
    def is_only_a_host(self) -> bool:
        return len(self.label) == 1 and self.label[0][0] == "host"

    def labels(self) -> list[Label]:
        if not self.several:
            return [self.label]
        return [(("title", str(rank)),) for rank in self.several]


class DumpStart(Token, frozen=True):
    pid: int | None = None
    program: str = ""


class Parent(Token, frozen=True):
    pid: int


class ThreadStart(Token, frozen=True):
    syntax: Syntax
    id: str = ""
    name: str = ""
    state: str = ""
    holds_gil: bool = False
    main_is_last: bool = False  # in this tool's dumps
    raised: bool = False  # the traceback of an exception
    upside_down: bool = False  # against the order of its syntax


class Frames(Token, frozen=True):
    syntax: Syntax
    frames: tuple[Frame, ...]  # as printed
    first: bool = False  # numbered 0
    doubtful: bool = False  # other output looks the same, so it counts only within a stack


class FrameFile(Token, frozen=True):
    """A debugger has put the last frame's file on a line of its own."""

    file: str
    line: int


class ExceptionLine(Token, frozen=True):
    """The last line of a traceback."""

    exception: str
    text: str


class Message(Token, frozen=True):
    kind: EventKind
    text: str
    facts: EventFacts
    label: Label = ()
    next_lines: str = ""  # a pattern for the items of a list below it


class Mark(Token, frozen=True):
    meaning: Literal[
        "filler",
        "chained",  # the next traceback follows from the last
        "garbled",  # processes wrote over each other
        "flattened",  # a stack has lost its newlines
        "json",  # of a dump, amid other text
        "fence",  # a paste begins or ends
        "deduplicated",  # Ray has dropped other workers' lines
        "failure",  # pytest's report of a test begins
    ]


class Text(Token, frozen=True):
    """Anything else: source, a local, or the job's own output."""

    text: str
    quoted: bool = False
