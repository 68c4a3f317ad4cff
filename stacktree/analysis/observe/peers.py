"""Which rank a send or a receive is for, from the call's locals or its statement."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache

from stacktree.analysis.observe.activity import StackReader
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess
from stacktree.model.stacks import Frame, Value

_Scope = dict[str, Value]  # the locals of one frame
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


def peer_of(cohort: Cohort, member: PlacedProcess, reader: StackReader, world_size: int | None) -> int | None:
    """Return the global rank at the other end of the call, or None if unsure: a wrong edge is worse than no edge."""
    peer = argument(cohort, member, reader, cohort.activity.peer, world_size, position=1)
    if peer is None or peer < 0:
        return None
    if world_size and peer >= world_size:
        return None
    return peer


def is_presumed(cohort: Cohort, reader: StackReader) -> bool:
    """Return whether the peer was read from a call on a variable such as `comm`, which may hold a part of the world."""
    if _has_own_frame(cohort, reader):
        return False
    return bool(_ON_A_VARIABLE.search(reader.statement(_call_frame(cohort))))


def argument(
    cohort: Cohort,
    member: PlacedProcess,
    reader: StackReader,
    names: tuple[str, ...],
    world_size: int | None,
    position: int | None = None,
) -> int | None:
    """Return the integer that the rank passed to its call, under one of these names or at this position."""
    scope = _call_scope(cohort, member)
    operation = cohort.activity.operation
    if _has_own_frame(cohort, reader) or not operation:
        return _first_integer(scope, names)
    call = _find_call(reader.statement(_call_frame(cohort)), operation)
    if call is None:
        return None
    world_scope = _in_world(scope, member.process.rank, world_size)
    expression = _argument_in(call, names, position)
    if world_scope is None or expression is None:
        return None
    return _evaluate(expression, world_scope)


def _call_frame(cohort: Cohort) -> Frame:
    """Return the frame of the communication call, or that of its caller if the call has none."""
    return cohort.thread.frames[cohort.activity.depth - 1]


def _has_own_frame(cohort: Cohort, reader: StackReader) -> bool:
    function, _, _ = reader.key(_call_frame(cohort))
    return function == cohort.activity.operation


def _call_scope(cohort: Cohort, member: PlacedProcess) -> _Scope:
    """Return this rank's locals in the frame of the call."""
    last = cohort.thread_samples[-1]
    values = member.process.samples[last.number].locals_of(last.position)
    call_depth = cohort.activity.depth - 1
    return {name: value for (depth, name), value in values.items() if depth == call_depth}


def _first_integer(scope: _Scope, names: tuple[str, ...]) -> int | None:
    for name in names:
        value = scope.get(name)
        if type(value) is int:  # not a bool
            return value
    return None


def _in_world(scope: _Scope, rank: int | None, world_size: int | None) -> _Scope | None:
    """Return the scope with `rank` and `size`, or None if it has other values: those are another communicator's."""
    if rank is None or scope.setdefault("rank", rank) != rank:
        return None
    if world_size and scope.setdefault("size", world_size) != world_size:
        return None
    return scope


@lru_cache(maxsize=256)
def _find_call(statement: str, method: str) -> ast.Call | None:
    """Return the statement's call of this method on the world communicator."""
    if statement.endswith(":"):
        statement += " pass"
    try:
        tree = ast.parse(statement)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _is_method_of_world(node.func, method):
            return node
    return None


def _is_method_of_world(function: ast.expr, method: str) -> bool:
    if not isinstance(function, ast.Attribute) or function.attr != method:
        return False
    owner = function.value
    if isinstance(owner, ast.Attribute):
        return owner.attr in _WORLD_NAMES
    return isinstance(owner, ast.Name) and owner.id in _WORLD_NAMES


def _argument_in(call: ast.Call, names: tuple[str, ...], position: int | None) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg in names:
            return keyword.value
    if position is not None and position < len(call.args):
        return call.args[position]
    return None


def _evaluate(node: ast.expr, scope: _Scope) -> int | None:
    """Return the value of whole numbers, locals and arithmetic on them. Nothing is ever called."""
    if isinstance(node, ast.BinOp):
        return _calculate(node, scope)
    if isinstance(node, ast.Name):
        return _first_integer(scope, (node.id,))
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    return None


def _calculate(node: ast.BinOp, scope: _Scope) -> int | None:
    operate = _ARITHMETIC.get(type(node.op))
    if operate is None:
        return None
    left = _evaluate(node.left, scope)
    right = _evaluate(node.right, scope)
    if left is None or right is None:
        return None
    try:
        return operate(left, right)
    except ZeroDivisionError:
        return None
