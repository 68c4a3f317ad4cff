"""Errors that are shown to the user as a cause and a remedy, never as a traceback."""


class StacktreeError(Exception):
    """Something could not be collected, read or written."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class NoEvidence(StacktreeError):
    """The files that were read hold nothing about a hang."""


class UsageError(StacktreeError):
    """The request itself is wrong, whatever state the job is in."""
