"""Lines that say whose dump follows: typed by people, or printed by a framework."""

from __future__ import annotations

import re

from stacktree.model.ranks import RankSet
from stacktree.readers.labels import label_of_title
from stacktree.readers.tokens import DumpStart, Title, Token

_MOST_RANKS = 4096  # that one stack may stand for
_RANKS = re.compile(r"(?<![a-z])(local|node|group)?[ _]?ranks?[ _=#:-]{0,3}(\d{1,18}(?: ?[-,] ?\d{1,18})*)(?!\w)", re.I)
_FILLER = re.compile(
    r"\b(?:py-?spy|stacks?|trace(?:back)?s?|dumps?|output|global|of|for|from|txt|log|(?:pid|host|node|on)\W{1,2}[\w.-]+)\b"
    r"|[\W_]",
    re.IGNORECASE,
)
_FOLDER = re.compile(r"\S*/$")  # in the headings of `tail`
_OTHERS = re.compile(r"\b(?:other|rest|except|but|than|unlike|all|wait)", re.IGNORECASE)
_PRINTED = re.compile(r"Process (\d{1,18}) timed out with traceback:|rank +: (\d{1,18}) \(local_rank: \d+\)")
_SGLANG = re.compile(r"Pyspy dump for PID (\d{1,9})\b")


def parse(line: str) -> tuple[Token, ...]:
    if "Pyspy" in line and (found := _SGLANG.search(line)):
        return (*before_a_dump(line[: found.start()]), DumpStart(int(found[1])))
    if ("local_rank" in line or "timed out" in line) and (found := _PRINTED.search(line)):
        return (Title((("title", found[1] or found[2]),)),)
    return _typed(line) if len(line) < 120 else ()


def before_a_dump(text: str) -> tuple[Token, ...]:
    """`text` stands on the same line as the dump's beginning."""
    label = label_of_title(text[:120])
    return (Title(label),) if label else _typed(text[:120])


def _typed(line: str) -> tuple[Token, ...]:
    """`==== rank0 ====`, or a sentence about one rank that ends in a colon. `rank 3 is ready` is no title."""
    mentions = list(_RANKS.finditer(line)) if "ank" in line or "ANK" in line else []
    if len(mentions) != 1 or mentions[0][1]:
        return ()
    found = mentions[0]
    bare = not _FILLER.sub("", f"{_FOLDER.sub('', line[: found.start()])} {line[found.end() :]}")
    if not bare and (not line.endswith(":") or _OTHERS.search(line)):
        return ()
    if found[2].isdecimal():
        return (Title((("title", found[2]),)),)
    try:
        ranks = RankSet.parse(found[2])
    except ValueError:
        return ()
    return (Title(several=ranks),) if len(ranks) <= _MOST_RANKS else ()
