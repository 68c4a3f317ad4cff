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

from stacktree.checks import groups
from stacktree.checks.collectives import values
from stacktree.checks.collectives.plan import MAX_RUNS, MIN_RUNS, WARM_UPS, Case, Timing, Trial, Wrong
from stacktree.model.ranks import RankSet

_SECONDS_PER_CASE = 0.1
# The deadlines are ours. At its own, NCCL's watchdog would end the process, and the stacks with it.
_NEVER = timedelta(days=7)
_ERROR_HANDLING = "TORCH_NCCL_ASYNC_ERROR_HANDLING"


class Buffers(NamedTuple):
    given: torch.Tensor
    output: torch.Tensor
    expected: torch.Tensor


class Communicator:
    """A process group that torch does not list, so that a script's own groups are untouched, even if this one hangs."""

    def __init__(self, store: dist.Store, name: str, members: Sequence[int], rank: int, device: torch.device) -> None:
        self._store, self._device = dist.PrefixStore(name, store), device
        self._name, self._members = name, list(members)
        self._size, self._rank = len(members), members.index(rank)
        self._backend: Any = None
        self._group: dist.ProcessGroup | None = None

    def measure(self, case: Case) -> Trial:
        groups.select(self._device)
        if self._group is None:
            self._connect()
        buffers = self._buffers(case)
        runs = [self._run(case, buffers) for _ in range(WARM_UPS - 1)]
        start = time.perf_counter()
        runs.append(self._run(case, buffers))
        runs += [self._run(case, buffers) for _ in range(self._agree_on_runs(case, time.perf_counter() - start))]
        slowest = self._slowest([seconds for seconds, _ in runs[WARM_UPS:]])
        size = max(buffers.given.nbytes, buffers.output.nbytes)
        wrong = next((wrong for _, wrong in runs if wrong), None)
        return Trial(wrong=wrong, timing=None if self._rank else _timing(size, slowest))

    def close(self, broken: bool) -> None:
        """Either can hang. Aborting ends NCCL's kernels, which would spin on the GPU for ever."""
        groups.select(self._device)
        if self._backend is not None:
            (self._backend.abort if broken else self._backend.shutdown)()
        self._backend = self._group = None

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
        options._timeout, options.group_name, options.global_ranks_in_group = _NEVER, self._name, self._members
        with _errors_left_to_us():
            return kinds.NCCL, dist.ProcessGroupNCCL(self._store, self._rank, self._size, options)

    def _buffers(self, case: Case) -> Buffers:
        dtype, rank, ranks = getattr(torch, case.dtype), self._rank, self._size
        share = max(case.size // dtype.itemsize // ranks, 1)
        if case.operation == "all_gather":
            parts = values.tiled(values.parts(ranks, dtype, share), share, dtype, self._device)
            given, expected = parts[rank].clone(), parts.flatten()
        else:
            start, length = (rank * share, share) if case.operation == "reduce_scatter" else (0, share * ranks)
            given = values.tiled(values.term(rank, ranks, dtype), share * ranks, dtype, self._device)
            expected = values.tiled(values.total(ranks, dtype), length, dtype, self._device, start)
        return Buffers(given, torch.empty_like(expected), expected)

    def _run(self, case: Case, buffers: Buffers) -> tuple[float, Wrong | None]:
        given, output, expected = buffers
        in_place = case.operation == "all_reduce"
        if in_place:
            output.copy_(given)
        else:
            output.fill_(math.nan)  # the last run's result must not pass for this one's
        self._line_up()
        start = time.perf_counter()
        if in_place:
            dist.all_reduce(output, dist.ReduceOp.SUM, self._group)
        elif case.operation == "all_gather":
            _all_gather(output, given, self._group)
        else:
            _reduce_scatter(output, given, dist.ReduceOp.SUM, self._group)
        self._synchronize()
        seconds = time.perf_counter() - start
        return seconds, None if torch.equal(output, expected) else self._wrong(case, output, expected)

    def _line_up(self) -> None:
        """So that no rank's clock runs while another is still verifying."""
        dist.all_reduce(torch.zeros(1, device=self._device), dist.ReduceOp.SUM, self._group)
        self._synchronize()

    def _synchronize(self) -> None:
        """NCCL's calls only queue the work, and make the current stream wait for it."""
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()

    def _agree_on_runs(self, case: Case, seconds_each: float) -> int:
        """Through the store: a number that the collectives garbled would leave the ranks out of step."""
        if self._rank == 0:
            self._store.set(repr(case), str(min(max(int(_SECONDS_PER_CASE / seconds_each), MIN_RUNS), MAX_RUNS)))
        return int(self._store.get(repr(case)))

    def _slowest(self, seconds: list[float]) -> list[float]:
        slowest = torch.tensor(seconds, dtype=torch.float64, device=self._device)
        dist.all_reduce(slowest, dist.ReduceOp.MAX, self._group)
        return list(map(max, seconds, slowest.nan_to_num(0, 0, 0).tolist()))

    def _wrong(self, case: Case, output: torch.Tensor, expected: torch.Tensor) -> Wrong:
        wrong = output != expected
        first = int(wrong.to(torch.uint8).argmax())
        example = f"value {first:,} is {output[first].item():.9g}, not {expected[first].item():.9g}"
        parts = wrong.view(self._size, -1).any(1).tolist() if case.operation == "all_gather" else []
        sources = RankSet(rank for rank, is_wrong in enumerate(parts) if is_wrong)
        return Wrong(int(wrong.count_nonzero()), int((~output.isfinite()).count_nonzero()), example, str(sources))


@contextmanager
def _errors_left_to_us() -> Iterator[None]:
    """On a network error the watchdog would end the process, and the report with it. A group reads this when made."""
    before = os.environ.get(_ERROR_HANDLING)
    os.environ[_ERROR_HANDLING] = "0"
    try:
        yield
    finally:
        del os.environ[_ERROR_HANDLING]
        os.environ.update({} if before is None else {_ERROR_HANDLING: before})


def _timing(size: int, seconds: list[float]) -> Timing:
    ordered = sorted(round(each * 1e6, 2) for each in seconds)
    p50, p99 = (ordered[math.ceil(len(ordered) * share) - 1] for share in (0.5, 0.99))
    return Timing(size, len(ordered), ordered[0], p50, p99)


def _either(new_name: str, old_name: str) -> Callable[..., object]:
    call: Callable[..., object] = getattr(dist, new_name if hasattr(dist, new_name) else old_name)
    return call


_all_gather = _either("all_gather_single", "all_gather_into_tensor")
_reduce_scatter = _either("reduce_scatter_single", "reduce_scatter_tensor")
