"""Views written once each, with their frames and stacks. Agents' answers and snapshot files share this layout."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

import msgspec

from stacktree.model.stacks import Condition, Frame, Thread, View

Index = Annotated[int, msgspec.Meta(ge=0)]


class ThreadRow(msgspec.Struct, array_like=True):
    stack: Index
    name: str
    main: bool
    state: str
    wchan: str
    holds_gil: bool
    variables: tuple[tuple[Index, str], ...]


class ViewRow(msgspec.Struct, array_like=True):
    threads: list[ThreadRow]
    condition: Condition
    problem: str


class Tables(msgspec.Struct):
    frames: list[Frame]
    stacks: list[list[Index]]
    views: list[ViewRow]

    @classmethod
    def of(cls, views: Iterable[View]) -> Tables:
        frames: dict[Frame, int] = {}
        stacks: dict[tuple[Frame, ...], int] = {}

        def row(thread: Thread) -> ThreadRow:
            stack = stacks.setdefault(thread.frames, len(stacks))
            return ThreadRow(
                stack, thread.name, thread.main, thread.state, thread.wchan, thread.holds_gil, thread.variables
            )

        rows = [ViewRow([row(thread) for thread in view.threads], view.condition, view.problem) for view in views]
        indices = [[frames.setdefault(frame, len(frames)) for frame in stack] for stack in stacks]
        return cls(list(frames), indices, rows)

    def unpack(self) -> list[View]:
        """Raises IndexError if a row points outside its table."""
        stacks = [tuple(self.frames[index] for index in stack) for stack in self.stacks]

        def thread(row: ThreadRow) -> Thread:
            frames = stacks[row.stack]
            if any(depth >= len(frames) for depth, _ in row.variables):
                raise IndexError("a local belongs to no frame")
            return Thread(frames, row.name, row.main, row.state, row.wchan, row.holds_gil, row.variables)

        return [View(tuple(map(thread, row.threads)), row.condition, row.problem) for row in self.views]
