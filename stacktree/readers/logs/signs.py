"""A quick test of whether a large block of text has any of many short texts."""

from __future__ import annotations

from collections.abc import Iterable


class Signs:
    """One character is found ten times as fast as several, and a job's routine output lacks many characters.

    So a block is searched only for the signs whose characters it has.
    """

    def __init__(self, signs: Iterable[str]) -> None:
        self._signs = tuple(signs)
        self._characters = set("".join(self._signs))

    def any_in(self, block: str) -> bool:
        missing = {character for character in self._characters if character not in block}
        possible = [sign for sign in self._signs if missing.isdisjoint(sign)]
        return any(sign in block for sign in possible)
