"""Write a simulated rank's Flight Recorder dump as torch's ProcessGroupNCCL does."""

import json
import os
import pickle
from functools import cache
from typing import NamedTuple

TIMEOUT_SECONDS = 600
# torch's watchdog looks this often. Only then is a finished call retired, and counted in pg_status.
WATCHDOG_SECONDS = 0.1
# A wrapped buffer keeps this many entries, which is more than the longest queue makes.
WRAPPED_ENTRIES = 40
BUFFERS = ("full", "wrapped", "unfinished")
FORMATS = ("pickle", "json")


class Style(NamedTuple):
    buffer: str
    format: str
    start: int = 1_750_000_000  # of the job, in seconds since 1970


def write(folder, rank, now, style):
    """Write what the rank would dump, `now` seconds into the job."""
    content = dump(rank, now, style)
    if style.format == "json":
        data = json.dumps(_for_json(content), sort_keys=True).encode()
    else:
        data = pickle.dumps(content, protocol=2)
    path = folder / f"nccl_trace_rank_{rank.number}"
    path.write_bytes(data)
    os.utime(path, (style.start + now, style.start + now))


def dump(rank, now, style):
    """The dump as it is pickled. It knows only of the groups that the rank has used."""
    issued = [work for work in rank.issued if work.created <= now]
    used = {work.group.name: work.group for work in issued}
    return {
        "version": "2.10",
        "comm_lib_version": "2.27.5",
        "pg_config": {name: _config(used[name]) for name in sorted(used)},
        "pg_status": _status(rank, issued, now),
        "entries": [entry for _, entry in records(rank, now, style)],
    }


def records(rank, now, style):
    """The entries of the dump, each after the work that it belongs to."""
    kept = []
    op_ids = dict.fromkeys(rank.layout.groups[rank.number], 0)
    for work in rank.issued:
        if work.created > now:
            break
        for name in _names(rank, work):
            if name != "coalesced":
                op_ids[work.call.kind] += 1
            ids = {"record_id": len(kept), "op_id": op_ids[work.call.kind]}
            kept.append((work, ids | _entry(rank, work, name, now, style)))
    if style.buffer == "wrapped":
        return kept[-WRAPPED_ENTRIES:]
    if style.buffer == "unfinished":
        return [(work, entry) for work, entry in kept if entry["state"] != "completed"]
    return kept


def _names(rank, work):
    """The names of the work's entries. A batch has one for each transfer, and then one for the whole."""
    if work.call.operation != "p2p":
        return [work.call.operation]
    own, peer = (work.group.members.index(member) for member in work.members)
    spelled = {"send": f"send {own}->{peer}", "recv": f"recv {own}<-{peer}"}
    names = [spelled[transfer] for transfer in work.call.transfers]
    return [*names, "coalesced"] if rank.layout.batched else names


def _entry(rank, work, name, now, style):
    is_p2p = work.call.operation == "p2p"
    # torch never updates the transfers of a batch. They stay "scheduled" and are never retired.
    is_tracked = name == "coalesced" or not (is_p2p and rank.layout.batched)
    completed = is_tracked and work.finished <= now
    inputs, outputs = ([], []) if name == "coalesced" else _sizes(rank, work)
    discovered = min(work.finished + WATCHDOG_SECONDS, now)
    return {
        "pg_id": _local_id(rank, work.group),
        "process_group": (work.group.name, _description(work.group)),
        "thread_name": "python",
        "thread_id": "139872341000000",
        "collective_seq_id": 0 if is_p2p else work.number,
        "p2p_seq_id": work.number if is_p2p else 0,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": _nanoseconds(style, work.created),
        "input_sizes": inputs,
        "input_dtypes": ["BFloat16" for _ in inputs],
        "output_sizes": outputs,
        "output_dtypes": ["BFloat16" for _ in outputs],
        "state": "completed" if completed else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": _nanoseconds(style, discovered) if completed else None,
        "retired": is_tracked and _is_retired(work, now),
        "timeout_ms": TIMEOUT_SECONDS * 1000,
        "is_p2p": is_p2p,
    }


def _sizes(rank, work):
    """The shapes of the inputs and of the outputs."""
    size, members = work.call.size, len(work.members)
    match work.call.operation:
        case "_all_gather_base":
            return [[size]], [[size * members]]
        case "_reduce_scatter_base":
            return [[size * members]], [[size]]
        case "all_to_all":
            return [[size + rank.number % 5, 64]], [[size + (rank.number + work.number) % 7, 64]]
    return [[size]], [[size]]


def _status(rank, issued, now):
    """pg_status. Its keys are local ids, and in a pipeline group its numbers count sends and receives."""
    status = {}
    for work in issued:
        numbers = status.setdefault(
            str(_local_id(rank, work.group)), {"last_started_collective": -1, "last_completed_collective": -1}
        )
        numbers["last_enqueued_collective"] = work.number
        if _is_retired(work, now):
            numbers["last_completed_collective"] = work.number
    return dict(sorted(status.items()))


def _is_retired(work, now):
    return work.finished + WATCHDOG_SECONDS <= now


def _local_id(rank, group):
    """How many groups the rank had joined before this one, used or not."""
    return list(rank.layout.groups[rank.number]).index(group.kind)


@cache
def _config(group):
    return {"name": group.name, "desc": _description(group), "ranks": str(list(group.members))}


def _description(group):
    return "default_pg" if group.kind == "world" else f"{group.kind.upper()}_GROUP"


def _nanoseconds(style, seconds):
    return style.start * 10**9 + round(seconds * 1e9)


def _for_json(content):
    """torch's JSON has strings in pg_status, 0 for an unknown time, and no key for an empty list of entries."""
    for numbers in content["pg_status"].values():
        numbers.update({key: str(number) for key, number in numbers.items()})
    for entry in content["entries"]:
        entry.update({key: 0 for key, value in entry.items() if value is None})
    if not content["entries"]:
        del content["entries"]
    return content
