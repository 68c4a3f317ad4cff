"""The kinds of next step. All are strings, since that is what the API and JSON give. A plain `str` is a sentence."""


class Unbroken(str):
    """A step that stays on one line however long it is, because it ends in something to copy."""


class ShellCommand(Unbroken):
    """A step that can be pasted into a shell as it is."""
