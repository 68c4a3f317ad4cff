"""py-spy leaves out a frame whose path is not valid UTF-8, and so its caller would be blamed."""

from __future__ import annotations

from stacktree.agent.memory.interpreter import PyFrame
from stacktree.agent.sample.pyspy import PySpyFrame, Stack

_UNDECODABLE = "\N{REPLACEMENT CHARACTER}"


def with_skipped_frames(stack: Stack, frames: list[PyFrame]) -> Stack:
    """Return the stack with those frames put back, without their lines. `frames` are as the memory has them."""
    decodable = [frame.code.file for frame in frames if _UNDECODABLE not in frame.code.file]
    if len(decodable) == len(frames):
        return stack
    if decodable != [frame.file for frame in stack.frames]:  # the thread has moved on
        return stack
    seen = iter(stack.frames)
    whole = []
    for frame in frames:
        if _UNDECODABLE in frame.code.file:
            whole.append(PySpyFrame(frame.code.function, frame.code.file, 0, {}))
        else:
            whole.append(next(seen))
    return stack._replace(frames=whole)
