"""What `why-slow` prints, for a terminal and for programs."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence
from statistics import mean

from stacktree.model.profile import Profile, RankTime, SlowLine
from stacktree.render import words
from stacktree.render.json import problem_object
from stacktree.render.safe import clip, plain
from stacktree.util.words import count

FORMAT_VERSION = 1
_WIDTH = 100
_MAX_ROWS = 16
_MAX_PROBLEMS = 4
_LEFT_ALIGNED = ("rank", "host")
_HEADINGS = ("rank", "host", "peers", "device", "data", "compute", "other", "host CPU", "host memory", "GPU")


def text(profile: Profile) -> str:
    samples = max((rank.samples for rank in profile.ranks), default=0)
    scope = f"{count(len(profile.ranks), 'rank')}; {count(samples, 'sample')} over {profile.seconds:.0f} s"
    paragraphs = [
        [f"{profile.status.upper()}  {plain(profile.job)}, {scope}"],
        textwrap.wrap(plain(profile.summary), _WIDTH),
        _slow_lines(profile.lines),
        _table(profile.ranks),
        [f"! {clip(words.problem(problem), 400)}" for problem in profile.problems[:_MAX_PROBLEMS]],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _slow_lines(slow_lines: Sequence[SlowLine]) -> list[str]:
    lines = []
    for slow in slow_lines:
        code = f"{words.frame(slow.location)}   {slow.location.source}".strip()
        lines.append(f"  {clip(code, _WIDTH - 2)}")
        lines.append(f"    {slow.share:.0%} of the time there, {slow.share_elsewhere:.0%} on the other ranks")
    return lines


def _table(ranks: Sequence[RankTime]) -> list[str]:
    """Return a line for each rank, under the headings. A column with nothing to tell is left out."""
    rows = [_cells(rank) for rank in ranks[:_MAX_ROWS]]
    waits_for_device = any(rank.shares.device for rank in ranks)
    columns = []
    for position, heading in enumerate(_HEADINGS):
        cells = [row[position] for row in rows]
        if heading == "device" and not waits_for_device:
            continue
        if any(cells):
            columns.append(_aligned(heading, cells))
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if len(ranks) > _MAX_ROWS:
        lines.append(f"  ... {count(len(ranks) - _MAX_ROWS, 'more rank')} in --format json")
    return lines


def _aligned(heading: str, cells: list[str]) -> list[str]:
    column = [heading, *cells]
    width = max(map(len, column))
    align = str.ljust if heading in _LEFT_ALIGNED else str.rjust
    return [align(cell, width) for cell in column]


def _cells(row: RankTime) -> tuple[str, ...]:
    process, load = row.process, row.load
    gpu_percent = _gpu_percent(row)
    name = f"pid {process.pid}" if process.rank is None else str(process.rank)
    return (
        f"{name} (slow)" if row.slow else name,
        clip(process.host, 24),
        *(f"{share:.0%}" for share in row.shares),
        f"{load.cpu_percent}%" if load else "",
        f"{load.memory_used / 1024:.0f}/{load.memory_total / 1024:.0f} GiB" if load else "",
        "" if gpu_percent is None else f"{gpu_percent}%",
    )


def _gpu_percent(row: RankTime) -> int | None:
    if not row.gpu or not row.gpu.utilization:
        return None
    return round(mean(row.gpu.utilization))


def as_json(profile: Profile) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "seconds": round(profile.seconds, 1),
        "verdict": {
            "status": profile.status,
            "suspects": str(profile.suspects),
            "hosts": profile.hosts,
            "summary": profile.summary,
            "lines": [_line(line) for line in profile.lines],
        },
        "ranks": [_rank(rank) for rank in profile.ranks],
        "problems": [problem_object(problem) for problem in profile.problems],
    }
    return json.dumps(document, indent=2) + "\n"


def _line(slow: SlowLine) -> dict[str, object]:
    return {
        "function": slow.location.function,
        "file": slow.location.file,
        "line": slow.location.line,
        "source": slow.location.source,
        "share": round(slow.share, 3),
        "share_elsewhere": round(slow.share_elsewhere, 3),
    }


def _rank(row: RankTime) -> dict[str, object]:
    load, gpu = row.load, row.gpu
    return {
        "rank": row.process.rank,
        "host": row.process.host,
        "pid": row.process.pid,
        "slow": row.slow,
        "samples": row.samples,
        "shares": {use: round(share, 3) for use, share in row.shares._asdict().items()},
        "host_cpu_percent": load.cpu_percent if load else None,
        "host_memory_used_mib": load.memory_used if load else None,
        "host_memory_total_mib": load.memory_total if load else None,
        "gpu_percent": _gpu_percent(row),
        "gpu_memory_used_mib": gpu.memory_used if gpu else None,
    }
