"""The loops around a line. A retry, a slow loop with no visible counter and one endless call differ only in source.

Every answer is False if the file cannot be read here.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from stacktree.agent import limits, proc
from stacktree.model.snapshot import Sources
from stacktree.model.stacks import Frame, Thread

_READ_SECONDS = 2.0  # the file may be on the storage that hangs
_MAX_BYTES = 1 << 20
_LOOPS = (ast.While, ast.For, ast.AsyncFor, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SLEEP = re.compile(r"(.*\.)?sleep")
_SLEEP_OR_LOG = re.compile(r"(.*\.)?(sleep|print|log|debug|info|warn|warning|error|exception)|sys\.std(out|err)\.\w+")


def in_idle_loop(thread: Thread, sources: Sources) -> bool:
    """Its leaf is in a `while` loop that does nothing but test and sleep."""
    return any(_only(loop.body, lambda each: _calls(each, _SLEEP)) for loop in _whiles(thread, sources))


def in_retry_loop(thread: Thread, sources: Sources) -> bool:
    """The same, but it may log and count its attempts. If it tests that count, it will end by itself."""

    def retries(loop: ast.While) -> bool:
        tested = _names(node.test for node in ast.walk(loop) if isinstance(node, ast.While | ast.If) and _decides(node))
        return _only(loop.body, lambda each: _calls(each, _SLEEP_OR_LOG) or _counts(each, unless=tested))

    return any(map(retries, _whiles(thread, sources)))


def in_for_loop(thread: Thread, sources: Sources) -> bool:
    return any(isinstance(loop, ast.For) for loop in _innermost(thread, sources))


def in_one_call(thread: Thread, sources: Sources) -> bool:
    """No loop could have brought it back to where it is without changing a local that we see."""
    for depth, frame in enumerate(thread.frames):
        seen, loops = {name for at, name in thread.variables if at == depth}, _around(frame, sources)
        if loops is None or not all(isinstance(loop, ast.For) and _index(loop) in seen for loop in loops):
            return False
    return bool(thread.frames)


def _whiles(thread: Thread, sources: Sources) -> list[ast.While]:
    return [loop for loop in _innermost(thread, sources) if isinstance(loop, ast.While)]


def _innermost(thread: Thread, sources: Sources) -> list[ast.stmt | ast.expr]:
    """The one around its leaf, if there is any."""
    return ((_around(thread.frames[-1], sources) if thread.frames else None) or [])[-1:]


def _around(frame: Frame, sources: Sources) -> list[ast.stmt | ast.expr] | None:
    if "runpy" in os.path.basename(frame.file):
        return []
    # The agent leaves out a file that has changed since the job began, or that we were told not to read.
    if frame.file not in sources:
        return None
    loops = _loops_in(limits.gather(_read, [frame.file], _READ_SECONDS).get(frame.file, b""))
    return loops and [loop for loop in loops if loop.lineno <= frame.line <= (loop.end_lineno or 0)]


def _read(file: str) -> bytes:
    source = proc.read_bytes(file, _MAX_BYTES) if os.path.isfile(file) else b""
    return source if len(source) < _MAX_BYTES else b""


@lru_cache(maxsize=8)
def _loops_in(source: bytes) -> list[ast.stmt | ast.expr] | None:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, _LOOPS)] if source else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def _only(block: list[ast.stmt], allowed: Callable[[ast.stmt], bool]) -> bool:
    """Whether a block has none but these statements, apart from the branches that leave its loop."""

    def branch(statements: list[ast.stmt]) -> bool:
        return (bool(statements) and _leaves(statements[-1])) or _only(statements, allowed)

    def harmless(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            return branch(statement.body) and branch(statement.orelse)
        if isinstance(statement, ast.Try):
            handlers = (handler.body for handler in statement.handlers)
            return all(map(branch, (statement.body + statement.orelse, statement.finalbody, *handlers)))
        return isinstance(statement, ast.Pass | ast.Continue) or _leaves(statement) or allowed(statement)

    return all(map(harmless, block))


def _leaves(node: ast.AST) -> bool:
    return isinstance(node, ast.Break | ast.Return | ast.Raise)


def _decides(branch: ast.While | ast.If) -> bool:
    return isinstance(branch, ast.While) or any(map(_leaves, ast.walk(branch)))


def _calls(statement: ast.stmt, name: re.Pattern[str]) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and bool(name.fullmatch(ast.unparse(call.func)))


def _counts(statement: ast.stmt, unless: set[str]) -> bool:
    if not isinstance(statement, ast.AugAssign) or any(isinstance(node, ast.Call) for node in ast.walk(statement)):
        return False
    return isinstance(statement.target, ast.Name) and statement.target.id not in unless


def _index(loop: ast.For) -> str:
    """The name that differs in each round."""
    callee = ast.unparse(loop.iter.func) if isinstance(loop.iter, ast.Call) else ""
    if callee == "enumerate" and isinstance(loop.target, ast.Tuple):
        return ast.unparse(loop.target.elts[0])
    return ast.unparse(loop.target) if callee == "range" else ""


def _names(expressions: Iterable[ast.expr]) -> set[str]:
    return {node.id for each in expressions for node in ast.walk(each) if isinstance(node, ast.Name)}
