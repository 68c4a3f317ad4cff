"""The kinds of next step. A plain `str` is a sentence."""

from __future__ import annotations

import shlex


class Unbroken(str):
    """A step that stays on one line however long it is, because it ends in something to copy."""


class ShellCommand(Unbroken):
    """A step that can be pasted into a shell as it is."""

    @classmethod
    def of(cls, words: list[str]) -> ShellCommand:
        return cls(shlex.join(words))
