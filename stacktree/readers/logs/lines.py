"""From a line, less its prefixes, to tokens. Each format is asked, then again with the damage of pasting undone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from stacktree.model.line_rules import LineRule
from stacktree.readers.formats import (
    eu_stack,
    failed_collective,
    faulthandler,
    gdb,
    pyspy,
    pystack,
    pytest_timeout,
    tracebacks,
)
from stacktree.readers.formats.tokens import ExceptionLine, Frames, Mark, Message, Text, Token
from stacktree.readers.logs import titles
from stacktree.readers.logs.messages import Messages
from stacktree.readers.logs.signs import Signs

_FORMATS = (
    pyspy.parse,
    faulthandler.parse,
    tracebacks.parse,
    pystack.parse,
    pytest_timeout.parse,
    failed_collective.parse,
    gdb.parse,
    eu_stack.parse,
)
# Text that has none of these holds no stack. `File \"` is how JSON has it.
_SIGNS_OF_STACKS = ("hread ", 'File "', 'File \\"', "File: ", "Traceback", "#0 ", "#1 ", "___ ")
_PY_SPY_FRAME = re.compile(r"\.py:\d+\)")
_HEAD, _TAIL = 1500, 500  # of a longer line, patterns see only these ends
_CACHED_RUN = 1 << 15  # characters, at most
_QUOTE = re.compile(r"(?:> ?)+")
_FENCE = re.compile(r'(?:`{3,}|~~~$|"""$|</?(?:details|pre)>$)')
_MARKUP = re.compile(r"</?(?:details|summary|pre|code|br|p|b|strong|span|div)\b[^<>]*>|^\*\*|\*\*(?=:?$)|^`+|`+$")
_DEDUPLICATED = re.compile(r" ?\[repeated \d+x across cluster\].*")
# Where a dump's line begins behind a prefix that we do not know, a progress bar or a ^C.
_ANCHOR = re.compile(
    r'Traceback (?:\(most|for thread)|(?:\((?:Python|C)\) )?File "|Current thread 0x|Thread (?:0x\w+|\d+) \('
    r"|Process \d+: |Timeout \(\d|(?<=  )[^\s(]+ \(\S+\.py:\d+\)$"
)


class Line(NamedTuple):
    indent: int
    tokens: tuple[Token, ...]


class LineReader:
    """Turns lines into tokens. Most ranks print the same lines, so it remembers those that it has read."""

    def __init__(self, own_rules: Sequence[LineRule] = ()) -> None:
        self.messages = Messages(own_rules)
        self._signs = Signs([*_SIGNS_OF_STACKS, *self.messages.signs])
        self._cached_line = lru_cache(maxsize=8192)(self._read_line)
        self._cached_run = lru_cache(maxsize=256)(self._read_run)

    def may_matter(self, block: str) -> bool:
        """Return whether the block can hold a stack or a message."""
        return self._signs.any_in(block) or bool(_PY_SPY_FRAME.search(block))

    def line(self, line: str) -> Line:
        if len(line) > _HEAD + _TAIL:
            line = line[:_HEAD] + line[-_TAIL:]
        return self._cached_line(line)

    def run(self, run: str) -> tuple[Line, ...]:
        """Return the lines of a text that has a newline before each. py-spy's frames in a row become one."""
        return self._cached_run(run) if len(run) < _CACHED_RUN else self._read_run(run)

    def _read_run(self, run: str) -> tuple[Line, ...]:
        lines: list[Line] = []
        for are_frames, group in groupby(map(self.line, run.split("\n")[1:]), _is_py_spy_frame):
            if are_frames:
                lines.append(_as_one(list(group)))
            else:
                lines += group
        return tuple(lines)

    def _read_line(self, line: str) -> Line:
        quote = _QUOTE.match(line)
        body = line[quote.end() :] if quote else line
        text = body.strip()
        indent = len(body.rstrip()) - len(text)
        ends_in_markup = text.endswith(("<br>", "**", "`", "across cluster]"))
        tokens = () if ends_in_markup else self._whole_line(text)
        if not tokens:
            tokens = self._repaired(text)
        if not tokens:
            tokens = (Text(text, bool(quote)),)
        return Line(indent, tokens)

    def _whole_line(self, text: str) -> tuple[Token, ...]:
        """Return the tokens of a line that is part of a stack, from its first character to its last."""
        token = stack_token(text)
        if not token:
            return ()
        is_an_error = isinstance(token, ExceptionLine) or text.startswith("Fatal")
        if not is_an_error:
            return (token,)
        message = self.messages.parse(text)
        tokens = (message, token) if message else (token,)
        return (*tokens, *titles.after_an_exception(text))

    def _repaired(self, text: str) -> tuple[Token, ...]:
        """Return the tokens of the line without what Ray, Markdown or HTML has added to it."""
        if "across cluster]" in text and _DEDUPLICATED.search(text):
            tokens = self._repaired(_DEDUPLICATED.sub("", text))
            return (Mark("deduplicated"), *map(_as_repeated, tokens))
        bare = _without_markup(text)
        tokens = self._whole_line(bare) or self._within_line(bare)
        # A fence may be glued to the first line; one that is glued to the last has nothing to end.
        return (Mark("fence"), *tokens) if _FENCE.match(text) else tokens

    def _within_line(self, text: str) -> tuple[Token, ...]:
        """Return the tokens of a message, a title, or the part of a stack that begins in the middle of a line."""
        if message := self.messages.parse(text):
            return (message,)
        if _has_lost_newlines(text):
            return (Mark("flattened"),)
        if '"owns_gil"' in text or '"collective_seq_id"' in text:
            return (Mark("json"),)
        may_have_anchor = "(" in text or "File" in text or "Process" in text  # quicker than the pattern
        if not may_have_anchor:
            return titles.parse(text)
        return self._from_anchor(text) or titles.parse(text)

    def _from_anchor(self, text: str) -> tuple[Token, ...]:
        """Return the tokens of a dump's line that stands behind other text, which may be its title."""
        anchor = _ANCHOR.search(text, 1)
        if not anchor:
            return ()
        tokens = self._whole_line(text[anchor.start() :])
        if not tokens:
            return ()
        if isinstance(tokens[0], Frames):  # a title on each line of a stack would make a dump of each
            return tokens
        return (*titles.before_a_dump(text[: anchor.start()]), *tokens)


@lru_cache(maxsize=16)
def stack_token(text: str) -> Token | None:
    """Return what the line is in the first format that knows it."""
    for parse in _FORMATS:
        if token := parse(text):
            return token
    return None


def _is_py_spy_frame(line: Line) -> bool:
    token = line.tokens[0]
    return len(line.tokens) == 1 and isinstance(token, Frames) and token.syntax == "py-spy"


def _as_one(lines: list[Line]) -> Line:
    tokens = [line.tokens[0] for line in lines]
    frames = tuple(token.frames[0] for token in tokens if isinstance(token, Frames))
    return Line(lines[0].indent, (Frames("py-spy", frames),))


def _as_repeated(token: Token) -> Token:
    if isinstance(token, Message):
        return replace(token, facts=replace(token.facts, repeated=True))
    return token


def _has_lost_newlines(text: str) -> bool:
    if text.count('", line ') > 1:
        return True
    return text.count(".py:") > 2 and len(_PY_SPY_FRAME.findall(text)) > 2


def _without_markup(text: str) -> str:
    may_have_markup = "<" in text or "*" in text or "`" in text  # quicker than the pattern
    if may_have_markup:
        text = _MARKUP.sub("", text).strip()
    if "&" in text and ";" in text:
        import html

        text = html.unescape(text).strip()
    return text
