"""Bytes to blocks of whole lines, whatever the line ends and the colours."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator

from stacktree.readers.limits import KEPT_LINE, MAX_LINE, Refusal

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\([AB])")
_LINE_END = re.compile(r"\r(?:\r?\n|(?!\r?\Z))")  # at the very end, it may be half of a CRLF
_STRAY = ("\ufeff", "\0", "\ufffd", "\u200b", "\x1a")
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")


def is_binary(head: str) -> bool:
    """Return whether a file is a core dump, a checkpoint or the like, which would take long to read for nothing."""
    allowed = 5 + len(head) / 20  # control characters: a few, and one in twenty
    return len(_CONTROL.findall(head)) > allowed


def blocks(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Yield blocks that end with a newline. An overlong line loses its middle."""
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    unfinished = ""
    dropped = 0  # characters of the unfinished line
    for chunk in chunks:
        text = unfinished + decoder.decode(chunk)
        if "\r" in text:
            text = _LINE_END.sub("\n", text)
        end = text.rfind("\n") + 1
        unfinished = text[end:]
        if end:
            dropped = 0
            yield plain(text[:end])
        if len(unfinished) > KEPT_LINE:
            dropped += len(unfinished) - KEPT_LINE
            unfinished = unfinished[: KEPT_LINE // 2] + unfinished[-KEPT_LINE // 2 :]
        if dropped > MAX_LINE:
            raise Refusal(f"has a line of over {MAX_LINE:,} characters.", "Check that it is a log.")
    if unfinished:
        yield plain(unfinished.rstrip("\r")) + "\n"


def plain(text: str) -> str:
    """Return the text without colour codes and invisible characters."""
    for stray in _STRAY:
        if stray in text:
            text = text.replace(stray, "")
    if not text.isascii():
        text = text.replace("\xa0", " ")
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    return text
