"""`NaNGuard`: all ranks take a step or none does. One that skips alone leaves the others in a collective."""

from __future__ import annotations

import logging
import weakref
from collections import deque
from contextlib import nullcontext
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch
import torch.distributed as dist

from stacktree.checks import process_group
from stacktree.model.errors import UsageError
from stacktree.model.ranks import RankSet
from stacktree.util.words import sentence, subject

Action = Literal["warn", "skip", "raise"]
_log = logging.getLogger("stacktree")


class Incident(NamedTuple):
    step: int
    ranks: str  # where it arose, as `0,2-3`
    loss: bool  # the loss was non-finite there
    parameter: str | None  # the first whose gradient was


class _RankFindings(NamedTuple):
    """What is non-finite on one rank."""

    rank: int
    loss: bool
    own_gradient: str | None  # the first parameter to get a non-finite gradient from this rank's own backward pass
    gradient: str | None  # the first that has one now, perhaps from another rank


class NaNGuard:
    """Call `check` on every rank, between `backward` and the optimizer's step.

    guard = NaNGuard(model)
    ...
    if guard.check(loss):
        optimizer.step()
    """

    def __init__(
        self,
        model: torch.nn.Module | None = None,
        *,
        action: Action = "skip",
        rollback_after: int = 5,
        history: int = 100,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        if action not in get_args(Action):
            raise UsageError(f"There is no action {action!r}.", "Choose warn, skip or raise.")
        if rollback_after < 1:
            raise UsageError(f"rollback_after is {rollback_after}.", "Give 1 or more.")
        if history < 0:
            raise UsageError(f"history is {history}.", "Give 0 or more.")
        self.history: deque[Incident] = deque(maxlen=history)
        self.last_good_step: int | None = None
        self._model = model
        self._action = action
        self._rollback_after = rollback_after
        self._group = group
        self._step = -1
        self._streak = 0  # of bad steps
        self._own_sums: dict[str, torch.Tensor] = {}
        for name, parameter in self._parameters():
            if parameter.requires_grad:
                hook = torch.utils.hooks.unserializable_hook(partial(_note_sum, self._own_sums, name))
                weakref.finalize(self, parameter.register_hook(hook).remove)

    @property
    def should_roll_back(self) -> bool:
        """Whether the last `rollback_after` steps were all non-finite."""
        return self._streak >= self._rollback_after

    def check(self, loss: torch.Tensor | float | None = None, *, step: int | None = None) -> bool:
        """Return whether to take the step; the same on every rank. Steps count from 0 unless `step` says otherwise."""
        self._step = self._step + 1 if step is None else step
        losses = [] if loss is None else [_values(torch.as_tensor(loss))]
        gradients = self._gradients()
        incident = None
        if self._any_sum_is_non_finite([*losses, *gradients.values()]):
            incident = self._incident(losses, gradients)
        self._own_sums.clear()

        if incident is None:
            self.last_good_step = self._step
            self._streak = 0
            return True
        self.history.append(incident)
        self._streak += 1
        return self._act(incident)

    def _gradients(self) -> dict[str, torch.Tensor]:
        return {name: _values(parameter.grad) for name, parameter in self._parameters() if parameter.grad is not None}

    def _parameters(self) -> list[tuple[str, torch.nn.Parameter]]:
        return [] if self._model is None else list(self._model.named_parameters())

    def _any_sum_is_non_finite(self, tensors: list[torch.Tensor]) -> bool:
        """Ask all ranks. A healthy step costs only this: the sums, one all-reduce and one wait for the device."""
        device = process_group.device_of(self._group) if process_group.is_ready() else torch.device("cpu")
        sums: dict[torch.device, list[torch.Tensor]] = {}
        for tensor in tensors:
            sums.setdefault(tensor.device, []).append(_sum(tensor))
        flag = torch.zeros(1, device=device)
        for device_sums in sums.values():
            flag += torch.stack(device_sums).isfinite().all().logical_not().to(device)
        if process_group.is_ready():
            dist.all_reduce(flag, group=self._group)
        return bool(flag.item())

    def _incident(self, losses: list[torch.Tensor], gradients: dict[str, torch.Tensor]) -> Incident | None:
        """Return what is non-finite and where it arose, or None if only a sum has overflowed."""
        rank = dist.get_rank() if process_group.is_ready() else 0
        bad_loss = not all(loss.isfinite().all() for loss in losses)
        mine = _RankFindings(rank, bad_loss, _first_bad(self._own_sums), _first_bad(gradients))
        origins = _origins(self._gather(mine))
        if not origins:
            return None
        ranks = RankSet(origin.rank for origin in origins)
        first = origins[0]
        return Incident(self._step, str(ranks), first.loss, first.own_gradient or first.gradient)

    def _gather(self, mine: _RankFindings) -> list[_RankFindings]:
        if not process_group.is_ready():
            return [mine]
        everyone = [mine] * dist.get_world_size(self._group)
        device = process_group.device_of(self._group)
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            dist.all_gather_object(everyone, mine, self._group)
        return everyone

    def _act(self, incident: Incident) -> bool:
        if self._action == "raise":
            raise FloatingPointError(self._message(incident))
        if not process_group.is_ready() or dist.get_rank(self._group) == 0:
            _log.warning("%s", self._message(incident))
        if self._action == "skip" and self._model is not None:
            self._model.zero_grad()
        return self._action == "warn"

    def _message(self, incident: Incident) -> str:
        what = ["loss"] if incident.loss else []
        if incident.parameter:
            what.append(f"gradient of {incident.parameter}")
        where = subject(RankSet.parse(incident.ranks))
        words = [sentence(f"step {incident.step}: non-finite {' and '.join(what)} on {where}")]
        if self._action == "skip":
            words.append("All ranks skip it.")
        if self.should_roll_back:
            good = "the start" if self.last_good_step is None else f"step {self.last_good_step} or earlier"
            words.append(f"Bad steps in a row: {self._streak}. Roll back to a checkpoint from {good}.")
        return " ".join(words)


def _note_sum(sums: dict[str, torch.Tensor], name: str, gradient: torch.Tensor | None) -> None:
    """Add up a parameter's gradients. As a hook, it sees them before DDP averages them."""
    if gradient is not None:
        total = _sum(_values(gradient))
        sums[name] = sums[name] + total if name in sums else total


def _values(tensor: torch.Tensor) -> torch.Tensor:
    """Return this rank's numbers, as a plain real tensor. An operation on a DTensor could start a collective."""
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    tensor = tensor._values() if tensor.is_sparse else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _sum(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.sum(dtype=torch.float32)


def _first_bad(tensors: dict[str, torch.Tensor]) -> str | None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            return name
    return None


def _origins(everyone: list[_RankFindings]) -> list[_RankFindings]:
    """Return the ranks where the NaN arose. DDP gives one rank's NaN to all, so the earliest sign of it counts."""
    with_bad_loss = [findings for findings in everyone if findings.loss]
    if with_bad_loss:
        return with_bad_loss
    with_bad_gradient = [findings for findings in everyone if findings.gradient]
    if not with_bad_gradient:
        return []
    with_own_bad_gradient = [findings for findings in everyone if findings.own_gradient]
    return with_own_bad_gradient or with_bad_gradient
