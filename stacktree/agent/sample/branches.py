"""The `if`, `elif` and `else` blocks around a line. In a mismatch they show why only some ranks came there."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def around(tree: ast.AST, source: list[str], lines: Iterable[int]) -> dict[int, list[int]]:
    """Return, for each of the lines that is in a branch, the lines of those branches' heads, outermost first."""
    found = {line: _heads(tree, line, source) for line in lines}
    return {line: heads for line, heads in found.items() if heads}


def _heads(tree: ast.AST, line: int, source: list[str]) -> list[int]:
    heads: list[int] = []
    node = tree
    while child := next(_covering(node, line), None):
        if isinstance(child, _SCOPES):
            heads = []
        elif isinstance(node, ast.If) and child in node.body:
            heads.append(node.lineno)
        elif isinstance(node, ast.If) and child in node.orelse:
            heads += _else_line(node, source)
        node = child
    return heads


def _covering(node: ast.AST, line: int) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.stmt, ast.ExceptHandler)) and child.lineno <= line <= (child.end_lineno or 0):
            yield child


def _else_line(node: ast.If, source: list[str]) -> list[int]:
    """Return the line of the `else`, or nothing for an `elif`, which is a head of its own."""
    between = range(node.orelse[0].lineno, node.body[-1].end_lineno or node.lineno, -1)
    return [line for line in between if source[line - 1].lstrip().startswith("else")][:1]
