"""The call of torch.distributed that a thread is in, from the locals of its frame."""

from __future__ import annotations

from contextlib import suppress
from math import prod
from typing import NamedTuple

from stacktree.agent.memory import cpp, groups
from stacktree.agent.memory.calls import Tensor, in_torch
from stacktree.agent.memory.interpreter import Frame, Interpreter, Place
from stacktree.agent.memory.raw import FAILURES, require
from stacktree.agent.sample.pyspy import Stack

_INPUTS = ("input_tensor", "input", "tensor")
_MAX_DIMENSIONS = 64
_INLINE_DIMENSIONS = 5


class Blocked(NamedTuple):
    group: int  # the address of its Python object
    inputs: list[Tensor]  # empty if unknown
    site: Place | None


def blocked_call(python: Interpreter, frames: list[Frame], stack: Stack) -> Blocked | None:
    """`stack` ends in torch.distributed, and `frames` are its outer frames."""
    if not frames or len(frames) != len(stack.frames):
        return None
    frame = frames[-1]
    if "async_op" not in frame.code.names:
        return None
    group = python.local(frame, "group")
    if not group or python.type_name(group) == "NoneType":
        group = groups.default_group(python)
    name = next((name for name in _INPUTS if name in frame.code.names), "")
    # For `scatter`, `tensor` is the output.
    found = None if frame.code.function == "scatter" else _tensor(python, python.local(frame, name))
    callers = [Place(*caller[:3]) for caller in stack.frames if not in_torch(caller.file)]
    return Blocked(group, [found] if found else [], callers[-1] if callers else None)


def _tensor(python: Interpreter, address: int) -> Tensor | None:
    """Return a tensor's shape and dtype, if exactly one of the known layouts fits it."""
    if not address:
        return None
    found = []
    for native in python.memory.words(address + 16, 2):
        if "TensorImpl" in cpp.class_name(python.memory, native):
            for offset in (56, 64):
                with suppress(*FAILURES):
                    found.append(_sized(python, native + offset))
    return found[0] if len(found) == 1 else None


def _sized(python: Interpreter, address: int) -> Tensor:
    dimensions, elsewhere, elements, dtype, has_device = python.memory.unpack("QQ80xqH2xB", address)
    require(dimensions <= _MAX_DIMENSIONS and has_device == 1)
    shape = python.memory.unpack(f"{dimensions}q", address + 8 if dimensions <= _INLINE_DIMENSIONS else elsewhere)
    require(prod(shape) == elements and min(shape, default=0) >= 0)
    return Tensor(shape, dtype)
