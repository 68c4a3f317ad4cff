"""`collectives_alive`: one small all-reduce, with a deadline that holds."""

from __future__ import annotations

import logging
import math
import time
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from stacktree.checks import groups
from stacktree.checks.deadline import Overdue, first_line, poll, within
from stacktree.model.errors import UsageError
from stacktree.model.ranks import RankSet
from stacktree.util.words import subject

_ROLL_CALL_SHARE = 0.8  # of the timeout; the rest is left for the all-reduce
_log = logging.getLogger("stacktree")
_rounds: WeakKeyDictionary[dist.ProcessGroup, int] = WeakKeyDictionary()


def collectives_alive(timeout: float = 30.0, *, group: dist.ProcessGroup | None = None) -> bool:
    """Whether all ranks of the group came here and all-reduced rightly within `timeout` seconds. If not, logs why.

    Call it on every rank. A rank that is merely late costs a False, and leaves the group as it was.
    """
    if not 0 < timeout < math.inf:
        raise UsageError(f"A timeout of {timeout} cannot be kept.", "Give seconds above zero.")
    if not groups.is_ready():
        raise UsageError("There is no process group.", "Call torch.distributed.init_process_group first.")
    start, device, members = time.monotonic(), groups.device_of(group), group or dist.group.WORLD
    assert members is not None

    def attempt() -> str:
        absent = _roll_call(members, start + timeout * _ROLL_CALL_SHARE)
        return absent or _all_reduce(members, device, start + timeout)

    try:
        trouble = within(start + timeout - time.monotonic(), attempt)
    except Overdue:
        trouble = f"no answer within {timeout:g} s"
    except RuntimeError as error:
        trouble = first_line(error)
    if trouble:
        _log.warning("collectives_alive on rank %d: %s.", dist.get_rank(), trouble)
    return not trouble


def _roll_call(group: dist.ProcessGroup, deadline: float) -> str:
    """Through the store, because an all-reduce that we gave up on would pair with a late rank's next collective."""
    store = groups.own_corner(groups.store_of(group), "alive")
    number = due = _rounds.get(group, 0)
    while store.check([f"{number}/outcome"]):  # the others held this round without us
        number += 1
    _rounds[group] = number + 1
    store.append(f"{number}/ranks", f"{dist.get_rank()} ")
    if last := store.add(f"{number}/count", 1) == group.size():
        store.compare_set(f"{number}/outcome", "", "all here")
    poll(lambda: store.check([f"{number}/outcome"]), deadline - time.monotonic())
    if not store.check([f"{number}/outcome"]):
        here = RankSet(map(int, store.get(f"{number}/ranks").split()))
        absent = RankSet(dist.get_process_group_ranks(group)) - here
        store.compare_set(f"{number}/outcome", "", f"{subject(absent) if absent else 'a rank'} did not come in time")
    outcome = store.get(f"{number}/outcome").decode()
    if outcome != "all here":
        return outcome if number == due else "this rank came after the others had given up"
    if last:
        for name in ("ranks", "count", "outcome"):
            store.delete_key(f"{number - 1}/{name}")
    return ""


def _all_reduce(group: dist.ProcessGroup, device: torch.device, deadline: float) -> str:
    groups.select(device)
    total = torch.tensor([group.rank() + 1], device=device)
    work = dist.all_reduce(total, group=group, async_op=True)
    if not poll(work.is_completed, deadline - time.monotonic()):  # NCCL's wait() would return at once
        raise Overdue
    work.wait()
    expected = group.size() * (group.size() + 1) // 2
    return "" if total.item() == expected else f"all_reduce gave {total.item()} instead of {expected}"
