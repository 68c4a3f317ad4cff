"""Native frames, named as the agent names them, so that one rule fits a pasted stack and a live one."""

from __future__ import annotations

from stacktree.agent.deep import frames
from stacktree.model.stacks import Frame

UNKNOWN = frames.UNKNOWN


def native_frame(symbol: str, file: str = "", line: int = 0) -> Frame:
    return Frame(frames.name(symbol.strip()), file, line, "native")
