"""Telling `while not ready(): sleep(1)` from a slow loop whose counter we cannot see. Only the source differs."""

from __future__ import annotations

import ast
import os

from stacktree.agent import limits, proc
from stacktree.model.snapshot import Sources
from stacktree.model.stacks import Thread

_READ_SECONDS = 2.0  # the file may be on the storage that hangs
_MAX_BYTES = 1 << 20


def in_idle_loop(thread: Thread, sources: Sources) -> bool:
    """Its leaf is in a `while` loop that does nothing but test and sleep. False if the file cannot be read here."""
    # The agent leaves out a file that has changed since the job began, or that we were told not to read.
    if not thread.frames or thread.frames[-1].file not in sources:
        return False
    leaf = thread.frames[-1]
    source = limits.gather(_read, [leaf.file], _READ_SECONDS).get(leaf.file, b"")
    try:
        loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.While)]
    except (SyntaxError, ValueError, RecursionError):
        return False
    around = [loop for loop in loops if loop.lineno <= leaf.line <= (loop.end_lineno or 0)]
    return any(all(map(_does_nothing, loop.body)) for loop in around)


def _read(file: str) -> bytes:
    return proc.read_bytes(file, _MAX_BYTES) if os.path.isfile(file) else b""


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(_leaves(block) or all(map(_does_nothing, block)) for block in (statement.body, statement.orelse))
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).rpartition(".")[2] == "sleep"
    return isinstance(statement, ast.Pass | ast.Continue) or _leaves([statement])


def _leaves(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Break | ast.Return | ast.Raise)
