"""Pickles of plain data. One that holds anything else is refused before the unpickler sees it."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator
from itertools import count

from stacktree.readers.limits import Refusal

# Opcodes of a fixed size that make or fill lists, dicts and numbers. The memo's indices stay below 4M.
_HARMLESS = re.compile(rb"(?:[Khq].|[]}(aesuN\x88\x89]|M..|[Jj].{4}|r..[\0-\x3f]\0|G.{8}|\x80[\2-\5]){1,4096}", re.S)
_LENGTH_BYTES = {pickle.BINUNICODE: 4, pickle.SHORT_BINUNICODE: 1, pickle.LONG1: 1}
_TUPLE_SIZES = {pickle.EMPTY_TUPLE: 0, pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3}
_DAMAGED = "is a pickle that is cut short or damaged.", "Copy it again, in binary mode."


def loads(data: bytes) -> object:
    """Tuples come back as lists: hashing a deeply nested one would crash the interpreter."""
    try:
        return pickle.loads(b"".join(_vetted(data)))
    except (pickle.UnpicklingError, ValueError, TypeError, AttributeError, LookupError, EOFError) as error:
        raise Refusal(*_DAMAGED) from error


def _vetted(data: bytes) -> Iterator[bytes]:
    at, slots = 0, count()
    rewritten = {code: _list_of(size, min(len(data), 1 << 22)) for code, size in _TUPLE_SIZES.items()}
    rewritten[pickle.TUPLE] = pickle.LIST
    while (code := data[at : at + 1]) != pickle.STOP:
        end = at + 1
        if code in _LENGTH_BYTES:
            width = _LENGTH_BYTES[code]
            end += width + int.from_bytes(data[end : end + width], "little")
            yield data[at:end]
        elif code in rewritten:
            yield rewritten[code]
        elif run := _HARMLESS.match(data, at):
            end = run.end()
            yield run[0]
        elif code == pickle.MEMOIZE:
            yield _memo(pickle.LONG_BINPUT, next(slots))
        elif code == pickle.FRAME:
            end += 8
        elif len(data) - at < 9:
            raise Refusal(*_DAMAGED)
        else:
            raise Refusal("is a pickle of more than plain data, which could run code.", "It was not loaded.")
        at = end
    yield pickle.STOP


def _list_of(size: int, spare: int) -> bytes:
    """Opcodes that gather the top of the stack into a list, by way of spare slots of the memo."""
    away = [_memo(pickle.LONG_BINPUT, spare + index) + pickle.POP for index in reversed(range(size))]
    back = [_memo(pickle.LONG_BINGET, spare + index) for index in range(size)]
    return b"".join([*away, pickle.MARK, *back, pickle.LIST])


def _memo(code: bytes, slot: int) -> bytes:
    return code + slot.to_bytes(4, "little")
