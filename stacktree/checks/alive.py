"""`collectives_alive`: one small all-reduce, with a deadline that holds."""

from __future__ import annotations

import logging
import math
import time
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from stacktree.checks import process_group
from stacktree.checks.deadline import TimedOut, first_line, poll, within
from stacktree.model.errors import UsageError
from stacktree.model.ranks import RankSet
from stacktree.util.words import subject

_ROLL_CALL_SHARE = 0.8  # of the timeout; the rest is left for the all-reduce
_ALL_HERE = "all here"
_log = logging.getLogger("stacktree")
_rounds: WeakKeyDictionary[dist.ProcessGroup, int] = WeakKeyDictionary()


def collectives_alive(timeout: float = 30.0, *, group: dist.ProcessGroup | None = None) -> bool:
    """Return whether all ranks of the group came here and got the right sum within `timeout` seconds. If not, log why.

    Call it on every rank. A rank that is merely late costs a False, and leaves the group as it was.
    """
    if not 0 < timeout < math.inf:
        raise UsageError(f"The timeout {timeout} is not valid.", "Give a finite number of seconds above zero.")
    if not process_group.is_ready():
        raise UsageError("There is no process group.", "Call torch.distributed.init_process_group first.")
    start = time.monotonic()
    device = process_group.device_of(group)
    members = group or dist.group.WORLD
    assert members is not None

    def attempt() -> str:
        absent = _roll_call(members, start + timeout * _ROLL_CALL_SHARE)
        return absent or _all_reduce(members, device, start + timeout)

    try:
        trouble = within(start + timeout - time.monotonic(), attempt)
    except TimedOut:
        trouble = f"no answer within {timeout:g} s"
    except RuntimeError as error:
        trouble = first_line(error)
    if trouble:
        _log.warning("collectives_alive on rank %d: %s.", dist.get_rank(), trouble)
    return not trouble


def _roll_call(group: dist.ProcessGroup, deadline: float) -> str:
    """Wait for all ranks. Return what went wrong, or an empty string.

    It uses the store, because an all-reduce that we gave up on would pair with a late rank's next collective.
    """
    store = process_group.with_our_prefix(process_group.store_of(group), "alive")
    expected_number = _rounds.get(group, 0)
    number = expected_number
    while store.check([f"{number}/outcome"]):  # the others held this round without us
        number += 1
    _rounds[group] = number + 1

    outcome_key = f"{number}/outcome"
    store.append(f"{number}/ranks", f"{dist.get_rank()} ")
    came_last = store.add(f"{number}/count", 1) == group.size()
    if came_last:
        store.compare_set(outcome_key, "", _ALL_HERE)
    if not poll(lambda: store.check([outcome_key]), deadline - time.monotonic()):
        store.compare_set(outcome_key, "", f"{_absent(store, number, group)} did not come in time")

    outcome: str = store.get(outcome_key).decode()
    if outcome != _ALL_HERE:
        return outcome if number == expected_number else "this rank came after the others had given up"
    if came_last:
        for name in ("ranks", "count", "outcome"):
            store.delete_key(f"{number - 1}/{name}")
    return ""


def _absent(store: dist.Store, number: int, group: dist.ProcessGroup) -> str:
    """Return, in words, the ranks that have not come to this round."""
    here = RankSet(map(int, store.get(f"{number}/ranks").split()))
    absent = RankSet(dist.get_process_group_ranks(group)) - here
    return subject(absent) if absent else "a rank"


def _all_reduce(group: dist.ProcessGroup, device: torch.device, deadline: float) -> str:
    """Return what went wrong, or an empty string."""
    process_group.select(device)
    total = torch.tensor([group.rank() + 1], device=device)
    work = dist.all_reduce(total, group=group, async_op=True)
    if not poll(work.is_completed, deadline - time.monotonic()):  # NCCL's wait() would return at once
        raise TimedOut
    work.wait()
    expected = group.size() * (group.size() + 1) // 2
    return "" if total.item() == expected else f"all_reduce gave {total.item()} instead of {expected}"
