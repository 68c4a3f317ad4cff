"""A look at a job that may be ended afterwards. It also takes the Flight Recorders that our start-up hook offers."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from stacktree.fanout import Request, collect
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.wire import MAX_RECORD_BYTES, Record, Recorders
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.model.errors import StacktreeError
from stacktree.model.recorders import Ledger, merge_ledgers
from stacktree.model.snapshot import Snapshot
from stacktree.readers.formats import flight_recorder
from stacktree.util.files import atomic_write

PATIENT = Request(timeout=30.0)  # CI machines are crowded, and there is no second try


class RecorderDump(NamedTuple):
    """One Flight Recorder of one rank."""

    file_name: str
    packed: bytes  # compressed, as the agent has sent it
    ledger: Ledger


class Capture(NamedTuple):
    """A snapshot, and the Flight Recorder dumps that were taken with it."""

    snapshot: Snapshot  # with no nodes if no rank was found; its note then says why
    dumps: tuple[RecorderDump, ...] = ()

    @classmethod
    def of_error(cls, error: StacktreeError) -> Capture:
        return cls(Snapshot(notes=(error.cause,)))

    def merged(self) -> Capture:
        """Return it with the dumps' calls in the snapshot's ledger."""
        ledger = merge_ledgers([self.snapshot.ledger, *(dump.ledger for dump in self.dumps)])
        return self._replace(snapshot=msgspec.structs.replace(self.snapshot, ledger=ledger))

    def of_ended_job(self, name: str) -> Capture:
        """Return it for a job that is gone when the report is read, so that no advice points at its processes."""
        job = msgspec.structs.replace(self.snapshot.job, target=None)
        if not job.slurm_id:
            job = msgspec.structs.replace(job, name=name, label=name)
        return self._replace(snapshot=msgspec.structs.replace(self.snapshot, job=job))


def take(transport: Transport, request: Request) -> Capture:
    """Return the samples and the dumps, not yet merged."""
    packed: dict[tuple[str, int | None], list[bytes]] = {}

    def keep_recorders(host: str, record: Record) -> None:
        if isinstance(record, Recorders):
            packed[host, record.pid] = record.dumps

    try:
        snapshot = collect(transport, replace(request, purpose="post-mortem"), listen=keep_recorders)
    except StacktreeError as error:
        return Capture.of_error(error)
    dumps = []
    for node, process in snapshot.processes():
        if process.rank is not None:
            dumps += _readable(packed.get((node.host, process.pid), []), process.rank)
    return Capture(snapshot, tuple(dumps))


def conclude(investigation: Investigation, capture: Capture) -> Outcome:
    """Save and analyse the snapshot, and put the dumps beside it."""
    outcome = investigation.conclude(capture.snapshot)
    if outcome.folder:
        for earlier in outcome.folder.glob("flight-recorder/*_trace_rank_*"):
            with suppress(OSError):
                earlier.unlink()  # of another run into this folder; `report` would mix it with ours
    for dump in capture.dumps:
        write_beside(outcome, f"flight-recorder/{dump.file_name}", _unpack(dump.packed), investigation.warn)
    return outcome


def write_beside(outcome: Outcome, name: str, content: bytes, warn: Callable[[str], None]) -> None:
    if outcome.folder is None:
        return
    try:
        with atomic_write(outcome.folder / name) as file:
            file.write(content)
    except StacktreeError as error:
        warn(f"{name} was not saved. {error}")


def _readable(recorders: list[bytes], rank: int) -> list[RecorderDump]:
    """Return the dumps that hold calls. A recorder that is off is empty too, so an empty one proves nothing."""
    dumps = []
    for prefix, packed in zip(("fr", "nccl"), recorders, strict=False):
        with suppress(StacktreeError, zlib.error):
            ledger = flight_recorder.ledger(_unpack(packed), rank)
            if ledger.entries:
                dumps.append(RecorderDump(f"{prefix}_trace_rank_{rank}", packed, ledger))
    return dumps


def _unpack(packed: bytes) -> bytes:
    return zlib.decompressobj().decompress(packed, MAX_RECORD_BYTES)
