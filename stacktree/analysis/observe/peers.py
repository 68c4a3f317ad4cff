"""Which rank a send or a receive is for, from the call's locals or its statement."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.cohorts import Cohort, Member
from stacktree.model.stacks import Value

Scope = dict[str, Value]
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitXor: operator.xor,
}
_WORLD_NAMES = ("comm", "world", "COMM_WORLD", "comm_world", "dist", "distributed")
_ON_A_VARIABLE = re.compile(r"\bcomm\.")


def peer_of(cohort: Cohort, member: Member, reader: Reader, world_size: int | None) -> int | None:
    """A global rank, or None: a wrong edge is worse than no edge."""
    peer = argument(cohort, member, reader, cohort.activity.peer, world_size, position=1)
    return peer if peer is not None and 0 <= peer < (world_size or peer + 1) else None


def is_presumed(cohort: Cohort, reader: Reader) -> bool:
    """The peer was read from a call on a variable such as `comm`, which may hold a part of the world."""
    frame = cohort.thread.frames[cohort.activity.depth - 1]
    return reader.key(frame)[0] != cohort.activity.operation and bool(_ON_A_VARIABLE.search(reader.statement(frame)))


def argument(
    cohort: Cohort, member: Member, reader: Reader, names: tuple[str, ...], world_size: int | None, position: int = 99
) -> int | None:
    _, number, thread = cohort.glimpses[-1]
    depth = cohort.activity.depth - 1
    scope = {
        name: value for (at, name), value in member.process.samples[number].locals_of(thread).items() if at == depth
    }
    frame = cohort.thread.frames[depth]
    if reader.key(frame)[0] == cohort.activity.operation or not cohort.activity.operation:
        return next((value for name in names if type(value := scope.get(name)) is int), None)
    # The call has no frame of its own. A communicator other than the world numbers its ranks differently.
    rank = member.process.rank
    call = _find_call(reader.statement(frame), cohort.activity.operation)
    if call is None or rank is None or scope.setdefault("rank", rank) != rank:
        return None
    if world_size and scope.setdefault("size", world_size) != world_size:
        return None
    given = [keyword.value for keyword in call.keywords if keyword.arg in names] + call.args[position : position + 1]
    return _evaluate(given[0], scope) if given else None


@lru_cache(maxsize=256)
def _find_call(statement: str, method: str) -> ast.Call | None:
    try:
        tree = ast.parse(f"{statement} pass" if statement.endswith(":") else statement)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == method:
            owner = node.func.value
            if getattr(owner, "attr", getattr(owner, "id", "")) in _WORLD_NAMES:
                return node
    return None


def _evaluate(node: ast.expr, scope: Scope) -> int | None:
    """Whole numbers, locals and arithmetic; nothing is ever called."""
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = _evaluate(node.left, scope), _evaluate(node.right, scope)
        if left is None or right is None or (right == 0 and isinstance(node.op, (ast.Mod, ast.FloorDiv))):
            return None
        return _ARITHMETIC[type(node.op)](left, right)
    value = scope.get(node.id) if isinstance(node, ast.Name) else node.value if isinstance(node, ast.Constant) else None
    return value if type(value) is int else None
