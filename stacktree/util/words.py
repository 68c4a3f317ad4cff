"""Small pieces of English."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from stacktree.model.ranks import Members, RankSet

_PLAIN_HOST = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_MOST_FOLDED = 1000  # folding more takes too long for a name that may not fit


def subject(members: Members | RankSet) -> str:
    """Return `rank 1`, `ranks 0,2-3`, `pid 12` or `rank 1 and 8 processes of unknown rank`."""
    members = Members(members) if isinstance(members, RankSet) else members
    if not members.ranks:
        return members.brief()
    ranks = f"{'rank' if len(members.ranks) == 1 else 'ranks'} {members.ranks.brief()}"
    if not members.unranked:
        return ranks
    if len(members.unranked) == 1:
        return f"{ranks} and {members.unranked[0]}"
    return f"{ranks} and {len(members.unranked):,} processes of unknown rank"


def says(members: Members | RankSet, singular: str, plural: str) -> str:
    """Return `rank 1 waits` or `ranks 0,2-3 wait`."""
    return f"{subject(members)} {singular if len(members) == 1 else plural}"


def are(members: Members | RankSet) -> str:
    return says(members, "is", "are")


def them(members: Members | RankSet) -> str:
    return "it" if len(members) == 1 else "them"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith('.') else '.'}"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Sequence[str], limit: int = 3, separator: str = ", ") -> str:
    """Return `a, b and c`, or `a, b, c and 5 more`. A single item over the limit is shown, not counted."""
    shown = list(items)
    if len(items) > limit + 1:
        shown = [*items[:limit], f"{len(items) - limit:,} more"]
    if len(shown) < 2:
        return "".join(shown)
    last_separator = " and " if separator == ", " else separator
    return separator.join(shown[:-1]) + last_separator + shown[-1]


def duration(seconds: float) -> str:
    if seconds < 0.95:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def fold_hosts(hosts: Iterable[str]) -> str:
    """Return `gpu[01-02]`."""
    names = sorted(set(hosts) - {""})
    if len(names) < 2 or not all(map(_PLAIN_HOST.fullmatch, names)):
        return ",".join(names)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        return ",".join(names)


def brief_hosts(hosts: Iterable[str], width: int = 40) -> str:
    """Return `gpu[01-02]`, or `37 hosts` if that would be wider than `width`."""
    names = set(hosts) - {""}
    if len(names) < 2:
        return fold_hosts(names)
    if len(names) <= _MOST_FOLDED:
        folded = fold_hosts(names)
        if len(folded) <= width:
            return folded
    return count(len(names), "host")
