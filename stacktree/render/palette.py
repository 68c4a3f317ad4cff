"""A colour and a letter for each leading class, the same in the picture and on the page."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from stacktree.model.report import RankClass
from stacktree.model.states import State
from stacktree.render.priority import leading_classes

WHITE, INK = "#ffffff", "#1a1d21"


class Swatch(NamedTuple):
    letter: str  # so that colour is never the only cue
    colour: str
    ink: str  # for text on `colour`


# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness; warm first, cool last.
_COLOURS = (
    ("#d55e00", WHITE),
    ("#e69f00", INK),
    ("#cc79a7", INK),
    ("#f0e442", INK),
    ("#56b4e9", INK),
    ("#009e73", WHITE),
    ("#0072b2", WHITE),
)
_UNREACHED = ("#5f6670", WHITE)
ALARM = Swatch("", *_COLOURS[0])
OTHER = Swatch("", "#b8bec6", INK)
OTHER_SUSPECT = Swatch("", "#f5c9a8", INK)


def swatches(classes: Sequence[RankClass]) -> dict[int, Swatch]:
    """Return the swatches by class index. Suspects take the warm colours; the first is only ever a suspect's."""
    has_suspects = any(rank_class.suspect for rank_class in classes)
    free = list(_COLOURS if has_suspects else _COLOURS[1:])
    found = {}
    for letter, index in zip(ascii_uppercase, leading_classes(classes, len(free)), strict=False):
        found[index] = Swatch(letter, *_take(free, classes[index]))
    return found


def _take(free: list[tuple[str, str]], rank_class: RankClass) -> tuple[str, str]:
    if rank_class.suspect:
        return free.pop(0)
    if rank_class.state is State.UNREACHED:
        return _UNREACHED
    return free.pop()


def unlettered(rank_class: RankClass) -> Swatch:
    return OTHER_SUSPECT if rank_class.suspect else OTHER


def spare_swatches(used: Sequence[Swatch]) -> list[Swatch]:
    """Return the colours that are left, each with a new letter; the cool ones first, and never the suspects' own."""
    taken = {swatch.colour for swatch in used}
    free = [(colour, ink) for colour, ink in reversed(_COLOURS[1:]) if colour not in taken]
    letters = ascii_uppercase[len(used) :]
    return [Swatch(letter, colour, ink) for letter, (colour, ink) in zip(letters, free, strict=False)]
