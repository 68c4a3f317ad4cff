"""Inputs whose results are exact in any dtype, at any world size and in any order of summing.

bfloat16 holds whole numbers only up to 256. So each element gets terms from at most 32 ranks, which take turns, and
the terms are small enough that no partial sum is ever rounded.
"""

from __future__ import annotations

import math

import torch

_TERMS = 32
_PRIME = 2**31 - 1  # its square fits in 64 bits
_PERIOD = 1021  # a prime, so that data which lands a block away from its place does not match


def term(rank: int, ranks: int, dtype: torch.dtype) -> torch.Tensor:
    """Return one period of what a rank adds to a sum."""
    turns, places = _turns(ranks)
    its_turn = places % turns == rank % turns
    return _scrambled(torch.tensor(rank), places, _exact_up_to(dtype) // _TERMS) * its_turn


def total(ranks: int, dtype: torch.dtype) -> torch.Tensor:
    """Return one period of the sum of all ranks' terms."""
    turns, places = _turns(ranks)
    givers = places % turns + turns * torch.arange(_TERMS).unsqueeze(1)
    terms = _scrambled(givers, places, _exact_up_to(dtype) // _TERMS)
    return (terms * (givers < ranks)).sum(0)


def parts(ranks: int, dtype: torch.dtype, length: int) -> torch.Tensor:
    """Return a row for each rank: one period of its part in a gather."""
    return _scrambled(torch.arange(ranks).unsqueeze(1), torch.arange(min(length, _PERIOD)), _exact_up_to(dtype))


def tiled(period: torch.Tensor, length: int, dtype: torch.dtype, device: torch.device, start: int = 0) -> torch.Tensor:
    """Return `length` elements from `start` of the repeated period, along the last dimension."""
    period = period.roll(-start % period.shape[-1], -1).to(dtype).to(device)
    repeats = math.ceil(length / period.shape[-1])
    return period.tile(repeats)[..., :length].contiguous()


def _turns(ranks: int) -> tuple[int, torch.Tensor]:
    """Return how many turns the ranks take, and the indexes of one period."""
    turns = math.ceil(ranks / _TERMS)
    return turns, torch.arange(max(_PERIOD, turns))


def _exact_up_to(dtype: torch.dtype) -> int:
    return int(2 / torch.finfo(dtype).eps)


def _scrambled(ranks: torch.Tensor, places: torch.Tensor, largest: int) -> torch.Tensor:
    """Return numbers from 1 to `largest`, with no simple pattern."""
    mixed = (ranks * 7_919 + places * 104_729 + 12_345) % _PRIME
    return (mixed * mixed % _PRIME + ranks) * mixed % _PRIME % largest + 1
