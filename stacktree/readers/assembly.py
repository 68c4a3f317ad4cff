"""Joins what all the files hold."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from stacktree.model.errors import StacktreeError
from stacktree.model.recorders import merge_events
from stacktree.model.snapshot import Job, Snapshot, merge, merge_by_line
from stacktree.readers import inputs, runs, saved
from stacktree.readers.detection import read_file
from stacktree.readers.findings import Findings
from stacktree.readers.identity import events
from stacktree.readers.identity.identities import Identities
from stacktree.readers.identity.processes import Processes
from stacktree.readers.limits import Refusal
from stacktree.util.words import count, listing

_LISTED = 5
_SLURM_LOG = re.compile(r"\bslurm-(\d+(?:_\d+)?)\.(?:out|err)")
_SEE_DOCS = "docs/dumps.md lists what is understood."


class Reading:
    def __init__(self, paths: Sequence[Path | str]) -> None:
        self._files: list[Findings] = []
        self._parts: dict[Findings, list[Snapshot]] = {}
        self._saved: dict[str, Snapshot] = {}
        self._errors: list[str] = []
        self._empty: list[str] = []
        self._given = ", ".join(map(str, paths[:_LISTED])).encode(errors="replace").decode()
        for source in inputs.inputs(paths):
            try:
                self._add(source)
            except Refusal as error:
                self._errors.append(f"{source.shown} {error}")
            except StacktreeError as error:
                self._errors.append(str(error))
        periods = {findings.origin.name: findings.period for findings in self._files if findings.period}
        self._stale = sorted(runs.of_earlier_runs(periods))
        stale = set(self._stale)
        self._files = [findings for findings in self._files if findings.origin.name not in stale]

    def _add(self, source: inputs.Input) -> None:
        findings, parts, snapshot = read_file(source)
        if snapshot:
            self._saved[source.origin.name] = snapshot
        elif parts or findings.series() or findings.events() or findings.notes:
            self._files.append(findings)
            self._parts[findings] = parts
        else:
            self._empty.append(source.origin.name)

    def warnings(self) -> list[str]:
        found = _bounded(self._errors, "files cannot be read")
        if self._empty:
            more = f" and {len(self._empty) - _LISTED:,} more" * (len(self._empty) > _LISTED)
            found.append(f"No stacks or other evidence in {', '.join(self._empty[:_LISTED])}{more}.")
        if self._stale:
            dumps = count(len(self._stale), "Flight Recorder dump")
            found.append(f"Left out {dumps} of an earlier run: {listing(self._stale)}.")
        return found

    def snapshot(self) -> Snapshot:
        found = self._from_files()
        if not self._saved:
            if not (found.nodes or found.events or found.ledger.recorded or found.ledger.entries or found.ledger.lost):
                cause = " ".join(found.notes) or f"There are no files in {self._given}."
                raise StacktreeError(cause, _SEE_DOCS if self._empty else "")
            return found
        live = saved.one_job(self._saved)
        return _beside(live, found, self._files) if self._files or found.notes else live

    def _from_files(self) -> Snapshot:
        identities = Identities(self._files)
        processes = Processes(self._files, identities)
        damage = _bounded(sorted(note for findings in self._files for note in findings.notes), "notes on damaged text")
        parts = merge(part for findings in self._files for part in self._parts[findings])
        return replace(
            parts,
            job=Job(world_size=parts.job.world_size),
            nodes=processes.nodes(),
            sources=merge_by_line(findings.sources for findings in self._files),
            notes=(*self.warnings(), *damage, *sorted(processes.notes), *self._other_jobs(), *parts.notes),
            events=merge_events([events.attributed(self._files, identities), parts.events]),
        )

    def _other_jobs(self) -> list[str]:
        jobs = {found[1] for findings in self._files if (found := _SLURM_LOG.search(findings.origin.name))}
        if jobs and all("_" not in job for job in jobs):  # an array's task has another id of its own
            jobs |= {snapshot.job.slurm_id.partition(".")[0] for snapshot in self._saved.values()} - {""}
        names = ", ".join(sorted(jobs)[:_LISTED])
        return [f"The input is of several Slurm jobs ({names}), but is read as one."] * (len(jobs) > 1)


def _beside(live: Snapshot, found: Snapshot, files: list[Findings]) -> Snapshot:
    """A snapshot's stacks were taken together, and those of a log at some other time."""
    if any(node.processes for node in live.nodes):
        tools = {series[-1].tool for findings in files for series in findings.series()}
        notes = found.notes
        if tools - {"traceback", "flight-recorder"}:
            notes += ("The stacks in the other files are not used: the snapshot has its own.",)
        found = replace(found, nodes=(), sources={}, notes=notes)
    rest = merge([replace(live, nodes=()), replace(found, nodes=())])
    nodes = merge([live, found]).nodes if found.nodes else live.nodes
    return replace(live, nodes=nodes, sources=rest.sources, notes=rest.notes, events=rest.events, ledger=rest.ledger)


def _bounded(notes: list[str], what: str) -> list[str]:
    return notes[:_LISTED] + [f"{len(notes) - _LISTED:,} more {what}."] * (len(notes) > _LISTED)
