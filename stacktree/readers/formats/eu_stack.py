"""The output of `eu-stack`, also with its addresses removed."""

from __future__ import annotations

import re

from stacktree.readers.formats.native import native_frame
from stacktree.readers.formats.tokens import DumpStart, Frames, ThreadStart, Token

_PROCESS = re.compile(r"PID (\d{1,9}) - (?:process|core)")
_THREAD = re.compile(r"TID (\d{1,9}):")
_FRAME = re.compile(r"#(\d{1,9}) +(?:0x[0-9a-f]{8,16}(?: - 1)?( .*)?|([A-Za-z_][\w:~.@]*(?:[(<].*)?))")


def parse(line: str) -> Token | None:
    if found := _FRAME.fullmatch(line):
        number, after_address, without_address = found.groups("")
        symbol, _, library = (after_address or without_address).partition(" - ")
        first = number == "0"
        doubtful = bool(without_address) and not first
        return Frames("debugger", (native_frame(symbol, library),), first, doubtful)
    if found := _THREAD.fullmatch(line):
        return ThreadStart("debugger", found[1])
    if found := _PROCESS.fullmatch(line):
        return DumpStart(int(found[1]))
    return None
