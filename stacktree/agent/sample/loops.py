"""The innermost loop around a line. From outside, a retry, a slow loop and one endless call look the same."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from stacktree.agent.sample.branches import covers

_LOOPS = (ast.While, ast.For, ast.AsyncFor, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_EXITS = (ast.Break, ast.Return, ast.Raise)
_CLOCK = re.compile(r"time|monotonic|perf_counter|now|utcnow")
_PAUSE = re.compile(r"sleep|min|max|random|uniform")
_LOG = re.compile(r"print|log|debug|info|warn|warning|error|exception|print_exc|flush")
_PAUSE_OR_FLAG = re.compile(rf"{_PAUSE.pattern}|exists|is_?(file|dir)|stat|is_set|is_alive|poll|done|ready|empty")


def around(tree: ast.AST, lines: Iterable[int]) -> dict[int, str]:
    """Return a `model.snapshot.Loop` for each line."""
    blocks = [node for node in ast.walk(tree) if isinstance(node, _LOOPS + _FUNCTIONS)]
    found = {}
    for line in lines:
        covering = [block for block in blocks if covers(block, line)]
        found[line] = _kind(covering[-1]) if covering else "none"
    return found


def _kind(block: ast.AST) -> str:
    if isinstance(block, _FUNCTIONS):
        return "none"
    if _counts(block):
        return "counts"
    if not isinstance(block, ast.While) or not _only_waits(block.body):
        return "other"
    if any(map(_CLOCK.fullmatch, _calls_in_tests(block))):
        return "other"  # it ends by itself
    if all(map(_PAUSE_OR_FLAG.fullmatch, _calls(block))):
        return "idles"
    return "retries"


def _counts(loop: ast.AST) -> bool:
    if isinstance(loop, ast.For) and _name_called(loop.iter) in ("range", "enumerate"):
        return True
    return isinstance(loop, (ast.While, ast.For)) and any(map(_is_increment, loop.body))


def _only_waits(statements: list[ast.stmt]) -> bool:
    """Return whether a pass through them that stays in the loop only tests, logs and sleeps."""
    return _always_leaves(statements) or all(map(_is_part_of_waiting, statements))


def _always_leaves(statements: list[ast.stmt]) -> bool:
    if not statements or not isinstance(statements[-1], _EXITS):
        return False
    return not any(isinstance(node, ast.Continue) for statement in statements for node in ast.walk(statement))


def _is_part_of_waiting(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return _only_waits(statement.body) and _only_waits(statement.orelse)
    if isinstance(statement, ast.Try):
        blocks = [statement.body + statement.orelse, statement.finalbody]
        blocks += [handler.body for handler in statement.handlers]
        return all(map(_only_waits, blocks))
    if isinstance(statement, ast.With):
        return _only_waits(statement.body)
    if isinstance(statement, ast.Expr) and _LOG.fullmatch(_name_called(statement.value)):
        return True
    if isinstance(statement, (ast.Expr, ast.Assign, ast.AugAssign)):
        return all(map(_PAUSE.fullmatch, _calls(statement))) and not _is_increment(statement)
    return isinstance(statement, (ast.Pass, ast.Continue))


def _is_increment(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.AugAssign) or not isinstance(statement.op, (ast.Add, ast.Sub)):
        return False
    return isinstance(statement.value, ast.Constant) and isinstance(statement.value.value, int)


def _calls_in_tests(loop: ast.While) -> list[str]:
    names = []
    for node in ast.walk(loop):
        if isinstance(node, (ast.While, ast.If)):
            names += _calls(node.test)
    return names


def _calls(node: ast.AST) -> list[str]:
    return [_name_called(inner) for inner in ast.walk(node) if isinstance(inner, ast.Call)]


def _name_called(node: ast.AST) -> str:
    """Return `sleep` for `time.sleep(1)`, or "" if the node is no call."""
    if not isinstance(node, ast.Call):
        return ""
    return ast.unparse(node.func).rpartition(".")[2]
