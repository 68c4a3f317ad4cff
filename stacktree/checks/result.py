"""What every check returns."""

from __future__ import annotations

from typing import Any

import msgspec

FORMAT_VERSION = 1


class CheckProblem(msgspec.Struct, frozen=True):
    """One reason to fail."""

    kind: str  # for programs; docs/checks.md lists them
    message: str
    ranks: str = ""
    hosts: str = ""
    file: str = ""
    key: str = ""


class Result(msgspec.Struct, kw_only=True):
    check: str
    scope: str  # "8 ranks on 2 hosts, nccl"
    problems: list[CheckProblem] = []  # the most important first
    notes: list[str] = []  # worth knowing, but no failure
    next_steps: list[str] = []
    table: list[tuple[str, ...]] = []  # for people; the first row names the columns
    facts: list[str] = []  # for people: what the figures depend on
    details: dict[str, Any] = {}  # for programs: the check's own JSON keys
    verdict: dict[str, Any] | None = None  # of the attach that follows a timeout
    folder: str = ""

    @property
    def passed(self) -> bool:
        return not self.problems

    def document(self) -> dict[str, Any]:
        """Return what `--format json` prints. Keys may be added, but none can be taken back."""
        return {
            "format_version": FORMAT_VERSION,
            "check": self.check,
            "passed": self.passed,
            "problems": msgspec.to_builtins(self.problems),
            "notes": self.notes,
            "next_steps": self.next_steps,
            "verdict": self.verdict,
            "folder": self.folder or None,
            **msgspec.to_builtins(self.details),
        }
