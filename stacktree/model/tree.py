"""The call-prefix tree: every rank's stack, merged from the outermost frame inwards."""

from __future__ import annotations

import re
from typing import Literal

import msgspec

from stacktree.model.ranks import Members, RankSet
from stacktree.model.stacks import FrameKind


class Location(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """A frame as reports show it."""

    function: str
    file: str = ""
    line: int = 0  # 0: unknown, or merged by function
    path: str = ""  # `file` without its install prefix
    source: str = ""
    library: bool = False  # not the user's own code
    kind: FrameKind | Literal["note"] = "python"  # a note stands in for frames: a thread's name, "no stack"

    def place(self) -> str:
        """`train.py:53`"""
        name = self.path.rpartition("/")[2]
        return f"{name}:{self.line}" if self.line else name

    def matches(self, pattern: re.Pattern[str]) -> bool:
        """Return whether the pattern of --focus or --hide is found in the function or in `file:line`."""
        return bool(pattern.search(self.function) or pattern.search(f"{self.file}:{self.line}"))


class Trace(msgspec.Struct, frozen=True):
    """One stack, and who showed it in which samples."""

    locations: tuple[Location, ...]  # outermost first
    shown: int  # how many are left when the frames below the communication call are cropped
    members: Members
    rank_class: int  # an index into `Report.classes`
    samples: tuple[int, ...]  # counted from 0
    thread: str = ""  # its name, unless this is the thread that matters


class TreeNode(msgspec.Struct, frozen=True, gc=False):
    location: Location
    members: Members  # the label of the edge from the parent
    classes: tuple[int, ...]  # those that pass through here
    children: tuple[int, ...]  # indices into `Tree.nodes`; suspects first
    suspect: bool  # a suspect passes through here
    traces: tuple[Trace, ...] = ()  # those that end here, as the options left them


class Tree(msgspec.Struct, frozen=True):
    """Flat, because stacks can be deeper than Python's recursion limit. Node 0 is the root, a note."""

    nodes: tuple[TreeNode, ...]


class TreeOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What the tree shows. None of this changes the verdict."""

    by: Literal["line", "function"] = "line"
    all_threads: bool = False
    full_stacks: bool = False  # keep the frames below the communication call
    sample: int | None = None  # only this one, counted from 1 (STAT's 2D tree); by default all are merged (3D)
    ranks: RankSet | None = None
    focus: str | None = None  # keep only stacks with a frame that matches this regular expression
    hide: str | None = None  # drop the frames that match
