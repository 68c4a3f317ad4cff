"""Find the rank that holds up a hung distributed Python job.

The names in `__all__` are the public API (docs/api.md). The subpackages are internal.
"""

from stacktree import checks
from stacktree.api import analyze, attach, load, tree_graph
from stacktree.model.errors import StacktreeError, UsageError
from stacktree.render import render  # the function hides its package on purpose
from stacktree.watch import enable

__all__ = [
    "StacktreeError",
    "UsageError",
    "analyze",
    "attach",
    "checks",
    "enable",
    "load",
    "render",
    "tree_graph",
]
