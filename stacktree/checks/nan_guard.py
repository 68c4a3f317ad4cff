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

from stacktree.checks import groups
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


class _Sighting(NamedTuple):
    rank: int
    loss: bool
    arose: str | None  # the first parameter to get a non-finite gradient from this rank's own backward pass
    held: str | None  # the first that has one now, perhaps from another rank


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
        if rollback_after < 1 or history < 0:
            raise UsageError("A count is out of range.", "Give rollback_after from 1 and history from 0.")
        self.history: deque[Incident] = deque(maxlen=history)
        self.last_good_step: int | None = None
        self._model, self._action, self._rollback_after, self._group = model, action, rollback_after, group
        self._step, self._streak = -1, 0
        self._own_sums: dict[str, torch.Tensor] = {}
        for name, parameter in self._parameters():
            if parameter.requires_grad:
                hook = torch.utils.hooks.unserializable_hook(partial(_note_sum, self._own_sums, name))
                weakref.finalize(self, parameter.register_hook(hook).remove)

    @property
    def should_roll_back(self) -> bool:
        """The last `rollback_after` steps were all non-finite."""
        return self._streak >= self._rollback_after

    def check(self, loss: torch.Tensor | float | None = None, *, step: int | None = None) -> bool:
        """Whether to take the step; the same on every rank. Steps count from 0 unless `step` says otherwise."""
        self._step = self._step + 1 if step is None else step
        losses = [] if loss is None else [_values(torch.as_tensor(loss))]
        gradients = {name: _values(each.grad) for name, each in self._parameters() if each.grad is not None}
        suspect = self._anywhere([*losses, *gradients.values()])
        incident = self._incident(losses, gradients) if suspect else None
        self._own_sums.clear()
        if incident is None:
            self.last_good_step, self._streak = self._step, 0
            return True
        self.history.append(incident)
        self._streak += 1
        return self._act(incident)

    def _parameters(self) -> list[tuple[str, torch.nn.Parameter]]:
        return [] if self._model is None else list(self._model.named_parameters())

    def _anywhere(self, tensors: list[torch.Tensor]) -> bool:
        """All that a healthy step costs: a sum of each tensor, one all-reduce and one wait for the device."""
        device = groups.device_of(self._group) if groups.is_ready() else torch.device("cpu")
        sums: dict[torch.device, list[torch.Tensor]] = {}
        for tensor in tensors:
            sums.setdefault(tensor.device, []).append(_sum(tensor))
        flag = torch.zeros(1, device=device)
        for each in sums.values():
            flag += torch.stack(each).isfinite().all().logical_not().to(device)
        if groups.is_ready():
            dist.all_reduce(flag, group=self._group)
        return bool(flag.item())

    def _incident(self, losses: list[torch.Tensor], gradients: dict[str, torch.Tensor]) -> Incident | None:
        """None if a sum has only overflowed. DDP gives one rank's NaN to all, so its origin comes first."""
        rank = dist.get_rank() if groups.is_ready() else 0
        bad_loss = not all(loss.isfinite().all() for loss in losses)
        everyone = self._gathered(_Sighting(rank, bad_loss, _first_bad(self._own_sums), _first_bad(gradients)))
        if not any(each.loss or each.held for each in everyone):
            return None
        origins = (
            [each for each in everyone if each.loss]
            or [each for each in everyone if each.arose]
            or [each for each in everyone if each.held]
        )
        first = origins[0]
        return Incident(self._step, str(RankSet(each.rank for each in origins)), first.loss, first.arose or first.held)

    def _gathered(self, mine: _Sighting) -> list[_Sighting]:
        if not groups.is_ready():
            return [mine]
        everyone, device = [mine] * dist.get_world_size(self._group), groups.device_of(self._group)
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            dist.all_gather_object(everyone, mine, self._group)
        return everyone

    def _act(self, incident: Incident) -> bool:
        if self._action == "raise":
            raise FloatingPointError(self._message(incident))
        if not groups.is_ready() or dist.get_rank(self._group) == 0:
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
            words.append(f"That is {self._streak} in a row: roll back to a checkpoint from {good}.")
        return " ".join(words)


def _note_sum(sums: dict[str, torch.Tensor], name: str, gradient: torch.Tensor | None) -> None:
    """A hook, which sees a gradient before DDP averages it."""
    if gradient is not None:
        total = _sum(_values(gradient))
        sums[name] = sums[name] + total if name in sums else total


def _values(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's numbers, as a plain real tensor. An operation on a DTensor could start a collective."""
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    tensor = tensor._values() if tensor.is_sparse else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _sum(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.sum(dtype=torch.float32)


def _first_bad(tensors: dict[str, torch.Tensor]) -> str | None:
    return next((name for name, tensor in tensors.items() if not tensor.isfinite().all()), None)
