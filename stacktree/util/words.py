"""Small pieces of English."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from stacktree.model.ranks import Members, RankSet

_PLAIN_HOST = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


def subject(members: Members | RankSet) -> str:
    """`rank 1`, `ranks 0,2-3`, `pid 12`"""
    members = Members(members) if isinstance(members, RankSet) else members
    if not members.ranks:
        return members.brief()
    return f"{'rank' if len(members.ranks) == 1 else 'ranks'} {members.brief()}"


def says(members: Members | RankSet, singular: str, plural: str) -> str:
    """`rank 1 waits`, `ranks 0,2-3 wait`"""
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
    shown = [*items[:limit], f"{len(items) - limit:,} more"] if len(items) > limit + 1 else list(items)
    if len(shown) < 2:
        return "".join(shown)
    return f"{separator.join(shown[:-1])}{' and ' if separator == ', ' else separator}{shown[-1]}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 0.95 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def fold_hosts(hosts: Iterable[str]) -> str:
    """`gpu[01-02]`"""
    names = sorted(set(hosts) - {""})
    if len(names) < 2 or not all(map(_PLAIN_HOST.fullmatch, names)):
        return ",".join(names)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        return ",".join(names)


def brief_hosts(hosts: Iterable[str], width: int = 40) -> str:
    names = set(hosts) - {""}
    folded = fold_hosts(names) if len(names) <= 1000 else ""
    return folded if len(names) < 2 or 0 < len(folded) <= width else count(len(names), "host")
