"""Lines that say whose dump follows: typed by people, or printed by a framework."""

from __future__ import annotations

import re

from stacktree.model.ranks import RankSet
from stacktree.readers.formats.tokens import DumpStart, Title, Token
from stacktree.readers.identity.labels import label_of_title

_MOST_RANKS = 4096  # that one stack may stand for
_THROUGH, _AND = r" ?(?:-|~|–|\.\.|to|through) ?(?:rank ?)?", r"(?:, ?|,? (?:and|&) )(?:rank ?)?"  # noqa: RUF001
_RANKS = re.compile(
    rf"(?<![a-z])ranks?[ _=#:-]{{0,3}}(\d{{1,18}}(?:(?:{_THROUGH}|{_AND})\d{{1,18}})*)(?:(?:/| of )\d+)?(?!\w)", re.I
)
_OTHER_NUMBERS = re.compile(r"(?:(?:local|node|group)[ _]?ranks?|world[ _]?size)[ _=#:-]{0,3}\d+", re.IGNORECASE)
_COMMAND = re.compile(r"^.*py-spy dump[^#]*#")  # typed at a prompt, with a comment
_FILLER = re.compile(
    r"\b(?:py-?spy|stacks?|trace(?:back)?s?|dumps?|output|global|of|for|from|txt|log|(?:pid|host|node|on)\W{1,2}[\w.-]+"
    r"|(?:node|gpu|cuda)[ :-]?\d+)\b|[\W_]",
    re.IGNORECASE,
)
_FOLDER = re.compile(r"\S*/$")  # in the headings of `tail`
_OTHERS = re.compile(r"\b(?:other|rest|except|but|than|unlike|all\b(?!-)|wait.*rank)", re.IGNORECASE)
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
    if "ank" not in line and "ANK" not in line:
        return ()
    line = _OTHER_NUMBERS.sub("", _COMMAND.sub("", line, 1))
    mentions = list(_RANKS.finditer(line))
    if len(mentions) != 1:
        return ()
    found = mentions[0]
    bare = not _FILLER.sub("", f"{_FOLDER.sub('', line[: found.start()])} {line[found.end() :]}")
    if not bare and (not line.endswith(":") or _OTHERS.search(line)):
        return ()
    if found[1].isdecimal():
        return (Title((("title", found[1]),)),)
    try:
        ranks = RankSet.parse(re.sub(_AND, ",", re.sub(_THROUGH, "-", found[1].lower())))
    except ValueError:
        return ()
    return (Title(several=ranks),) if len(ranks) <= _MOST_RANKS else ()
