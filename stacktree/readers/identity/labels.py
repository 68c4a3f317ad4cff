"""Who wrote a line or a dump, as far as file names, prefixes and titles say. identities.py weighs them."""

from __future__ import annotations

import re
from datetime import date
from functools import lru_cache
from pathlib import PurePath
from typing import Literal, NamedTuple, cast

# rank: torch's own prefix. title: typed above a dump. task: srun's or mpiexec's number. local: torchrun's, within a
# node. name: from the file's name. tp: a server's tensor-parallel index. role: several such indices, as `DP1 TP3`.
Kind = Literal["rank", "title", "task", "local", "name", "tp", "role", "host", "pid"]
Part = tuple[Kind, str]
Label = tuple[Part, ...]  # outermost first

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
# A group's name, up to its underscore, is the kind of its part.
_PREFIXES = (
    r" {0,7}(?P<task>\d{1,7}):(?: |$)",  # srun --label
    r"\[rank(?P<rank>\d{1,18})\]: ?",
    r"\[[a-z_]{0,30}(?P<local>\d{1,5})(?:\|\d{1,8})?\]: ?",  # torchrun --tee
    r"\[(?:[\w.@-]{1,80},)?(?:mpirank:)?(?P<task_tag>\d{1,7})(?:,[a-z][\w-]{0,60})?\]<std(?:err|out)>: ?",  # Open MPI
    r"\[pod/(?P<host_pod>[\w.-]{1,253})/[\w-]{1,63}\] ",  # kubectl logs --prefix
    r"\[(?P<task_or_counter>\d{1,12})\] ",  # MPICH
    r"\((?P<tp>[\w.:= -]{1,80} )?pid=(?P<pid>\d{1,9})(?:, ip=(?P<host_ip>[^()\s]{1,60}))?\) ?",  # Ray, vLLM
    rf"(?:\[{ISO_TIME}\]|{ISO_TIME}|\[{_CLOCK}\]|{_CLOCK}):?(?: std(?:err|out) [FP]| \d\d[OE]\+?)?(?: |$)",
    rf"(?:{_MONTHS}) [ \d]\d {_CLOCK} (?:(?P<host_syslog>[\w.-]{{1,64}}) [\w.-]{{1,64}}(?:\[\d{{1,9}}\])?: )?",
    r"\[ {0,8}\d{1,9}(?:s|\.\d{1,9})\] ",  # build services, dmesg
    rf"(?:ERROR|WARNING|INFO|DEBUG) \d\d-\d\d {_CLOCK} \[?[\w./]{{1,80}}:\d{{1,6}}\] ?",  # vLLM
    r"(?:[\w-]{1,64}\.[\w.-]{1,64} )?\[std(?:err|out)\] |std(?:err|out): ",
    # pdsh, DeepSpeed, docker compose
    r"(?!rank)(?P<host>[a-z][a-z_.-]{0,40}\d[a-z\d_.-]{0,60}|\d{1,3}(?:\.\d{1,3}){3})(?::(?: |$)| {1,40}\| ?)",
)
_PREFIX = re.compile("|".join(_PREFIXES), re.MULTILINE)
# All the prefixes of a line, as a pattern without groups. Markdown may have quoted them.
PREFIXES = rf"(?:(?:> ?){{0,3}}(?:{re.sub(r'[(][?]P<[a-z_]+>', '(?:', _PREFIX.pattern)})){{0,6}}"

_COORDINATE = re.compile(r"(?<![A-Za-z])(DP|PP|TP|CP)(\d{1,7})(?!\d)")
_RANK_IN_NAME = re.compile(r"(?:(node|local|lora)[-_. ]?)?(?<![a-z])rank[-_. =]?(\d{1,18})", re.I)
_RANK_FOLDER = re.compile(r"rank[-_.]?(\d{1,18})", re.I)
_TIME = re.compile(
    rf"(?:(?P<month>\d\d)-|\b[IWEF](?P<glog>\d\d?)(?=\d\d )|(?P<name>{_MONTHS})  ?)(?P<day>\d\d?)[T ]"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d{1,9})?)"
)


class Origin(NamedTuple):
    """A file that is being read."""

    name: str  # for messages
    label: Label = ()


def label_of_path(path: PurePath) -> Label:
    if mentions := _RANK_IN_NAME.findall(path.name):
        return next(((("name", number),) for other_kind, number in mentions if not other_kind), ())
    if found := _RANK_FOLDER.fullmatch(path.parent.name):
        return (("name", found[1]),)
    if path.parent.parent.name.startswith("attempt_") and re.fullmatch(r"\d{1,5}", path.parent.name):
        return (("local", path.parent.name),)  # torchrun --log-dir
    return ()


@lru_cache(maxsize=1024)
def label_of_prefix(prefix: str, counters: bool) -> Label:
    """`counters`: a number in brackets counts the lines of this log."""
    if (number := prefix.removesuffix(": ").lstrip()).isdecimal():  # the usual case, quickly
        return (("task", number),)
    parts: list[Part] = []
    for found in _PREFIX.finditer(prefix):
        if found.lastgroup == "pid" or found.lastgroup == "host_ip":
            parts = [part for part in parts if part[0] != "role"]  # that was its parent's, which relays its lines
            parts += [("host", found["host_ip"])] if found["host_ip"] else []
            parts += [("pid", found["pid"]), *label_of_title(found["tp"] or "")]
        elif found.lastgroup and not (counters and found.lastgroup == "task_or_counter"):
            parts.append((cast("Kind", found.lastgroup.partition("_")[0]), found[found.lastgroup]))
    return tuple(parts)


@lru_cache(maxsize=1024)
def label_of_title(title: str) -> Label:
    """From a server's name for a worker. Several indices give no rank: that takes the sizes of the groups."""
    found = _COORDINATE.findall(title.replace("Worker rank=", "Worker TP"))
    if len(found) == 1 and found[0][0] == "TP":
        return (("tp", found[0][1]),)
    return (("role", " ".join(map("".join, found))),) if found else ()


def value_of(label: Label, kind: Kind) -> str:
    """The innermost, or the empty string."""
    for each, value in reversed(label):
        if each == kind:
            return value
    return ""


def time_in(text: str) -> float | None:
    """Seconds into the year."""
    found = _TIME.search(text)
    if not found:
        return None
    month = int(found["month"] or found["glog"] or _MONTHS.index(found["name"]) // 4 + 1)
    try:
        days = date(2000, month, int(found["day"])).timetuple().tm_yday - 1
    except ValueError:
        return None
    return ((days * 24 + int(found["hour"])) * 60 + int(found["minute"])) * 60 + float(
        found["second"].replace(",", ".")
    )
