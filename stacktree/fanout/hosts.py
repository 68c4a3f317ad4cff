"""Host names as users give them: a node set, or a launcher's host file."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from stacktree.model.errors import UsageError
from stacktree.util.text import decode

MAX_HOSTS = 200_000
_MAX_NAME_CHARACTERS = 40
_MAX_FILE_BYTES = 64 << 20
# Neither an option nor anything that means something to a shell, should the user's command hand it to one.
_SAFE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@:/%+-]{0,254}")
_SLOTS = re.compile(r"([^:]+):[0-9]+(:\w+=.*)?")  # Hydra's `node1:8`, but no IPv6 address
_PATTERN = re.compile(r"(?:\[[^]]*\]|[^,[])+")  # up to a comma outside brackets: `r[1-2]n[1,3]`
_BRACKETS = re.compile(r"\[([^]]*)\]")
_RANGE = re.compile(r"([0-9]{1,30})(?:-([0-9]{1,30}))?")


def expand(text: str) -> list[str]:
    """Return the hosts of `gpu[01-64],login1`, with commas or white space between the parts."""
    hosts = _expand_words(text.split())
    if not hosts:
        raise UsageError("--hosts names no host.", "Give names such as 'gpu[01-64]' or node1,node2.")
    return hosts


def read_hostfile(path: str) -> list[str]:
    """Return the host of each line: `node1` (PBS), `node1:8` (Hydra) or `node1 slots=8` (Open MPI, DeepSpeed)."""
    try:
        with Path(path).open("rb") as file:
            text = decode(file.read(_MAX_FILE_BYTES))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Give a file with a host on each line.") from error
    lines = [line.partition("#")[0].split() for line in text.splitlines()]
    first_words = dict.fromkeys(words[0] for words in lines if words)
    hosts = _expand_words(map(_without_slots, first_words))
    if not hosts:
        raise UsageError(f"{path} names no host.", "Give a file with a host on each line.")
    return hosts


def fold(hosts: Sequence[str]) -> str:
    try:
        return str(NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError):
        return ",".join(hosts)


def name_of(hosts: Sequence[str]) -> str:
    """Return a name for a job that has no other."""
    folded = fold(hosts)
    if len(folded) <= _MAX_NAME_CHARACTERS or len(hosts) == 1:
        return f"job on {folded}"
    return f"job on {len(hosts):,} hosts"


def _without_slots(word: str) -> str:
    slots = _SLOTS.fullmatch(word)
    return slots[1] if slots else word


def _expand_words(words: Iterable[str]) -> list[str]:
    """Return each host that the words name, once."""
    hosts: dict[str, None] = {}
    for word in words:
        hosts |= dict.fromkeys(_expand_word(word))
    for host in hosts:
        if not _SAFE_NAME.fullmatch(host):
            raise UsageError(f"{host[:80]!r} is not a host name.", "Use letters, digits and _.@:/%+- only.")
    return list(hosts)


def _expand_word(word: str) -> Iterable[str]:
    if "[" not in word:
        return filter(None, word.split(","))
    if _size(word) > MAX_HOSTS:
        raise UsageError(f"{word[:80]!r} names more than {MAX_HOSTS:,} hosts.", "Check its ranges.")
    try:
        return list(NodeSet(word, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError) as error:
        raise UsageError(f"{word[:80]!r} is not a set of hosts ({error}).", "Write it like 'gpu[01-64]'.") from error


def _size(word: str) -> int:
    """Return how many hosts it names at most. NodeSet would make each of them before it could tell."""
    total = 0
    for pattern in _PATTERN.findall(word):
        total += math.prod(map(_count_numbers, _BRACKETS.findall(pattern)))
    return total


def _count_numbers(ranges: str) -> int:
    """Return 5 for `1-4,7`."""
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in _RANGE.findall(ranges))
