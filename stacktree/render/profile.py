"""What `why-slow` prints, for a terminal and for programs."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence
from statistics import mean

from stacktree.model.profile import Excess, Profile, RankTime
from stacktree.render import words
from stacktree.render.safe import clip, plain

FORMAT_VERSION = 1
_WIDTH = 100
_ROWS, _PROBLEMS = 16, 4  # the most that are shown
_HEADINGS = ("rank", "host", "peers", "device", "data", "compute", "other", "host CPU", "host memory", "GPU")


def text(profile: Profile) -> str:
    samples = max((each.samples for each in profile.ranks), default=0)
    scope = f"{words.count(len(profile.ranks), 'rank')}; {words.count(samples, 'sample')} over {profile.seconds:.0f} s"
    paragraphs = [
        [f"{profile.status.upper()}  {plain(profile.job)}, {scope}"],
        textwrap.wrap(plain(profile.summary), _WIDTH),
        [line for excess in profile.lines for line in _excess(excess)],
        _table(profile.ranks),
        [f"! {clip(words.problem(each), 400)}" for each in profile.problems[:_PROBLEMS]],
    ]
    return "\n".join("".join(f"{line}\n" for line in lines) for lines in paragraphs if lines)


def _excess(excess: Excess) -> list[str]:
    place = clip(f"{words.frame(excess.location)}   {excess.location.source}".strip(), _WIDTH - 2)
    return [f"  {place}", f"    {excess.share:.0%} of the time there, {excess.share_elsewhere:.0%} on the other ranks"]


def _table(ranks: Sequence[RankTime]) -> list[str]:
    rows = [_HEADINGS, *map(_cells, ranks[:_ROWS])]
    if not any(each.shares.device for each in ranks):
        rows = [(*row[:3], *row[4:]) for row in rows]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [
        [cell.ljust(width) if column[0] in _HEADINGS[:2] else cell.rjust(width) for cell in column]
        for column, width in ((column, max(map(len, column))) for column in columns)
    ]
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if ranks[_ROWS:]:
        lines.append(f"  ... {words.count(len(ranks) - _ROWS, 'more rank')} in --format json")
    return lines


def _cells(row: RankTime) -> tuple[str, ...]:
    process, load, gpu = row.process, row.load, row.gpu
    return (
        (f"pid {process.pid}" if process.rank is None else str(process.rank)) + " (slow)" * row.slow,
        clip(process.host, 24),
        *(f"{share:.0%}" for share in row.shares),
        f"{load.cpu_percent}%" if load else "",
        f"{load.memory_used / 1024:.0f}/{load.memory_total / 1024:.0f} GiB" if load else "",
        f"{mean(gpu.utilization):.0f}%" if gpu and gpu.utilization else "",
    )


def as_json(profile: Profile) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "seconds": round(profile.seconds, 1),
        "verdict": {
            "status": profile.status,
            "suspects": str(profile.suspects),
            "hosts": profile.hosts,
            "summary": profile.summary,
            "lines": [_line(each) for each in profile.lines],
        },
        "ranks": [_rank(each) for each in profile.ranks],
        "problems": [{"ranks": str(gap.ranks), "hosts": gap.hosts, "reason": gap.reason} for gap in profile.problems],
    }
    return json.dumps(document, indent=2) + "\n"


def _line(excess: Excess) -> dict[str, object]:
    place = excess.location
    shares = {"share": round(excess.share, 3), "share_elsewhere": round(excess.share_elsewhere, 3)}
    return {"function": place.function, "file": place.file, "line": place.line, "source": place.source, **shares}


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
        "gpu_percent": round(mean(gpu.utilization)) if gpu and gpu.utilization else None,
        "gpu_memory_used_mib": gpu.memory_used if gpu else None,
    }
