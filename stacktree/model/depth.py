"""What a second, deeper look at one rank showed. Few ranks get one, so it stays apart from their samples."""

from __future__ import annotations

import msgspec

from stacktree.model.stacks import Frame, View

NOT_PYTHON = "not a Python process"  # a view's `problem`


class DeepLook(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    pid: int
    view: View | None = None  # native frames among the Python ones, and the threads that have only native ones
    kernels: tuple[str, ...] | None = None  # None unless a debugger is known to have reached the GPU
    device: tuple[Frame, ...] = ()  # of the first kernel, outermost first
    problems: tuple[str, ...] = ()
