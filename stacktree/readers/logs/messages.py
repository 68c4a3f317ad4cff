"""Log lines that are evidence: out of memory, timeouts, barriers, exits. A pattern's named groups are the facts."""

from __future__ import annotations

import re
from typing import NamedTuple

from stacktree.model.recorders import EventKind
from stacktree.readers.formats.tokens import Message
from stacktree.readers.identity.labels import Label, label_of_title

MAX_TEXT = 400
_SIZE = r"[\d.]{1,20} ?(?:[KMGT]i?B|bytes)"
_NUMBER = r"-?\d{1,20}"
_GROUP_RANK = r"\[(?:PG [^]]{1,200} )?Rank (?P<group_rank>\d{1,18})\]"
_GROUP = r"\[PG (?:ID \d+ PG GUID (?P<group>[^\s(]+)|(?P<local_group>\d+)) ?(?:\((?P<group_name>[^)]*)\))? Rank"


class _Form(NamedTuple):
    kind: EventKind
    sign: str  # a piece of every such line, which is quicker to look for than the pattern
    pattern: str
    extras: tuple[str, ...] = ()  # give more facts where they match


_FORMS = (
    _Form(
        "out-of-memory",
        "of memory",
        rf"(?P<memory>CUDA|HIP|XPU) out of memory\. Tried to allocate (?:more than )?(?P<wanted>{_SIZE})",
        (
            r"GPU (?P<gpu>\d{1,4})\b",
            rf"total capac\w+ of (?P<capacity>{_SIZE}) of which (?P<free>{_SIZE}) is free",
            rf"(?P<capacity>{_SIZE}) total capacity; .*?(?P<free>{_SIZE}) free",
            rf"(?P<allocated>{_SIZE}) (?:is allocated by PyTorch|already allocated)",
        ),
    ),
    _Form("out-of-memory", "of memory", r"Error: (?P<memory>CUDA|HIP) error: out of memory"),
    _Form("out-of-memory", "of memory", r"NCCL WARN Cuda failure (?:2 )?'out of memory'"),
    _Form("out-of-memory", "of memory", rf"Out of memory while trying to allocate (?P<wanted>{_SIZE})"),
    _Form("out-of-memory", "tried to allocate", rf"Default(?P<memory>CPU)Allocator: .* allocate (?P<wanted>{_SIZE})"),
    _Form(
        "oom-kill",
        "Killed process",
        r"Killed process (?P<pid>\d{1,9}) \((?P<program>[^)]*)\),? total-vm:",
        (r"anon-rss:(?P<resident_kb>\d{1,15})kB", r"Memory (?P<limit>cgroup) out of memory"),
    ),
    _Form("oom-kill", "Of Memory", r"error: (?P<host>[\w.-]+): tasks? (?P<task>\d{1,7})[-,\d]*: Out Of Memory"),
    _Form("oom-kill", "kill event", r"Detected \d+ oom[-_]kill event", (r"(?:StepId=|step )(?P<step>\w+\.\w+)",)),
    _Form(
        "watchdog",
        "timeout",
        rf"Watchdog caught collective operation timeout: WorkNCCL\((?:SeqNum=(?P<number>{_NUMBER}), )?"
        r"OpType=(?P<operation>\w+)",
        (_GROUP_RANK, rf"NumelIn=(?P<elements>{_NUMBER})", rf"Timeout\(ms\)=(?P<timeout_ms>{_NUMBER})"),
    ),
    _Form(
        "watchdog",
        "enqueued",
        rf"[Ll]ast enqueued (?:NCCL )?work: (?P<entered>{_NUMBER}),"
        rf".* completed (?:NCCL )?work: (?P<finished>{_NUMBER})",
        (_GROUP_RANK, _GROUP, rf"at (?:NCCL )?work(?: sequence id)?: (?P<number>{_NUMBER})"),
    ),
    _Form("watchdog", "got stuck", rf"watchdog got stuck for (?P<stuck_s>{_NUMBER}) seconds", (_GROUP_RANK,)),
    _Form("watchdog", "Timed out", rf"Timed out waiting (?P<timeout_ms>{_NUMBER})ms for (?:recv|send) operation"),
    _Form(
        "watchdog",
        "monitoredBarrier",
        rf"Ranks? (?P<absent>\d{{1,7}}(?:, \d{{1,7}})*) failed to pass monitoredBarrier "
        rf"in (?P<timeout_ms>{_NUMBER}) ms",
    ),
    _Form(
        "store-barrier",
        "based barrier",
        r"(?:Waiting|(?P<timed_out>Timed out) initializing process group) in store based barrier .*?"
        rf"rank:? (?P<rank>\d{{1,18}}),.*world_size=(?P<expected>{_NUMBER}), \w+=(?P<joined>{_NUMBER})",
    ),
    _Form("store-barrier", "based barrier", r"Rank (?P<rank>\d{1,18}): (?P<passed>Completed) store-based barrier"),
    _Form(
        "store-barrier",
        "Timed out",
        rf"(?P<timed_out>Timed out) after \d+ seconds waiting for clients\. "
        rf"(?P<joined>{_NUMBER})/(?P<expected>{_NUMBER})",
    ),
    _Form("store-barrier", "waitForInput", r"waitForInput: .* (?P<timed_out>timed out) after"),
    _Form(
        "mismatch",
        "FingerPrint",
        r"Detected mismatch between collectives on ranks\.",
        (rf"SequenceNumber=(?P<number>{_NUMBER})", r"OpType=(?P<operation>\w+)", r"but .*OpType=(?P<other>\w+)"),
    ),
    _Form(
        "exception", "Fatal Python", r"Fatal Python error: (?P<type>Segmentation fault|Bus error|Illegal instruction)"
    ),
    _Form("exit", "exitcode", r"exitcode +: (?!-15 )(?P<code>-?\d{1,3}) \(pid: (?P<pid>\d{1,9})\)"),
)
SIGNS = tuple(dict.fromkeys(form.sign for form in _FORMS))


def parse(line: str) -> Message | None:
    for sign in SIGNS:
        if sign in line:
            break
    else:
        return None
    for form in _FORMS:
        if form.sign in line and (found := re.search(form.pattern, line)):
            facts = _facts(found, *(re.search(extra, line) for extra in form.extras))
            return Message(form.kind, line[:MAX_TEXT], tuple(facts.items()), _label(line[: found.start()], facts))
    return None


def _facts(*matches: re.Match[str] | None) -> dict[str, str]:
    return {name: value for found in matches if found for name, value in found.groupdict().items() if value}


def _label(before: str, facts: dict[str, str]) -> Label:
    if "rank" in facts:
        return (("title", facts["rank"]),)
    if "task" in facts:
        return ("host", facts["host"]), ("task", facts["task"])
    return label_of_title(before.partition("]")[0][:120]) if before.startswith("[") else ()
