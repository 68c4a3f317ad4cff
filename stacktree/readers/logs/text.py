"""Bytes to blocks of whole lines, whatever the encoding, the line ends and the colours."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator

from stacktree.readers.limits import MAX_LINE, Refusal

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\([AB])")
_LINE_END = re.compile(r"\r(?:\r?\n|(?!\r?\Z))")  # at the very end, it may be half of a CRLF
_SHORTEN = "Shorten its lines: cut -c 1-10000 FILE | stacktree report -"
_STRAY = ("\ufeff", "\0", "\ufffd", "\u200b", "\x1a")
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x19\x1c-\x1f]")


def encoding_of(head: bytes) -> str | None:
    """None for what is not text."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for name, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if 2 * high.count(0) > len(high) and 20 * low.count(0) < len(low):
            return name
    return None if 20 * len(_CONTROL.findall(head)) > len(head) + 100 else "utf-8"


def blocks(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Each ends with a newline."""
    decoder, rest = codecs.getincrementaldecoder(encoding)(errors="replace"), ""
    for chunk in chunks:
        text = rest + decoder.decode(chunk)
        if "\r" in text:
            text = _LINE_END.sub("\n", text)
        end = text.rfind("\n") + 1
        if (text.find("\n") if end else len(text)) > MAX_LINE:
            raise Refusal(f"has a line of over {MAX_LINE:,} characters.", _SHORTEN)
        rest = text[end:]
        if end:
            yield _plain(text[:end])
    if rest:
        yield _plain(rest.rstrip("\r")) + "\n"


def _plain(text: str) -> str:
    for stray in _STRAY:
        if stray in text:
            text = text.replace(stray, "")
    if not text.isascii():
        text = text.replace("\xa0", " ")
    return _ESCAPE.sub("", text) if "\x1b" in text else text
