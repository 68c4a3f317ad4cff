"""The report for programs. Keys may be added, but none can be taken back."""

from __future__ import annotations

import json
import re

import msgspec

from stacktree.model.report import (
    Collective,
    GpuUse,
    Problem,
    ProcessRef,
    RankClass,
    Report,
    StepCounter,
    Verdict,
    WaitEdge,
)
from stacktree.model.tree import Location

FORMAT_VERSION = 1
_BEYOND_ASCII = re.compile(r"[^\0-~]+")


def render(report: Report) -> bytes:
    compact = json.dumps(_document(report), ensure_ascii=False).encode(errors="replace")  # jq refuses lone surrogates
    if not compact.isascii() or b"\x7f" in compact:  # in ASCII, no name can steer the terminal that shows it
        compact = _BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], compact.decode()).encode()
    return msgspec.json.format(compact, indent=2) + b"\n"  # Python's own indenting encoder is slow


def _document(report: Report) -> dict[str, object]:
    document: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "job": {"id": report.job_id or None, "name": report.job, "taken": report.taken},
        "world_size": report.world_size,
        "ranks_seen": str(report.ranks_seen),
        "verdict": _verdict(report.verdict),
        "progress": _progress(report.progress) if report.progress else None,
        "collectives": [_collective(call) for call in report.collectives],
        "classes": [_class(rank_class) for rank_class in report.classes],
        "waits": [_wait(wait) for wait in report.waits],
        "problems": [problem_object(problem) for problem in report.problems],
    }
    if report.gpus:
        document["gpus"] = [_gpu(use) for use in report.gpus]
    return document


def problem_object(problem: Problem) -> dict[str, object]:
    return {"ranks": str(problem.ranks), "hosts": problem.hosts, "reason": problem.reason}


def _frame(location: Location) -> dict[str, object]:
    return {"function": location.function, "file": location.file, "line": location.line}


def _verdict(verdict: Verdict) -> dict[str, object]:
    return {
        "status": verdict.status,
        "kind": verdict.kind,
        "suspects": str(verdict.suspects),
        "hosts": verdict.hosts,
        "confidence": verdict.confidence,
        "processes": [_process(process) for process in verdict.processes],
        "summary": verdict.summary,
        "evidence": verdict.evidence,
        "next_steps": verdict.next_steps,
        "waited_seconds": verdict.waited_seconds,
        "exclude": verdict.exclude,
    }


def _progress(counter: StepCounter) -> dict[str, object]:
    values = [{"ranks": str(value.ranks), "value": value.value} for value in counter.values]
    return {"counter": counter.name, "values": values, "per_second": counter.per_second}


def _collective(call: Collective) -> dict[str, object]:
    return {
        "group": call.group,
        "description": call.description,
        "members": str(call.members),
        "number": call.number,
        "operation": call.operation,
        "entered": str(call.entered),
        "missing": str(call.missing),
        "site": _frame(call.site) if call.site else None,
    }


def _process(process: ProcessRef) -> dict[str, object]:
    return {"rank": process.rank, "host": process.host, "pid": process.pid, "label": process.label}


def _class(rank_class: RankClass) -> dict[str, object]:
    return {
        "ranks": str(rank_class.members.ranks),
        "unranked": rank_class.members.unranked,
        "state": rank_class.state.value,
        "label": rank_class.label,
        "suspect": rank_class.suspect,
        "representative": _process(rank_class.representative) if rank_class.representative else None,
        "frames": [_frame(location) for location in rank_class.frames],
    }


def _gpu(use: GpuUse) -> dict[str, object]:
    return {
        "ranks": str(use.ranks),
        "host": use.host,
        "index": use.gpu.index,
        "name": use.gpu.name,
        "utilization": use.gpu.utilization,
        "memory_used_mib": use.gpu.memory_used,
        "memory_total_mib": use.gpu.memory_total,
        "fault": use.gpu.fault,
    }


def _wait(wait: WaitEdge) -> dict[str, object]:
    return {
        "ranks": str(wait.waiter.ranks),
        "waits_for": str(wait.awaited.ranks),
        "operation": wait.operation,
        "in_cycle": wait.in_cycle,
    }
