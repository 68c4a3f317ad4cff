"""From a position in a function's bytecode to its line, in the three formats that CPython has had."""

from __future__ import annotations

import struct


def line_at(table: bytes, first_line: int, offset: int, minor: int) -> int:
    """Return the line of the instruction at a byte offset, or 0 if it has none."""
    if minor == 9:
        return _in_3_9(table, first_line, offset)
    if minor == 10:
        return _in_3_10(table, first_line, offset)
    return _since_3_11(table, first_line, offset)


def _in_3_9(table: bytes, line: int, offset: int) -> int:
    """Each entry's change of line takes effect after its bytes."""
    end = 0
    for length, change in struct.iter_unpack("Bb", table):
        end += length
        if end > offset:
            break
        line += change
    return line


def _in_3_10(table: bytes, line: int, offset: int) -> int:
    """Each entry's change of line takes effect before its bytes."""
    end = 0
    for length, change in struct.iter_unpack("Bb", table):
        end += length
        no_line = change == -128
        if not no_line:
            line += change
        if end > offset:
            return 0 if no_line else line
    return 0


def _since_3_11(table: bytes, line: int, offset: int) -> int:
    end = 0
    for index, byte in enumerate(table):
        if byte < 128:  # only the first byte of an entry has its top bit set
            continue
        form = byte >> 3 & 15
        if form in (13, 14):  # the change of line follows
            line += _signed_number(table[index + 1 : index + 7])
        elif form in (11, 12):  # one or two lines on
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
