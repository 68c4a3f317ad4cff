"""The counters that gloo's and NCCL's backends keep for each group, whether or not the Flight Recorder is on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from stacktree.agent.memory import cpp
from stacktree.agent.memory.calls import KEPT_CALLS, UNKNOWN_OPERATION, Call, Position
from stacktree.agent.memory.raw import Memory, Unreadable, require

_KINDS = {"N4c10d16ProcessGroupGlooE": "gloo", "N4c10d16ProcessGroupNCCLE": "nccl"}  # RCCL has NCCL's name
_GROUP_BYTES, _BACKEND_BYTES = 400, 4096
_MAX_BACKENDS = 8
_MAX_WORKERS = 256
_LOAD_FACTOR = 0x3F800000  # 1.0, in every `std::unordered_map`
_DEQUE_BLOCK = 512
_UNKNOWN_LAYOUT = "this release of torch keeps its counters in an unknown layout"
_P2P = ("send", "recv")
_OPERATIONS = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "ALLTOALL": "all_to_all",
    "ALLTOALL_BASE": "all_to_all",
    "_ALLGATHER_BASE": "all_gather_base",
    "UNKNOWN": UNKNOWN_OPERATION,
    "": UNKNOWN_OPERATION,
}


class Backend(NamedTuple):
    kind: str  # `gloo` or `nccl`
    counters: int  # the address of gloo's queue, or of NCCL's sequence numbers
    status: int  # the address of its `ProcessGroupStatus`


def of_group(memory: Memory, group: int) -> list[Backend]:
    """Return a C++ group's backends. Raises Unreadable if one is unknown, since it could hold unfinished calls."""
    found = []
    for address, name in dict(_backend_objects(memory, group)).items():
        require(name in _KINDS, f"its backend {_readable(name)} is not supported")
        block = cpp.Block(memory, address, _BACKEND_BYTES)
        kind = _KINDS[name]
        offset = _gloo_queue(block) if kind == "gloo" else _nccl_numbers(block)
        found.append(Backend(kind, address + offset, _status(block)))
    require(found, "its backend is not supported")
    return found


def position(memory: Memory, backend: Backend) -> Position:
    status = cpp.Block(memory, backend.status, 128)
    if backend.kind == "gloo":
        return _gloo_position(memory, backend.counters, status)
    return _nccl_position(memory, backend.counters, status)


def _backend_objects(memory: Memory, group: int) -> Iterator[tuple[int, str]]:
    """Yield the address and class of each backend in the group's hash tables."""
    words = cpp.Block(memory, group, _GROUP_BYTES).words
    for node, count, load_factor in zip(words, words[1:], words[2:]):
        is_hash_table = cpp.is_pointer(node) and load_factor & 0xFFFFFFFF == _LOAD_FACTOR
        if not is_hash_table or count > _MAX_BACKENDS:
            continue
        for _ in range(count):
            node, _, value = memory.words(node, 3)
            name = cpp.class_name(memory, value)
            if re.search("ProcessGroup(?!Status)|Backend", name):
                yield value, name


def _readable(mangled: str) -> str:
    """Return `c10d::nccl2::ProcessGroupNCCL` for `N4c10d5nccl216ProcessGroupNCCLE`."""
    parts, rest = [], mangled.removeprefix("N")
    while length := re.match("[0-9]{1,3}", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts) or mangled


def _status(block: cpp.Block) -> int:
    """Return the address of the backend's `ProcessGroupStatus`.

    It is in a `shared_ptr` from `make_shared`: the object's address, and then that of its owner 16 bytes before it.
    """
    for status, owner in zip(block.words, block.words[1:]):
        if status == owner + 16 and "ProcessGroupStatus" in cpp.class_name(block.memory, owner):
            return status
    raise Unreadable(_UNKNOWN_LAYOUT)


def _gloo_queue(block: cpp.Block) -> int:
    """Return the offset of its `std::deque`, which has two iterators that each span one block."""
    words = block.words
    for index in range(1, len(words) - 10):
        first_span = words[index + 4] - words[index + 3]
        last_span = words[index + 8] - words[index + 7]
        if first_span == _DEQUE_BLOCK and last_span == _DEQUE_BLOCK:
            return 8 * index
    raise Unreadable(_UNKNOWN_LAYOUT)


def _nccl_numbers(block: cpp.Block) -> int:
    """Return the offset of its three counts. Next come its id, a vector from torch 2.14 on, and its log prefix."""
    for offset, text in block.strings():
        for id_offset in (offset - 8, offset - 32):
            if id_offset >= 24 and text.startswith(f"[PG ID {block.words[id_offset // 8]} "):
                return id_offset - 24
    raise Unreadable(_UNKNOWN_LAYOUT)


def _gloo_position(memory: Memory, queue: int, status: cpp.Block) -> Position:
    """Return the position from gloo's own counter and queue. Its status counts sends and receives too."""
    entered, *iterators, begin, end = memory.unpack("I16x10Q", queue - 4)
    first, first_block, _, first_node, last, last_block, _, last_node = iterators
    queued_bytes = (last_node - first_node) // 8 * _DEQUE_BLOCK + (last - last_block) - (first - first_block)
    require(0 <= end - begin <= 8 * _MAX_WORKERS)
    workers = memory.words(begin, (end - begin) // 8)  # the call that each runs, or 0
    unfinished = queued_bytes // 8 + sum(map(bool, workers))
    require(0 <= unfinished <= entered)
    finished = entered - unfinished
    last_call = Call(entered, _operation(status.string(24)))
    return Position(entered, finished, _unfinished(finished, last_call))


def _nccl_position(memory: Memory, numbers: int, status: cpp.Block) -> Position:
    """Return the position from NCCL's counts and status.

    The status has the number of a collective, or of a send or receive, whichever came last.
    """
    entered, transfers = memory.words(numbers, 2)
    enqueued, completed = status.unpack("q8xq", 0)
    last, last_completed = _operation(status.string(24)), _operation(status.string(88))
    require(max(enqueued, completed) <= max(entered, transfers) < 1 << 62)
    require(min(enqueued, completed) >= -1)
    if (enqueued, last) == (completed, last_completed):
        return Position(entered, entered)  # calls that a CUDA graph has captured are counted, but never enqueued
    (elements,) = status.unpack("Q", 120)
    call = Call(max(enqueued, 0), last, elements=min(elements, 1 << 62))
    if not transfers:
        finished = max(completed, 0)
        return Position(entered, finished, _unfinished(finished, call))
    p2p = last in _P2P or enqueued != entered
    finished = entered if p2p else entered - 1
    return Position(entered, finished, (call._replace(p2p=p2p, oldest=True),), rough=True)


def _unfinished(finished: int, last: Call) -> tuple[Call, ...]:
    """Return the first calls after number `finished`. Of all but the last call, only the number is known."""
    calls = []
    for number in range(finished + 1, last.number + 1)[:KEPT_CALLS]:
        call = last if number == last.number else Call(number, UNKNOWN_OPERATION)
        calls.append(call._replace(oldest=number == finished + 1))
    return tuple(calls)


def _operation(name: str) -> str:
    return _OPERATIONS.get(name, name.lower().lstrip("_"))
