"""The call of torch.distributed that a thread is in, from the locals of its frame."""

from __future__ import annotations

from contextlib import suppress
from math import prod
from typing import NamedTuple

from stacktree.agent.memory import cpp, groups
from stacktree.agent.memory.calls import Tensor, in_torch
from stacktree.agent.memory.interpreter import Interpreter, PyFrame, SourceLine
from stacktree.agent.memory.raw import FAILURES, require
from stacktree.agent.sample.pyspy import Stack

_INPUTS = ("input_tensor", "input", "tensor")
_MAX_DIMENSIONS = 64
_INLINE_DIMENSIONS = 5


class Blocked(NamedTuple):
    group: int  # the address of its Python object
    inputs: list[Tensor]  # empty if unknown
    site: SourceLine | None


def blocked_call(python: Interpreter, frames: list[PyFrame], stack: Stack) -> Blocked | None:
    """Return the collective that a stack ends in, or None.

    `stack` is py-spy's, and ends in torch.distributed. `frames` are those of its frames that are still in memory.
    """
    if not frames or len(frames) != len(stack.frames):
        return None
    frame = frames[-1]
    if "async_op" not in frame.code.names:  # every collective has this argument
        return None
    group = python.local(frame, "group")
    if not group or python.type_name(group) == "NoneType":
        group = groups.default_group(python)
    return Blocked(group, _inputs(python, frame), _site(stack))


def _inputs(python: Interpreter, frame: PyFrame) -> list[Tensor]:
    if frame.code.function == "scatter":  # there, `tensor` is the output
        return []
    for name in _INPUTS:
        if name in frame.code.names:
            tensor = _tensor(python, python.local(frame, name))
            return [tensor] if tensor else []
    return []


def _site(stack: Stack) -> SourceLine | None:
    """Return the innermost caller outside torch."""
    for caller in reversed(stack.frames):
        if not in_torch(caller.file):
            return SourceLine(*caller[:3])
    return None


def _tensor(python: Interpreter, address: int) -> Tensor | None:
    """Return a tensor's shape and dtype, if exactly one of the known layouts fits it."""
    if not address:
        return None
    found = []
    for native in python.memory.words(address + 16, 2):
        if "TensorImpl" in cpp.class_name(python.memory, native):
            for offset in (56, 64):
                with suppress(*FAILURES):
                    found.append(_tensor_at(python, native + offset))
    return found[0] if len(found) == 1 else None


def _tensor_at(python: Interpreter, address: int) -> Tensor:
    dimensions, elsewhere, elements, dtype, has_device = python.memory.unpack("QQ80xqH2xB", address)
    require(dimensions <= _MAX_DIMENSIONS and has_device == 1)
    sizes = address + 8 if dimensions <= _INLINE_DIMENSIONS else elsewhere
    shape = python.memory.unpack(f"{dimensions}q", sizes)
    require(prod(shape) == elements and min(shape, default=0) >= 0)
    return Tensor(shape, dtype)
