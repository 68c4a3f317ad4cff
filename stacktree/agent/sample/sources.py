"""The statements that the sampled frames stand on. MPI calls and `work.wait()` show nowhere else."""

from __future__ import annotations

import ast
import io
import os
import re
import stat
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent import parallel, proc
from stacktree.agent.discover import announcement
from stacktree.agent.sample import branches, loops, variables
from stacktree.agent.sample.masking import masked_code
from stacktree.agent.sample.sampler import ProcessSample

MAX_STATEMENT = 300
_MAX_FILE_BYTES = 8 << 20
_MAX_FILES, _MAX_LINES = 200, 200
_CLOCK_SLACK = 2.0
_DEFINITION = re.compile(r"(async +)?def \w+ *[(\[]")
_WAIT = re.compile(r"(?<![\w.])(\w+)\.[Ww]ait\(")
_POSTING_REACH = 40  # lines
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


class SourceLines(NamedTuple):
    files: dict[str, dict[int, str]]  # the statements, by file and line
    branches: dict[str, dict[int, list[int]]]  # the heads of the branches around them
    loops: dict[str, dict[int, str]]  # the kind of loop around them
    notes: list[str]  # on what was left out


class _FileLines(NamedTuple):
    statements: dict[int, str]
    branches: dict[int, list[int]]
    loops: dict[int, str]


class Sources:
    def __init__(self) -> None:
        self._lines: dict[str, set[int]] = defaultdict(set)
        self._readers: dict[str, proc.Stat] = {}  # a process that sees the file
        self._read_before: set[tuple[str, int]] = set()

    def note(self, process: proc.Stat, look: ProcessSample) -> None:
        """Note the lines to read: each thread's innermost, and those in the user's own code."""
        for thread in look.threads:
            frames = thread.stack.frames
            own = [frame for frame in frames if not variables.in_library(frame.file)]
            for frame in frames[-1:] + own:
                self.note_line(process, frame.file, frame.line)

    def note_line(self, process: proc.Stat, file: str, line: int) -> None:
        if (file, line) in self._read_before:
            return
        if file not in self._lines and len(self._lines) >= _MAX_FILES:
            return
        if len(self._lines[file]) < _MAX_LINES:
            self._lines[file].add(line)
            self._readers.setdefault(file, process)

    def read(self, seconds: float) -> SourceLines:
        """Return the lines that were not read before."""
        lines, self._lines = self._lines, defaultdict(set)
        readers, self._readers = self._readers, {}
        self._read_before.update((file, line) for file in lines for line in lines[file])
        found = parallel.gather(lambda file: _read_file(file, lines[file], readers[file]), lines, seconds)
        changed = sorted(file for file, content in found.items() if content is None)
        notes = [f"{file} has changed since the job started, so its lines are not shown." for file in changed[:5]]
        if len(found) < len(lines):
            notes.append("Reading some source files timed out, so their lines are not shown.")
        return _combined(found, notes)


def _combined(files: dict[str, _FileLines | None], notes: list[str]) -> SourceLines:
    combined = SourceLines({}, {}, {}, notes)
    for file in sorted(files):
        content = files[file]
        if content is None:
            continue
        if content.statements:
            combined.files[file] = content.statements
        if content.branches:
            combined.branches[file] = content.branches
        if content.loops:
            combined.loops[file] = content.loops
    return combined


def _read_file(file: str, wanted: set[int], process: proc.Stat) -> _FileLines | None:
    """Return the wanted lines of a file, or None if it has changed since the process started."""
    path = _path_of(file, process.pid)
    try:
        about = os.stat(path)
    except (OSError, ValueError):
        return _FileLines({}, {}, {})
    if not _may_show(about, process):
        return _FileLines({}, {}, {})
    if about.st_mtime > process.start_time() + _CLOCK_SLACK:
        return None
    lines = _decode(proc.read_bytes(path, _MAX_FILE_BYTES))
    heads, kinds = _branches_and_loops(file, lines, wanted)
    postings = [_postings(lines, line) for line in wanted]
    shown = wanted.union(*heads.values(), *postings)
    statements = {line: statement(lines, line) for line in sorted(shown)}
    return _FileLines({line: text for line, text in statements.items() if text}, heads, kinds)


def _path_of(file: str, pid: int) -> str:
    """Return the path at which we see a file that the process has named."""
    if not file.startswith("/"):
        return f"/proc/{pid}/cwd/{file}"
    if announcement.in_folder(pid):
        return file  # its root is hidden, but it shares our folders
    return f"/proc/{pid}/root{file}"


def _branches_and_loops(file: str, lines: list[str], wanted: set[int]) -> tuple[dict[int, list[int]], dict[int, str]]:
    """Return those around the wanted lines. A library is parsed only if it sleeps, as when it polls for a lock."""
    is_own = not variables.in_library(file)
    sleeps = any("sleep(" in statement(lines, line) for line in wanted)
    tree = _parse(lines) if is_own or sleeps else None
    if tree is None:
        return {}, {}
    heads = branches.around(tree, lines, wanted) if is_own else {}
    return heads, loops.around(tree, wanted)


def _parse(lines: list[str]) -> ast.AST | None:
    try:
        return ast.parse("\n".join(lines))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the job's Python may be newer than ours
        return None


def _postings(lines: list[str], line: int) -> Iterator[int]:
    """Yield, for `request.wait()`, the lines of its function that set `request`: they name the peer."""
    waited = _WAIT.search(lines[line - 1]) if 0 < line <= len(lines) else None
    if not waited:
        return
    for earlier in range(line - 1, max(line - _POSTING_REACH, 0), -1):
        text = lines[earlier - 1].lstrip()
        if _DEFINITION.match(text):
            return
        if re.match(rf"{waited[1]} *=", text):
            yield earlier


def _may_show(about: os.stat_result, process: proc.Stat) -> bool:
    """A frame can name any file. Root must not copy out one that the rank's owner could not read."""
    if not stat.S_ISREG(about.st_mode) or about.st_size > _MAX_FILE_BYTES:
        return False
    owner = proc.owner(process.pid)
    return owner in (os.geteuid(), about.st_uid) or bool(about.st_mode & stat.S_IROTH)


def _decode(data: bytes) -> list[str]:
    try:
        text = data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0], errors="replace")
    except (SyntaxError, LookupError, UnicodeError):
        text = data.decode(errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def statement(lines: list[str], line: int) -> str:
    """Return the whole logical statement that covers a line, on one line and without comments."""
    if not 0 < line <= len(lines):
        return ""
    first = line - 1  # tokenizing begins at the nearest `def` above
    while first > 0 and not _DEFINITION.match(lines[first].lstrip()):
        first -= 1
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        for tokens in _logical_lines(lines, first):
            if tokens[-1].end[0] + first >= line:
                return masked_code(_joined(tokens))[:MAX_STATEMENT]
    return masked_code(lines[line - 1].partition("#")[0].strip())[:MAX_STATEMENT]


def _logical_lines(lines: list[str], first: int) -> Iterator[list[tokenize.TokenInfo]]:
    flush_left = (lines[index].lstrip() + "\n" for index in range(first, len(lines)))  # we begin at any depth
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(lambda: next(flush_left, "")):
        if token.type == tokenize.NEWLINE and tokens:
            yield tokens
            tokens = []
        elif token.type not in _LAYOUT:
            tokens.append(token)


def _joined(tokens: list[tokenize.TokenInfo]) -> str:
    text = tokens[0].string
    for before, token in zip(tokens, tokens[1:]):
        if before.end[0] == token.start[0]:
            if token.start[0] == token.end[0]:
                text += token.line[before.end[1] : token.start[1]]  # the space between them
        elif token.string in ")]}":
            text = text.removesuffix(",")
        elif before.string not in "([{" and token.string != ".":
            text += " "
        text += token.string
    return " ".join(text.split())
