"""torch.distributed's own tables: this process's rank, and its groups with their members."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.agent.memory import cpp
from stacktree.agent.memory.interpreter import Interpreter
from stacktree.agent.memory.objects import DictEntries
from stacktree.agent.memory.raw import Unreadable, require

MODULE = "torch.distributed.distributed_c10d"
Run = tuple[int, int, int]  # of ranks: the first, the step and how many

_MAX_GROUPS = 1024
_MAX_LISTED = 1 << 14  # members of a group that follow no pattern
_PROBES = 32
_UNKNOWN_LAYOUT = "this release of torch keeps its groups in an unknown layout"


class RankInWorld(NamedTuple):
    rank: int
    world: int


class TorchGroup(NamedTuple):
    address: int  # of the Python object
    native: int  # of the C++ object
    name: str
    description: str
    members: tuple[Run, ...]  # in the group's order


def standing(python: Interpreter) -> RankInWorld | None:
    """Return the rank and size of the default group, or None while there is none."""
    default = default_group(python)
    if not default:
        return None
    members = _table(python, python.module(MODULE), "_pg_group_ranks").get(default)
    if not members:
        return None
    size = python.dictionary(members).size
    # After its table of methods, the C++ group has a pointer to its store, and then its rank and size in one word.
    words = cpp.Block(python.memory, _native(python, default), 64).words
    for store, numbers in zip(words[1:], words[2:]):
        if numbers >> 32 == size and "Store" in cpp.class_name(python.memory, store):
            rank = numbers & 0xFFFFFFFF
            require(rank < size)
            return RankInWorld(rank, size)
    raise Unreadable(_UNKNOWN_LAYOUT)


def default_group(python: Interpreter) -> int:
    return python.attribute(python.attribute(python.module(MODULE), "_world"), "_default_pg")


def groups_made(python: Interpreter) -> int | None:
    """Return torch's count of the groups that it has made."""
    return python.integer_attribute(python.module(MODULE), "_group_count")


def groups(python: Interpreter, known: list[TorchGroup]) -> list[TorchGroup]:
    """Return the groups that this process is in. A group never changes, so `known` ones are not read again."""
    module = python.module(MODULE)
    require(module)
    earlier = {(group.address, group.name): group for group in known}
    ranks = _table(python, module, "_pg_group_ranks")
    names = _table(python, module, "_pg_names")
    require(all(address in ranks for address in list(names)[:-1]))  # the last may still be in the making
    found = []
    for address, name_address in names.items():
        name = python.text(name_address)
        if (address, name) in earlier:
            found.append(earlier[address, name])
        elif address in ranks:
            native = _native(python, address)
            members = _members(python, python.dictionary(ranks[address]))
            found.append(TorchGroup(address, native, name, _description(python, native), members))
    return found


def _table(python: Interpreter, module: int, name: str) -> dict[int, int]:
    """Return one of the module's dicts, from the address of each key to that of its value."""
    address = python.attribute(module, name)
    require(address)  # a table that we have missed must not pass for an empty one
    table = python.dictionary(address)
    require(table.size <= _MAX_GROUPS, f"it has more than {_MAX_GROUPS} groups")
    return dict(python.entries(table, _MAX_GROUPS))


def _native(python: Interpreter, group: int) -> int:
    address = python.memory.word(group + 16)
    require("ProcessGroup" in cpp.class_name(python.memory, address), _UNKNOWN_LAYOUT)
    return address


def _description(python: Interpreter, native: int) -> str:
    """Return the first string in the C++ group."""
    for _, text in cpp.Block(python.memory, native, 96).strings():
        return text
    return ""


def _members(python: Interpreter, table: DictEntries) -> tuple[Run, ...]:
    """Return a group's members, or nothing if they are too many to list.

    Reading 100,000 members takes a second, so a large group counts as evenly spaced if it is so at 32 places.
    """

    def member(index: int) -> int:
        rank = python.integer_in(table.key_slot(index))
        if rank is None or not 0 <= rank < 1 << 24:
            raise Unreadable(_UNKNOWN_LAYOUT)
        return rank

    size = table.size
    if size > 8 * _PROBES:
        first, step = member(0), member(1) - member(0)
        probes = [(size - 1) * probe // _PROBES for probe in range(1, _PROBES + 1)]
        if all(member(index) == first + index * step for index in probes):
            return ((first, step, size),)
    if size > _MAX_LISTED:
        return ()
    return runs([member(index) for index in range(size)])


def runs(ranks: list[int]) -> tuple[Run, ...]:
    """Return `((0, 8, 3), (17, 1, 1))` for `[0, 8, 16, 17]`."""
    found: list[Run] = []
    for rank in ranks:
        first, step, count = found[-1] if found else (0, 0, 0)
        if count == 1:
            found[-1] = first, rank - first, 2
        elif count and rank == first + step * count:
            found[-1] = first, step, count + 1
        else:
            found.append((rank, 1, 1))
    return tuple(found)
