"""From a line, less its prefixes, to tokens. Each format is asked, then again with the damage of pasting undone."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import groupby

from stacktree.readers.formats import eu_stack, faulthandler, gdb, pyspy, pystack, pytest_timeout, tracebacks
from stacktree.readers.formats.tokens import Frames, Mark, Raised, Text, Token
from stacktree.readers.logs import messages, titles

Line = tuple[int, tuple[Token, ...]]  # its indentation, and what it is

_FORMATS = (
    pyspy.parse,
    faulthandler.parse,
    tracebacks.parse,
    pystack.parse,
    pytest_timeout.parse,
    gdb.parse,
    eu_stack.parse,
)
# Text that has none of these holds no stack and no message.
_SIGNS = ("hread ", 'File "', "File: ", "Traceback", "#0 ", "#1 ", "___ ", *messages.SIGNS)
_PY_SPY_FRAME = re.compile(r"\.py:\d+\)")
_HEAD, _TAIL = 1500, 500  # of a longer line, patterns see only these ends
_CACHED_RUN = 1 << 15
_QUOTE = re.compile(r"(?:> ?)+")
_FENCE = re.compile(r'(?:`{3,}|~~~$|"""$|</?(?:details|pre)>$)')
_MARKUP = re.compile(r"</?(?:details|summary|pre|code|br|p|b|strong|span|div)\b[^<>]*>|^\*\*|\*\*(?=:?$)|^`+|`+$")
_DEDUPLICATED = re.compile(r" ?\[repeated \d+x across cluster\].*")
# Where a dump's line begins behind a prefix that we do not know, a progress bar or a ^C.
_ANCHOR = re.compile(
    r'Traceback (?:\(most|for thread)|(?:\((?:Python|C)\) )?File "|Current thread 0x|Thread (?:0x\w+|\d+) \('
    r"|Process \d+: |Timeout \(\d|(?<=  )[^\s(]+ \(\S+\.py:\d+\)$"
)


def may_matter(text: str) -> bool:
    return any(sign in text for sign in _SIGNS) or bool(_PY_SPY_FRAME.search(text))


def read_line(line: str) -> Line:
    return _read_line(line if len(line) <= _HEAD + _TAIL else line[:_HEAD] + line[-_TAIL:])


def read_run(run: str) -> tuple[Line, ...]:
    """Lines, each after a newline. Most ranks print the same ones, so these are read once."""
    return _cached_run(run) if len(run) < _CACHED_RUN else _read_run(run)


def _read_run(run: str) -> tuple[Line, ...]:
    lines: list[Line] = []
    for plain, some in groupby(map(read_line, run.split("\n")[1:]), _is_py_spy_frame):
        if plain:
            each = list(some)
            frames = tuple(token.frames[0] for _, (token,) in each if isinstance(token, Frames))
            lines.append((each[0][0], (Frames("py-spy", frames),)))
        else:
            lines += some
    return tuple(lines)


_cached_run = lru_cache(maxsize=256)(_read_run)


def _is_py_spy_frame(line: Line) -> bool:
    return len(line[1]) == 1 and isinstance(token := line[1][0], Frames) and token.syntax == "py-spy"


@lru_cache(maxsize=8192)
def _read_line(line: str) -> Line:
    quote = _QUOTE.match(line) if line[:1] == ">" else None
    body = (line[quote.end() :] if quote else line).rstrip()
    text = body.lstrip()
    found = () if text.endswith(("<br>", "**", "`")) else _tokens(text)
    return len(body) - len(text), found or _repaired(text) or (Text(text, bool(quote)),)


def _tokens(text: str) -> tuple[Token, ...]:
    for parse in _FORMATS:
        if token := parse(text):
            message = messages.parse(text) if isinstance(token, Raised) or text.startswith("Fatal") else None
            return (message, token) if message else (token,)
    return ()


def _repaired(text: str) -> tuple[Token, ...]:
    marks: list[Token] = []
    if "across cluster]" in text:
        marks, text = [Mark("deduplicated")], _DEDUPLICATED.sub("", text)
    fence = [Mark("fence")] if _FENCE.match(text) else []
    bare = _without_markup(text)
    found = (_tokens(bare) if marks or bare != text else ()) or _anywhere(bare)
    # A fence may be glued to the first line; one that is glued to the last has nothing to end.
    return (*marks, *fence, *found)


def _without_markup(text: str) -> str:
    if "<" in text or "*" in text or "`" in text:
        text = _MARKUP.sub("", text).strip()
    if "&" in text and ";" in text:
        import html

        text = html.unescape(text).strip()
    return text


def _anywhere(text: str) -> tuple[Token, ...]:
    if message := messages.parse(text):
        return (message,)
    if text.count('", line ') > 1 or (text.count(".py:") > 2 and len(_PY_SPY_FRAME.findall(text)) > 2):
        return (Mark("flattened"),)
    if '"owns_gil"' in text or '"collective_seq_id"' in text:
        return (Mark("json"),)
    anchor = _ANCHOR.search(text, 1) if "(" in text or "File" in text or "Process" in text else None
    if anchor and (found := _tokens(text[anchor.start() :])):
        # A title on each line of a stack would make a dump of each.
        return found if isinstance(found[0], Frames) else (*titles.before_a_dump(text[: anchor.start()]), *found)
    return titles.parse(text)
