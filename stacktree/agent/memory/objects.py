"""CPython's objects, by their addresses. A type's flags are checked before anything is decoded."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from stacktree.agent.memory.layouts import PythonLayout
from stacktree.agent.memory.raw import Memory, require

INT, LIST, TUPLE, BYTES, STR, DICT, EXCEPTION, TYPE = (1 << bit for bit in range(24, 32))
_INLINE_VALUES, _MANAGED_DICT, _HEAP_TYPE = 1 << 2, 1 << 4, 1 << 9
_TYPE_FIELDS = struct.Struct("=16xqQq128xQ64xQ8xQ24xq")
_TYPE_DICT = 264
_OBJECT_MEMBER = 16
_MAX_ENTRIES = 1 << 25
_MAX_SEARCHED = 20_000  # sys.modules is the largest table that we search by name
_MAX_TEXT = 4096
_HINTS_PER_NAME = 4
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the bytes that a character takes

# Where each name was last found in a table. Ranks run the same code, so one rank's search serves the others.
_hints: dict[str, list[int]] = {}


class Type(NamedTuple):
    member_count: int
    name: int
    size: int
    flags: int
    members: int
    base: int
    dict_offset: int


class DictEntries(NamedTuple):
    """The entries of a dict, or an instance's attributes: the first key, the first value, and the steps to the next."""

    size: int = 0
    keys: int = 0
    key_step: int = 8
    values: int = 0
    value_step: int = 8

    def key_slot(self, index: int) -> int:
        return self.keys + index * self.key_step

    def value_slot(self, index: int) -> int:
        return self.values + index * self.value_step


class Objects:
    """Make a new one for each look: it remembers what it has found at an address, and addresses are reused."""

    def __init__(self, memory: Memory, layout: PythonLayout) -> None:
        self.memory = memory
        self.layout = layout
        self._types: dict[int, Type] = {}
        self._names: dict[int, str] = {}
        self._slots: dict[Type, dict[str, int]] = {}
        self._attributes: dict[int, DictEntries] = {}

    def type_of(self, address: int) -> Type:
        return self._type(self.memory.word(address + 8))

    def type_name(self, address: int) -> str:
        return self.memory.c_string(self.type_of(address).name)

    def is_a(self, address: int, flag: int) -> bool:
        return bool(address and self.type_of(address).flags & flag)

    def is_instance(self, address: int) -> bool:
        """Return whether it can have attributes of its own, and is no class, function or module."""
        kind = self.type_of(address)
        if kind.flags & (TYPE | STR | INT):
            return False
        if kind.flags & _HEAP_TYPE:
            return True
        return bool(kind.dict_offset) and self.type_name(address) == "types.SimpleNamespace"

    def integer(self, address: int) -> int | None:
        """Return the value of a plain int of up to 60 bits. A bool or an enum gives None."""
        kind = self.type_of(address)
        if kind.flags & (INT | _HEAP_TYPE) != INT:
            return None
        if self._type(kind.base).flags & INT:  # a bool
            return None
        references, size, low, high = self.memory.unpack("Q8xqII", address)
        require(references)
        if self.layout.minor >= 12:
            sign = 1 - (size & 3)
            size = sign * (size >> 3)
        if abs(size) > 2:
            return None
        digits = (low, high)[: abs(size)]
        require(all(digit < 1 << 30 for digit in digits) and digits[-1:] != (0,))
        value = sum(digit << 30 * place for place, digit in enumerate(digits))
        return -value if size < 0 else value

    def integer_in(self, slot: int) -> int | None:
        """Return the int that a slot points to. It is tried again if the process replaced it meanwhile."""
        for _ in range(3):
            address = self.memory.word(slot)
            value = self.integer(address) if address else None
            if self.memory.word(slot) == address:
                return value
        return None

    def text(self, address: int) -> str:
        """Return the first few thousand characters of a str."""
        kind, length, state = self.memory.unpack("8xQq8xB", address)
        width, compact, ascii_only = state >> 2 & 7, state & 32, state & 64
        is_plain_str = self._type(kind).flags & STR and compact
        require(is_plain_str and length >= 0 and width in _ENCODINGS)
        start = address + (self.layout.ascii_data if ascii_only else self.layout.wide_data)
        data = self.memory.exactly(start, min(length, _MAX_TEXT) * width)
        return data.decode(_ENCODINGS[width], errors="replace")

    def name(self, address: int) -> str:
        """Return a key's text, or nothing if it is not a plain str."""
        if address not in self._names:
            plain = address and self.type_of(address).flags & (STR | _HEAP_TYPE) == STR
            self._names[address] = self.text(address) if plain else ""
        return self._names[address]

    def data(self, address: int, limit: int) -> bytes:
        """Return the content of a bytes object."""
        size = self.memory.word(address + 16)
        require(self.is_a(address, BYTES) and size <= limit)
        return self.memory.exactly(address + 32, size)

    def items(self, address: int, limit: int) -> tuple[int, ...]:
        """Return the first items of a tuple."""
        require(self.is_a(address, TUPLE))
        return self.memory.words(address + self.layout.tuple_items, min(self.memory.word(address + 16), limit))

    def members(self, address: int) -> list[int]:
        """Return the members of a small set. Weak references are followed."""
        mask, table = self.memory.words(address + 32, 2)
        require(self.type_name(address) == "set" and mask < 256)
        entries = self.memory.unpack("Qq" * (mask + 1), table)
        found = []
        for key, code in zip(entries[::2], entries[1::2]):
            if not key or code == -1:  # unused, or deleted
                continue
            is_weak = self.type_name(key).startswith("weakref")
            found.append(self.memory.word(key + 16) if is_weak else key)
        return found

    def dictionary(self, address: int) -> DictEntries:
        kind, keys, values = self.memory.unpack("8xQ16xQQ", address)
        require(self._type(kind).flags & DICT)
        return self._table(keys, values)

    def attributes(self, address: int) -> DictEntries:
        """Return the attributes of an instance, a class or a module, apart from those in `__slots__`."""
        if address not in self._attributes:
            self._attributes[address] = self._find_attributes(address)
        return self._attributes[address]

    def _find_attributes(self, address: int) -> DictEntries:
        kind = self.type_of(address)
        if kind.flags & _MANAGED_DICT and self.layout.minor >= 11:
            return self._managed_attributes(address, kind)
        offset = _TYPE_DICT if kind.flags & TYPE else kind.dict_offset
        found = self.memory.word(address + offset) if offset > 0 else 0
        return self.dictionary(found) if found else DictEntries()

    def slots(self, address: int) -> dict[str, int]:
        """Return the offset of each attribute in `__slots__`."""
        kind = self.type_of(address)
        if kind not in self._slots:
            self._slots[kind] = dict(self._declared_slots(kind))
        return self._slots[kind]

    def entries(self, table: DictEntries, limit: int) -> list[tuple[int, int]]:
        """Return the key and value of the first entries."""
        count = min(table.size, limit)
        keys = self._column(table.keys, table.key_step, count)
        values = self._column(table.values, table.value_step, count)
        return list(filter(all, zip(keys, values)))  # a deleted entry has a 0

    def find(self, table: DictEntries, name: str) -> int:
        """Return the slot of the value with this name, or 0."""
        hints = _hints.get(name, [])
        for index in hints:
            if index < table.size and self.name(self.memory.word(table.key_slot(index))) == name:
                return table.value_slot(index)
        keys = self._column(table.keys, table.key_step, min(table.size, _MAX_SEARCHED))
        for index, key in enumerate(keys):
            if self.name(key) == name:
                _hints[name] = [index, *hints][:_HINTS_PER_NAME]
                return table.value_slot(index)
        return 0

    def get(self, table: DictEntries, name: str) -> int:
        """Return the value with this name, or 0."""
        slot = self.find(table, name)
        return self.memory.word(slot) if slot else 0

    def attribute_slot(self, address: int, name: str) -> int:
        """Return the slot of an attribute, or of a dict's item, or 0."""
        if slot := self.find(self.attributes(address), name):
            return slot
        if offset := self.slots(address).get(name):
            return address + offset
        return self.find(self.dictionary(address), name) if self.is_a(address, DICT) else 0

    def attribute(self, address: int, name: str) -> int:
        """Return an attribute, or 0. The object may be 0 too."""
        slot = self.attribute_slot(address, name) if address else 0
        return self.memory.word(slot) if slot else 0

    def integer_attribute(self, address: int, name: str) -> int | None:
        slot = self.attribute_slot(address, name) if address else 0
        return self.integer_in(slot) if slot else None

    def _type(self, address: int) -> Type:
        if address not in self._types:
            kind = Type(*_TYPE_FIELDS.unpack(self.memory.read(address, _TYPE_FIELDS.size)))
            require(16 <= kind.size < 1 << 20 and kind.flags < 1 << 32)
            self._types[address] = kind
        return self._types[address]

    def _column(self, first: int, step: int, count: int) -> tuple[int, ...]:
        """Return `count` words that are `step` bytes apart."""
        if not count:
            return ()
        stride = step // 8
        return self.memory.words(first, (count - 1) * stride + 1)[::stride]

    def _table(self, keys: int, values: int) -> DictEntries:
        """Return the table of a dict's keys object. `values` is 0 if they are stored beside their keys."""
        count, first, step = self._keys_until_3_10(keys) if self.layout.minor <= 10 else self._keys_since_3_11(keys)
        require(count <= _MAX_ENTRIES)
        if not values:
            return DictEntries(count, first, step, first + 8, step)
        if self.layout.minor >= 13:
            (capacity,) = self.memory.unpack("B", values)
            return DictEntries(min(count, capacity), first, step, values + 8)
        return DictEntries(count, first, step, values)

    def _keys_until_3_10(self, keys: int) -> tuple[int, int, int]:
        """Return the number of keys, the slot of the first, and the step to the next."""
        places, count = self.memory.unpack("8xQ16xQ", keys)
        if places <= 0xFF:
            index_width = 1
        elif places <= 0xFFFF:
            index_width = 2
        else:
            index_width = 4
        return count, keys + 40 + places * index_width + 8, 24

    def _keys_since_3_11(self, keys: int) -> tuple[int, int, int]:
        log_index_bytes, only_strings, count = self.memory.unpack("9xBB13xQ", keys)
        require(log_index_bytes < 32)
        entries = keys + 32 + (1 << log_index_bytes)
        if only_strings:
            return count, entries, 16
        return count, entries + 8, 24  # each key follows its hash

    def _managed_attributes(self, address: int, kind: Type) -> DictEntries:
        """Return an instance's attributes from Python 3.11 on: they are in a dict, or are values with shared keys."""
        found = self.memory.word(address - 24)
        if found and not found & 1:
            return self.dictionary(found)
        if self.layout.minor == 11:
            values = self.memory.word(address - 32)
        elif self.layout.minor == 12:
            values = found + 1 if found else 0
        else:
            valid = kind.flags & _INLINE_VALUES and self.memory.unpack("3xB", address + kind.size)[0]
            values = address + kind.size if valid else 0
        if not values:
            return DictEntries()
        type_address = self.memory.word(address + 8)
        shared_keys = self.memory.word(type_address + self.layout.type_shared_keys)
        return self._table(shared_keys, values)

    def _declared_slots(self, kind: Type) -> Iterator[tuple[str, int]]:
        """Yield the name and offset of each attribute in the `__slots__` of a class and of its bases."""
        for _ in range(32):
            if not kind.flags & _HEAP_TYPE:
                return
            for index in range(min(kind.member_count, 64)):
                name, member_kind, offset = self.memory.unpack("Qi4xq", kind.members + 40 * index)
                if member_kind == _OBJECT_MEMBER and 0 < offset < kind.size:
                    yield self.memory.c_string(name), offset
            kind = self._type(kind.base)
