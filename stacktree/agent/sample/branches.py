"""The `if`, `elif` and `else` blocks around a line. In a mismatch they show why only some ranks came there."""

from __future__ import annotations

import ast
from collections.abc import Iterable

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def around(tree: ast.AST, source: list[str], lines: Iterable[int]) -> dict[int, list[int]]:
    """Return, for each of the lines that is in a branch, the lines of those branches' heads, outermost first."""
    found = {line: _heads(tree, line, source) for line in lines}
    return {line: heads for line, heads in found.items() if heads}


def _heads(tree: ast.AST, line: int, source: list[str]) -> list[int]:
    heads: list[int] = []
    node = tree
    while child := _child_at(node, line):
        if isinstance(child, _SCOPES):
            heads = []
        elif isinstance(node, ast.If):
            heads += [node.lineno] if child in node.body else _else_line(node, source)
        node = child
    return heads


def _child_at(node: ast.AST, line: int) -> ast.AST | None:
    """Return the statement or `except` block right below the node that covers the line."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.stmt, ast.ExceptHandler)) and covers(child, line):
            return child
    return None


def covers(node: ast.stmt | ast.expr | ast.ExceptHandler, line: int) -> bool:
    return line in range(node.lineno, (node.end_lineno or 0) + 1)


def _else_line(node: ast.If, source: list[str]) -> list[int]:
    """Return the line of the `else`, or nothing for an `elif`, which is a head of its own."""
    between = range(node.orelse[0].lineno, node.body[-1].end_lineno or node.lineno, -1)
    return [line for line in between if source[line - 1].lstrip().startswith("else")][:1]
