"""From a position in a function's bytecode to its line, in the three formats that CPython has had."""

from __future__ import annotations

import struct


def line_at(table: bytes, first_line: int, offset: int, minor: int) -> int:
    """Return the line of the instruction at a byte offset, or 0 if it has none."""
    if minor >= 11:
        return _from_locations(table, first_line, offset)
    line, end = first_line, 0
    for length, change in struct.iter_unpack("Bb", table):
        end += length
        if minor == 9 and end > offset:  # the change takes effect after the bytes; later, before them
            return line
        no_line = minor == 10 and change == -128
        if not no_line:
            line += change
        if end > offset:
            return 0 if no_line else line
    return line if minor == 9 else 0


def _from_locations(table: bytes, line: int, offset: int) -> int:
    end = 0
    for index, byte in enumerate(table):
        if byte < 128:  # only the first byte of an entry has its top bit set
            continue
        form = byte >> 3 & 15
        if form in (13, 14):
            line += _signed_number(table[index + 1 : index + 7])
        elif form in (11, 12):
            line += form - 10
        end += 2 * ((byte & 7) + 1)
        if end > offset:
            return 0 if form == 15 else line
    return 0


def _signed_number(data: bytes) -> int:
    number = 0
    for place, byte in enumerate(data):
        number |= (byte & 63) << 6 * place
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
