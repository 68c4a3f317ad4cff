"""Joins what all the files hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from stacktree.model.errors import NoEvidence, StacktreeError
from stacktree.model.line_rules import LineRule
from stacktree.model.recorders import merge_events
from stacktree.model.snapshot import Job, Snapshot, merge, merge_by_line
from stacktree.readers import inputs, runs, saved
from stacktree.readers.detection import read_file
from stacktree.readers.findings import Findings
from stacktree.readers.identity import events
from stacktree.readers.identity.identities import Identities
from stacktree.readers.identity.processes import Processes
from stacktree.readers.limits import Refusal
from stacktree.readers.logs.lines import LineReader
from stacktree.util.words import listing

_LISTED = 5
_SEE_DOCS = "docs/dumps.md lists the supported formats."


class InputFiles:
    """Reads all the files, and keeps what they hold of the job's latest run."""

    def __init__(self, paths: Sequence[Path | str], rules: Sequence[LineRule] = ()) -> None:
        self._lines = LineReader(rules)
        self._files: list[Findings] = []
        self._parts: dict[Findings, list[Snapshot]] = {}
        self._saved: dict[str, Snapshot] = {}
        self._errors: list[str] = []
        self._empty: list[str] = []
        self._left_out: list[str] = []
        self._given = ", ".join(map(str, paths[:_LISTED])).encode(errors="replace").decode()
        for source in inputs.inputs(paths):
            try:
                self._add(source)
            except Refusal as error:
                self._errors.append(f"{source.shown} {error}")
            except StacktreeError as error:
                self._errors.append(str(error))
        self._keep_latest_run()

    def _add(self, source: inputs.Input) -> None:
        findings, parts, snapshot = read_file(source, self._lines)
        if snapshot:
            self._saved[source.origin.name] = snapshot
        elif parts or _has_anything(findings):
            self._files.append(findings)
            self._parts[findings] = parts
        else:
            self._empty.append(source.origin.name)

    def _keep_latest_run(self) -> None:
        names = [findings.origin.name for findings in self._files]
        jobs = [snapshot.job for snapshot in self._saved.values()]
        self._leave_out(runs.of_other_jobs(names, jobs), "another Slurm job")
        self._leave_out(runs.of_earlier_attempts(names), "an earlier attempt")
        periods = {findings.origin.name: findings.period for findings in self._files if findings.period}
        self._leave_out(runs.of_earlier_runs(periods), "an earlier run")
        self._forget_before_restart()

    def _forget_before_restart(self) -> None:
        by_writer = defaultdict(list)
        for findings in self._files:
            for label, event in findings.events():
                by_writer[findings, label].append(event)
        if restart := runs.last_restart(by_writer.values()):
            for findings in self._files:
                findings.forget_until(restart)
            self._left_out.append("The log shows the timeouts of several runs. Only the last run is used.")

    def _leave_out(self, names: set[str], of_what: str) -> None:
        if names:
            self._left_out.append(runs.left_out(sorted(names), of_what))
            self._files = [findings for findings in self._files if findings.origin.name not in names]

    def warnings(self) -> list[str]:
        found = _bounded(self._errors, "files cannot be read")
        if self._empty:
            found.append(f"No stacks or other evidence in {listing(self._empty, _LISTED)}.")
        return found + self._left_out

    def snapshot(self) -> Snapshot:
        found = self._from_files()
        if self._saved:
            return self._with_saved(found)
        if not _has_evidence(found):
            cause = " ".join(found.notes) or f"There are no files in {self._given}."
            raise NoEvidence(cause, _SEE_DOCS if self._empty else "")
        return found

    def _with_saved(self, found: Snapshot) -> Snapshot:
        """Return the saved snapshots as one, with what was found in the other files."""
        live = saved.latest_run(self._saved)
        if not self._files and not found.notes:
            return live
        if any(node.processes for node in live.nodes):
            found = _without_stacks(found, self._files)
        return _add_to(live, found)

    def _from_files(self) -> Snapshot:
        identities = Identities(self._files)
        processes = Processes(self._files, identities)
        notes = sorted(note for findings in self._files for note in findings.notes)
        damage = _bounded(notes, "notes about damaged files")
        parts = merge(part for findings in self._files for part in self._parts[findings])
        return replace(
            parts,
            job=Job(world_size=parts.job.world_size),
            nodes=processes.nodes(),
            sources=merge_by_line(findings.sources for findings in self._files),
            notes=(*self.warnings(), *damage, *sorted(processes.notes), *parts.notes),
            events=merge_events([events.attributed(self._files, identities), parts.events]),
        )


def _has_anything(findings: Findings) -> bool:
    return any((findings.series(), findings.events(), findings.notes))


def _has_evidence(snapshot: Snapshot) -> bool:
    ledger = snapshot.ledger
    return any((snapshot.nodes, snapshot.events, ledger.recorded, ledger.entries, ledger.lost))


def _without_stacks(found: Snapshot, files: list[Findings]) -> Snapshot:
    """Return it without its stacks. A snapshot's own were taken together, and those of a log at some other time."""
    tools = {series[-1].tool for findings in files for series in findings.series()}
    notes = found.notes
    if tools - {"traceback", "flight-recorder"}:
        notes += ("The stacks in the other files are not used: the snapshot has its own.",)
    return replace(found, nodes=(), sources={}, notes=notes)


def _add_to(live: Snapshot, found: Snapshot) -> Snapshot:
    """Return the live snapshot with the evidence of the other files. Its job stays as it is."""
    rest = merge([replace(live, nodes=()), replace(found, nodes=())])
    nodes = merge([live, found]).nodes if found.nodes else live.nodes
    return replace(live, nodes=nodes, sources=rest.sources, notes=rest.notes, events=rest.events, ledger=rest.ledger)


def _bounded(notes: list[str], what: str) -> list[str]:
    if len(notes) <= _LISTED:
        return list(notes)
    return [*notes[:_LISTED], f"{len(notes) - _LISTED:,} more {what}."]
