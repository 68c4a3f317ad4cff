"""The last look at a job, with its Flight Recorders, and the files that are made of it."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from stacktree.fanout import Request
from stacktree.fanout.assembly import assemble
from stacktree.fanout.collector import Answer, Collector
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.wire import MAX_RECORD_BYTES, Recorders
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.model.errors import StacktreeError
from stacktree.model.recorders import Ledger, merge_ledgers
from stacktree.model.snapshot import Snapshot
from stacktree.readers.formats import flight_recorder
from stacktree.render import junit, markdown
from stacktree.util.files import atomic_write

LAST_LOOK = Request(timeout=30.0)  # patient, since CI machines are crowded and there is no second try


class Evidence(NamedTuple):
    snapshot: Snapshot  # with no nodes if no rank was found; its note then says why
    recorders: dict[int, list[bytes]]  # by rank, packed

    def of_ended(self, name: str) -> Evidence:
        """For a job that will be gone when the report is read, so that no step advises looking at its processes."""
        job = self.snapshot.job
        job = msgspec.structs.replace(job, target=None)
        if not job.slurm_id:
            job = msgspec.structs.replace(job, name=name, label=name)
        return self._replace(snapshot=msgspec.structs.replace(self.snapshot, job=job))


def take(transport: Transport, request: Request) -> Evidence:
    by_process: dict[tuple[str, int | None], list[bytes]] = {}

    def noting_recorders(records: Iterable[Answer]) -> Iterator[Answer]:
        for host, record in records:
            if isinstance(record, Recorders):
                by_process[host, record.pid] = record.dumps
            yield host, record

    try:
        with closing(Collector(transport, replace(request, purpose="post-mortem")).stream()) as records:
            snapshot = assemble(transport, noting_recorders(records))
    except StacktreeError as error:
        return lacking(error)
    ranks = ((process.rank, by_process.get((node.host, process.pid))) for node, process in snapshot.processes())
    return Evidence(snapshot, {rank: dumps for rank, dumps in ranks if rank is not None and dumps})


def lacking(error: StacktreeError) -> Evidence:
    return Evidence(Snapshot(notes=(error.cause,)), {})


def conclude(investigation: Investigation, evidence: Evidence) -> Outcome:
    ledgers = dict(_ledgers(evidence))
    ledger = merge_ledgers([evidence.snapshot.ledger, *ledgers.values()])
    outcome = investigation.conclude(msgspec.structs.replace(evidence.snapshot, ledger=ledger))
    for earlier in outcome.folder.glob("flight-recorder/*_trace_rank_*") if outcome.folder else ():
        with suppress(OSError):
            earlier.unlink()  # of another run into this folder; `report` would mix it with ours
    for rank, number in ledgers:
        name = f"{'nccl' if number else 'fr'}_trace_rank_{rank}"
        _write(outcome.folder, f"flight-recorder/{name}", _dump(evidence, rank, number), investigation.warn)
    return outcome


def leave_for_ci(outcome: Outcome, reason: str, failed: bool, warn: Callable[[str], None]) -> None:
    summary = markdown.render(outcome.report, reason)
    _write(outcome.folder, "summary.md", summary, warn)
    _write(outcome.folder, "junit.xml", junit.render(outcome.report, reason, failed), warn)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "ab") as file:
                file.write(b"\n" + summary)
        except OSError as error:
            warn(f"Cannot append to $GITHUB_STEP_SUMMARY ({path}): {error.strerror}.")


def _ledgers(evidence: Evidence) -> Iterator[tuple[tuple[int, int], Ledger]]:
    for rank, dumps in evidence.recorders.items():
        for number in range(len(dumps)):
            with suppress(StacktreeError, zlib.error):
                ledger = flight_recorder.ledger(_dump(evidence, rank, number), rank)
                if ledger.entries:  # a recorder that is off is empty too, so this proves nothing
                    yield (rank, number), ledger


def _dump(evidence: Evidence, rank: int, number: int) -> bytes:
    return zlib.decompressobj().decompress(evidence.recorders[rank][number], MAX_RECORD_BYTES)


def _write(folder: Path | None, name: str, content: bytes, warn: Callable[[str], None]) -> None:
    if folder:
        try:
            with atomic_write(folder / name) as file:
                file.write(content)
        except StacktreeError as error:
            warn(f"{name} is left out. {error}")
