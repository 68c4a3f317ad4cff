"""Joins the pieces of a message that a terminal or a mail program has wrapped."""

from __future__ import annotations

import re

from stacktree.readers.identity.labels import PREFIXES
from stacktree.readers.logs.messages import Messages

_WIDTHS = range(60, 401)  # the columns that a terminal may have
_LONGEST_WORD = 40  # what wraps between words leaves a line up to this much short of the width
_MOST_PIECES = 12
_RECORD = re.compile(r"\.(?:cpp|cc|cu|c):\d|:\d+:\d+ \[|Error: |NVRM|what\(\):")  # in the first piece of a message
# What begins a line of its own: a log record, a traceback, a frame or a progress bar.
_NEW_LINE = re.compile(
    r"\[?[IWEF]\d{0,4} [\dP]|[\w.-]+:\d+:\d+ \[|srun: |slurmstepd|terminate called|Traceback \(|File \"|frame #"
    r"|[\w.]+Error: |\s*\d+%\||\s\s|\t"
)
_PREFIXES = re.compile(PREFIXES, re.MULTILINE)


def unwrapped(block: str, messages: Messages) -> str:
    """Return the block with its messages whole.

    Nothing marks a wrapped line. So pieces are joined only if they are as wide as the widest message, and say more
    together than each does alone.
    """
    if not _may_have_a_message(block):
        return block
    lines = block.split("\n")
    width = max(len(line.rstrip()) for line in lines if _may_have_a_message(line))
    if width not in _WIDTHS:
        return block
    joined = []
    index = 0
    while index < len(lines):
        pieces = _pieces(lines[index : index + _MOST_PIECES], width)
        if whole := _best_join(pieces, width, messages):
            joined.append(whole)
            index += len(pieces)
        else:
            joined.append(lines[index])
            index += 1
    return "\n".join(joined)


def _may_have_a_message(text: str) -> bool:
    return "NCCL" in text or "Error: " in text or "NVRM" in text


def _pieces(lines: list[str], width: int) -> list[str]:
    """Return the first line, and those after it that may be its continuation."""
    pieces = [lines[0].rstrip()]
    if not _RECORD.search(lines[0]):
        return pieces
    for line in lines[1:]:
        was_wrapped = len(pieces[-1]) >= width - _LONGEST_WORD
        if not was_wrapped:
            break
        if not line.strip() or _begins_a_line(line):
            break
        pieces.append(line.rstrip())
    return pieces


def _begins_a_line(line: str) -> bool:
    prefixes = _PREFIXES.match(line)
    if prefixes and prefixes[0]:
        return True
    return bool(_NEW_LINE.match(line))


def _best_join(pieces: list[str], width: int, messages: Messages) -> str:
    """Return the pieces as one line, or the empty string if that tells no more than one of the pieces."""
    if len(pieces) < 2:
        return ""
    cut_anywhere = "".join(_with_lost_space(piece, width) for piece in pieces).rstrip()
    cut_between_words = " ".join(pieces)
    best = max(*pieces, cut_anywhere, cut_between_words, key=messages.amount_told)
    return "" if best in pieces else best


def _with_lost_space(piece: str, width: int) -> str:
    """Return the piece as a terminal showed it. That cuts anywhere, and a paste drops a space at the end."""
    return piece if len(piece) >= width else f"{piece} "
