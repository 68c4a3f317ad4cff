"""Who wrote a line or a dump, as far as file names, prefixes and titles say. identities.py weighs them."""

from __future__ import annotations

import re
from datetime import date
from functools import lru_cache
from pathlib import PurePath
from typing import Literal, NamedTuple, cast

Kind = Literal[
    "rank",  # torch's own prefix
    "title",  # typed above a dump
    "task",  # srun's or mpiexec's number
    "local",  # torchrun's number within a node
    "name",  # a rank in the file's name
    "tp",  # a server's tensor-parallel index
    "role",  # several such indices, as `DP1 TP3`
    "host",
    "pid",
]
Part = tuple[Kind, str]
Label = tuple[Part, ...]  # outermost first

_LEAP_YEAR = 2000  # few logs give the year, and this one has every date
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
        global_ranks = [number for other_kind, number in mentions if not other_kind]
        return (("name", global_ranks[0]),) if global_ranks else ()
    folder = path.parent
    if found := _RANK_FOLDER.fullmatch(folder.name):
        return (("name", found[1]),)
    if folder.parent.name.startswith("attempt_") and re.fullmatch(r"\d{1,5}", folder.name):
        return (("local", folder.name),)  # torchrun --log-dir
    return ()


@lru_cache(maxsize=1024)
def label_of_prefix(prefix: str, brackets_count_lines: bool) -> Label:
    """Return the label in a line's prefixes. A number such as `[12] ` is a task, unless it counts the lines."""
    number = prefix.removesuffix(": ").lstrip()
    if number.isdecimal():  # the usual case, quickly
        return (("task", number),)
    parts: list[Part] = []
    for found in _PREFIX.finditer(prefix):
        group = found.lastgroup
        if not group:
            continue
        if group == "task_or_counter" and brackets_count_lines:
            continue
        if group in ("pid", "host_ip"):
            parts = _with_worker(parts, found)
        else:
            kind = cast("Kind", group.partition("_")[0])
            parts.append((kind, found[group]))
    return tuple(parts)


def _with_worker(outer: list[Part], prefix: re.Match[str]) -> list[Part]:
    """Return the outer parts and those of a prefix of Ray or vLLM, such as `(Worker_TP1 pid=12, ip=10.0.0.1)`."""
    parts = [part for part in outer if part[0] != "role"]  # that was its parent's, which relays its lines
    if prefix["host_ip"]:
        parts.append(("host", prefix["host_ip"]))
    parts.append(("pid", prefix["pid"]))
    parts += label_of_title(prefix["tp"] or "")
    return parts


@lru_cache(maxsize=1024)
def label_of_title(title: str) -> Label:
    """Return the label in a server's name for a worker. Several indices give no rank: that takes the groups' sizes."""
    coordinates = _COORDINATE.findall(title.replace("Worker rank=", "Worker TP"))
    if not coordinates:
        return ()
    axis, index = coordinates[0]
    if len(coordinates) == 1 and axis == "TP":
        return (("tp", index),)
    return (("role", " ".join(axis + index for axis, index in coordinates)),)


def value_of(label: Label, kind: Kind) -> str:
    """Return the value of the innermost part of this kind, or the empty string."""
    for part_kind, value in reversed(label):
        if part_kind == kind:
            return value
    return ""


def pid_of(label: Label) -> int | None:
    pid = int(value_of(label, "pid") or 0)
    return pid or None


def time_in(text: str) -> float | None:
    """Return the first date and time in the text, as seconds into the year."""
    found = _TIME.search(text)
    if not found:
        return None
    try:
        day = date(_LEAP_YEAR, _month(found), int(found["day"]))
    except ValueError:
        return None
    days = day.timetuple().tm_yday - 1
    hours = days * 24 + int(found["hour"])
    minutes = hours * 60 + int(found["minute"])
    return minutes * 60 + float(found["second"].replace(",", "."))


def _month(time: re.Match[str]) -> int:
    if time["name"]:
        return _MONTHS.split("|").index(time["name"]) + 1
    return int(time["month"] or time["glog"])
