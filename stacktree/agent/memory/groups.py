"""torch.distributed's own tables: this process's rank, and its groups with their members."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.agent.memory import cpp
from stacktree.agent.memory.interpreter import Interpreter
from stacktree.agent.memory.objects import Table
from stacktree.agent.memory.raw import Unreadable, require

MODULE = "torch.distributed.distributed_c10d"
Run = tuple[int, int, int]  # of ranks: the first, the step and how many

_MAX_GROUPS = 1024
_MAX_LISTED = 1 << 14  # members of a group that follow no pattern
_PROBES = 32
_UNKNOWN = "this release of torch keeps its groups in an unknown layout"


class Standing(NamedTuple):
    rank: int
    world: int


class Group(NamedTuple):
    address: int  # of the Python object
    native: int  # of the C++ object
    name: str
    description: str
    members: tuple[Run, ...]  # in the group's order


def standing(python: Interpreter) -> Standing | None:
    """Return the rank and size of the default group, or None while there is none."""
    module = python.module(MODULE)
    default = default_group(python)
    members = _table(python, module, "_pg_group_ranks").get(default) if default else None
    if not members:
        return None
    size = python.dictionary(members).size
    group = cpp.Block(python.memory, _native(python, default), 64)
    for index, (store, numbers) in enumerate(zip(group.words, group.words[1:])):
        if index and numbers >> 32 == size and "Store" in cpp.class_name(python.memory, store):
            require(numbers & 0xFFFFFFFF < size)
            return Standing(numbers & 0xFFFFFFFF, size)
    raise Unreadable(_UNKNOWN)


def default_group(python: Interpreter) -> int:
    return python.attribute(python.attribute(python.module(MODULE), "_world"), "_default_pg")


def groups_made(python: Interpreter) -> int | None:
    module = python.module(MODULE)
    slot = python.attribute_slot(module, "_group_count") if module else 0
    return python.integer_in(slot) if slot else None


def groups(python: Interpreter, known: list[Group]) -> list[Group]:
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
            found.append(Group(address, native, name, _description(python, native), members))
    return found


def _table(python: Interpreter, module: int, name: str) -> dict[int, int]:
    address = python.attribute(module, name)
    require(address)  # a table that we have missed must not pass for an empty one
    table = python.dictionary(address)
    require(table.size <= _MAX_GROUPS, f"it has more than {_MAX_GROUPS} groups")
    return dict(python.entries(table, _MAX_GROUPS))


def _native(python: Interpreter, group: int) -> int:
    address = python.memory.word(group + 16)
    require("ProcessGroup" in cpp.class_name(python.memory, address), _UNKNOWN)
    return address


def _description(python: Interpreter, native: int) -> str:
    _, text = next(cpp.Block(python.memory, native, 96).strings(), (0, ""))
    return text


def _members(python: Interpreter, table: Table) -> tuple[Run, ...]:
    """Reading 100,000 members takes a second, so a large group counts as evenly spaced if it is so at 32 places."""

    def member(index: int) -> int:
        rank = python.integer_in(table.key_slot(index))
        if rank is None or not 0 <= rank < 1 << 24:
            raise Unreadable(_UNKNOWN)
        return rank

    size = table.size
    if size > 8 * _PROBES:
        first, step = member(0), member(1) - member(0)
        probes = [(size - 1) * probe // _PROBES for probe in range(1, _PROBES + 1)]
        if all(member(index) == first + index * step for index in probes):
            return ((first, step, size),)
    return runs([member(index) for index in range(size)]) if size <= _MAX_LISTED else ()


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
