"""Lines that say whose dump follows: typed by people, or printed by a framework."""

from __future__ import annotations

import re

from stacktree.model.ranks import RankSet
from stacktree.readers.formats.tokens import DumpStart, Title, Token
from stacktree.readers.identity.labels import Kind, Label, label_of_title

_LONGEST = 120  # characters
_MOST_RANKS = 4096  # that one stack may stand for
_THROUGH = r" ?(?:-|~|\u2013|\.\.|to|through) ?(?:rank ?)?"
_AND = r"(?:, ?|,? (?:and|&) )(?:rank ?)?"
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
# torch's tests, torchrun's summary, and torch.multiprocessing.spawn
_PRINTED_RANK = re.compile(r"Process (\d{1,18}) timed out with traceback:|rank +: (\d{1,18}) \(local_rank: \d+\)")
_PRINTED_HOST = re.compile(r"host {3,}: ([\w.-]{1,253})")
_SPAWNED = re.compile(r"-- Process (\d{1,5}) terminated with the following error:")
_SGLANG = re.compile(r"Pyspy dump for PID (\d{1,9})\b")
_RAY_TASK = re.compile(r"RayTaskError\S*: ray::\S+ \(pid=(\d{1,9}), (?:ip|host)=([\w.:-]{1,60})")


def parse(line: str) -> tuple[Token, ...]:
    # This runs for most lines of a log, so a search for a word comes before the slower patterns.
    if "Pyspy" in line:
        found = _SGLANG.search(line)
        if found:
            return (*before_a_dump(line[: found.start()]), DumpStart(int(found[1])))
    if "local_rank" in line or "timed out" in line:
        found = _PRINTED_RANK.search(line)
        if found:
            return _title("title", found[1] or found[2])
    if found := _PRINTED_HOST.fullmatch(line):
        return _title("host", found[1])
    if found := _SPAWNED.fullmatch(line):
        return _title("local", found[1])
    return _typed(line) if len(line) < _LONGEST else ()


def after_an_exception(line: str) -> tuple[Token, ...]:
    """Return the title of the worker whose traceback a Ray driver prints below its own."""
    found = _RAY_TASK.search(line)
    if not found:
        return ()
    label: Label = ("host", found[2]), ("pid", found[1])
    return (Title(label),)


def before_a_dump(text: str) -> tuple[Token, ...]:
    """Return the title in `text`, which stands on the same line as the dump's beginning."""
    label = label_of_title(text[:_LONGEST])
    return (Title(label),) if label else _typed(text[:_LONGEST])


def _typed(line: str) -> tuple[Token, ...]:
    """Return the title in `==== rank0 ====`, or in a sentence about one rank that ends in a colon."""
    if "ank" not in line and "ANK" not in line:
        return ()
    line = _COMMAND.sub("", line, 1)
    line = _OTHER_NUMBERS.sub("", line)
    mentions = list(_RANKS.finditer(line))
    if len(mentions) != 1:
        return ()
    [found] = mentions
    before = _FOLDER.sub("", line[: found.start()])
    other_words = _FILLER.sub("", f"{before} {line[found.end() :]}")
    announces_a_dump = line.endswith(":") and not _OTHERS.search(line)
    if other_words and not announces_a_dump:
        return ()
    return _title_of_ranks(found[1])


def _title(kind: Kind, value: str) -> tuple[Token, ...]:
    label: Label = ((kind, value),)
    return (Title(label),)


def _title_of_ranks(numbers: str) -> tuple[Token, ...]:
    """Return the title for `3`, or for several ranks such as `0 to 2 and 5`."""
    if numbers.isdecimal():
        return _title("title", numbers)
    ranges = re.sub(_THROUGH, "-", numbers.lower())
    try:
        ranks = RankSet.parse(re.sub(_AND, ",", ranges))
    except ValueError:
        return ()
    return (Title(several=ranks),) if len(ranks) <= _MOST_RANKS else ()
