"""Timing and verifying collectives among some of the ranks: NCCL on GPUs, gloo on CPUs."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from stacktree.checks import process_group
from stacktree.checks.collectives import values
from stacktree.checks.collectives.plan import MAX_RUNS, MIN_RUNS, WARM_UPS, CollectiveCase, Mismatch, RankStatus, Timing
from stacktree.model.ranks import RankSet

_SECONDS_PER_CASE = 0.1
# The deadlines are ours. At its own, NCCL's watchdog would end the process, and the stacks with it.
_NEVER = timedelta(days=7)
_ERROR_HANDLING = "TORCH_NCCL_ASYNC_ERROR_HANDLING"


class Buffers(NamedTuple):
    given: torch.Tensor
    output: torch.Tensor
    expected: torch.Tensor


class _Run(NamedTuple):
    seconds: float
    wrong: Mismatch | None


class ProbeGroup:
    """A process group that torch does not list, so that a script's own groups are untouched, even if this one hangs."""

    def __init__(self, store: dist.Store, name: str, members: Sequence[int], rank: int, device: torch.device) -> None:
        self._store = dist.PrefixStore(name, store)
        self._device = device
        self._name = name
        self._members = list(members)
        self._size = len(members)
        self._rank = members.index(rank)
        self._backend: Any = None
        self._group: dist.ProcessGroup | None = None

    def measure(self, case: CollectiveCase) -> RankStatus:
        """Run the case many times. Return its first wrong result, and on the group's first rank its timing."""
        process_group.select(self._device)
        if self._group is None:
            self._connect()
        buffers = self._buffers(case)
        warm_ups = [self._run(case, buffers) for _ in range(WARM_UPS - 1)]
        start = time.perf_counter()
        warm_ups.append(self._run(case, buffers))
        run_count = self._agree_on_runs(case, time.perf_counter() - start)
        runs = [self._run(case, buffers) for _ in range(run_count)]

        slowest = self._slowest([run.seconds for run in runs])
        size = max(buffers.given.nbytes, buffers.output.nbytes)
        timing = _timing(size, slowest) if self._rank == 0 else None
        return RankStatus(wrong=_first_mismatch(warm_ups + runs), timing=timing)

    def close(self, broken: bool) -> None:
        """End the group. This can hang. A broken one is aborted, or NCCL's kernels would spin on the GPU for ever."""
        process_group.select(self._device)
        if self._backend is None:
            return
        if broken:
            self._backend.abort()
        else:
            self._backend.shutdown()
        self._backend = None
        self._group = None

    def _connect(self) -> None:
        self._store = self._store.clone()  # a client that waits for a key blocks all its other users
        self._store.set_timeout(_NEVER)
        kind, self._backend = self._connect_backend()
        group = dist.ProcessGroup(self._store, self._rank, self._size)
        group._set_default_backend(kind)
        group._register_backend(torch.device(self._device.type), kind, self._backend)
        group._set_group_name(self._name)  # or the Flight Recorder would take all our groups for one
        self._group = group

    def _connect_backend(self) -> tuple[Any, Any]:
        kinds = dist.ProcessGroup.BackendType
        if self._device.type != "cuda":
            return kinds.GLOO, dist.ProcessGroupGloo(self._store, self._rank, self._size, _NEVER)
        options = dist.ProcessGroupNCCL.Options()
        options._timeout = _NEVER
        options.group_name = self._name
        options.global_ranks_in_group = self._members
        with _without_watchdog_abort():
            return kinds.NCCL, dist.ProcessGroupNCCL(self._store, self._rank, self._size, options)

    def _buffers(self, case: CollectiveCase) -> Buffers:
        dtype = getattr(torch, case.dtype)
        share = max(case.size // dtype.itemsize // self._size, 1)  # the elements of one rank
        if case.operation == "all_gather":
            parts = values.tiled(values.parts(self._size, dtype, share), share, dtype, self._device)
            given = parts[self._rank].clone()
            expected = parts.flatten()
            return Buffers(given, torch.empty_like(expected), expected)

        length = share * self._size
        given = values.tiled(values.term(self._rank, self._size, dtype), length, dtype, self._device)
        total = values.total(self._size, dtype)
        if case.operation == "reduce_scatter":
            expected = values.tiled(total, share, dtype, self._device, start=self._rank * share)
        else:
            expected = values.tiled(total, length, dtype, self._device)
        return Buffers(given, torch.empty_like(expected), expected)

    def _run(self, case: CollectiveCase, buffers: Buffers) -> _Run:
        given, output, expected = buffers
        in_place = case.operation == "all_reduce"
        if in_place:
            output.copy_(given)
        else:
            output.fill_(math.nan)  # the last run's result must not pass for this one's
        self._wait_for_all()
        start = time.perf_counter()
        if in_place:
            dist.all_reduce(output, dist.ReduceOp.SUM, self._group)
        elif case.operation == "all_gather":
            _all_gather(output, given, self._group)
        else:
            _reduce_scatter(output, given, dist.ReduceOp.SUM, self._group)
        self._synchronize()
        seconds = time.perf_counter() - start
        if torch.equal(output, expected):
            return _Run(seconds, None)
        return _Run(seconds, self._mismatch(case, output, expected))

    def _wait_for_all(self) -> None:
        """Meet the other ranks, so that no rank's clock runs while another is still verifying."""
        dist.all_reduce(torch.zeros(1, device=self._device), dist.ReduceOp.SUM, self._group)
        self._synchronize()

    def _synchronize(self) -> None:
        """Wait for the GPU. NCCL's calls only queue the work, and make the current stream wait for it."""
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()

    def _agree_on_runs(self, case: CollectiveCase, seconds_per_run: float) -> int:
        """Return rank 0's number of runs. It comes through the store: a garbled one would put the ranks out of step."""
        if self._rank == 0:
            fitting = int(_SECONDS_PER_CASE / seconds_per_run)
            self._store.set(repr(case), str(min(max(fitting, MIN_RUNS), MAX_RUNS)))
        return int(self._store.get(repr(case)))

    def _slowest(self, seconds: list[float]) -> list[float]:
        """Return the time of each run on its slowest rank. Garbled times cannot go below this rank's own."""
        slowest = torch.tensor(seconds, dtype=torch.float64, device=self._device)
        dist.all_reduce(slowest, dist.ReduceOp.MAX, self._group)
        return list(map(max, seconds, slowest.nan_to_num(0, 0, 0).tolist()))

    def _mismatch(self, case: CollectiveCase, output: torch.Tensor, expected: torch.Tensor) -> Mismatch:
        wrong = output != expected
        first = int(wrong.to(torch.uint8).argmax())
        sources = RankSet()
        if case.operation == "all_gather":
            parts = wrong.view(self._size, -1).any(1).tolist()
            sources = RankSet(rank for rank, is_wrong in enumerate(parts) if is_wrong)
        return Mismatch(
            values=int(wrong.count_nonzero()),
            non_finite=int((~output.isfinite()).count_nonzero()),
            example=f"value {first:,} is {output[first].item():.9g}, not {expected[first].item():.9g}",
            sources=str(sources),
        )


@contextmanager
def _without_watchdog_abort() -> Iterator[None]:
    """Keep the watchdog of a group made inside from ending the process, and the report, on a network error."""
    before = os.environ.get(_ERROR_HANDLING)
    os.environ[_ERROR_HANDLING] = "0"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_ERROR_HANDLING]
        else:
            os.environ[_ERROR_HANDLING] = before


def _first_mismatch(runs: list[_Run]) -> Mismatch | None:
    for run in runs:
        if run.wrong:
            return run.wrong
    return None


def _timing(size: int, run_seconds: list[float]) -> Timing:
    ordered = sorted(round(seconds * 1e6, 2) for seconds in run_seconds)

    def percentile(share: float) -> float:
        return ordered[math.ceil(len(ordered) * share) - 1]

    return Timing(size, len(ordered), ordered[0], percentile(0.5), percentile(0.99))


def _renamed_collective(new_name: str, old_name: str) -> Callable[..., object]:
    call: Callable[..., object] = getattr(dist, new_name if hasattr(dist, new_name) else old_name)
    return call


_all_gather = _renamed_collective("all_gather_single", "all_gather_into_tensor")
_reduce_scatter = _renamed_collective("reduce_scatter_single", "reduce_scatter_tensor")
