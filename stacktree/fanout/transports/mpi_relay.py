"""Running the agent on many ranks of an MPI job, and merging the answers up a binomial tree.

Nothing here waits. Each rank passes on what it has a few times a second, so a silent rank holds up no other.
"""

from __future__ import annotations

import base64
import hashlib
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from stacktree.fanout import bundle
from stacktree.fanout.process import ProcessLaunch, stop
from stacktree.fanout.transports.base import AgentCommand

_GAP_SECONDS = 0.2  # between two batches; what arrives meanwhile is merged
_HEARTBEAT_SECONDS = 1.0
_SHARED_FIELDS = ("tables", "files")  # stacks and source lines, which most nodes have in common

Fields = dict[str, bytes]  # a record: the JSON of each field, or the digest of a shared one
Send = Callable[[int, object], None]


class StartRun(NamedTuple):
    run: int
    members: Sequence[int]  # the ranks that are to run the agent
    agent: Sequence[str]
    stdin: bytes
    seconds: float


class CancelRun(NamedTuple):
    run: int


class Shutdown(NamedTuple):
    ranks: Sequence[int]  # the receiver, and then those that it must tell


@dataclass
class Batch:
    run: int
    records: list[tuple[int, Fields]] = field(default_factory=list)  # each with its rank
    shared: dict[bytes, bytes] = field(default_factory=dict)  # by digest; each goes up a branch once
    silent: list[int] = field(default_factory=list)  # ranks that have stopped passing on others' answers
    done: bool = False


def branches(ranks: Sequence[int]) -> Iterator[Sequence[int]]:
    """Yield half of them, a quarter, and so on. The first rank of each branch answers for it."""
    while ranks:
        middle = len(ranks) // 2
        yield ranks[middle:]
        ranks = ranks[:middle]


class Relay:
    """One rank's part in one run."""

    def __init__(self, request: StartRun, me: int, send: Send, deliver: Callable[[Batch], None]) -> None:
        """`send` reaches any rank. `deliver` passes a batch up the tree."""
        self._me = me
        self._send = send
        self._deliver = deliver
        self._batch = Batch(request.run)
        self._passed_on: set[bytes] = set()  # the digests of shared fields
        self._sent_at = time.monotonic()
        self._deadline = time.monotonic() + request.seconds + _HEARTBEAT_SECONDS
        self._silence_seconds = min(max(request.seconds / 4, 3 * _HEARTBEAT_SECONDS), 10)
        others = [rank for rank in request.members if rank != me]
        self._branches = {branch[0]: branch for branch in branches(others)}  # by child; those that are not done
        self._heard_at: dict[int, float] = {}
        for child, branch in self._branches.items():
            send(child, request._replace(members=branch))
        self._agent = _LocalAgent(request) if me in request.members else None

    def receive(self, child: int, batch: Batch) -> None:
        self._add(batch.records, batch.shared)
        self._batch.silent += batch.silent
        self._heard_at[child] = time.monotonic()
        if batch.done:
            self._branches.pop(child, None)

    def _add(self, records: list[tuple[int, Fields]], shared: dict[bytes, bytes]) -> None:
        self._batch.records += records
        self._batch.shared |= {digest: shared[digest] for digest in shared.keys() - self._passed_on}
        self._passed_on.update(shared)

    def poll(self) -> bool:
        """Collect what is new, and pass it up if that is due. Return False once this rank's part is done."""
        now = time.monotonic()
        batch = self._batch
        if self._agent:
            for fields, shared in self._agent.read():
                self._add([(self._me, fields)], shared)
        self._note_silent_children(now)
        batch.done = now > self._deadline or not self._expects_more()
        if self._is_due(now):
            self._batch = Batch(batch.run)
            self._sent_at = now
            self._deliver(batch)
        return not batch.done

    def _note_silent_children(self, now: float) -> None:
        for child, branch in self._branches.items():
            relays_for_others = len(branch) > 1
            if relays_for_others and now > self._heard_at.get(child, now) + self._silence_seconds:
                self._batch.silent.append(child)
                del self._heard_at[child]

    def _expects_more(self) -> bool:
        if self._branches:
            return True
        return self._agent is not None and self._agent.running

    def _is_due(self, now: float) -> bool:
        if self._batch.done or self._batch.silent:
            return True
        pause = _GAP_SECONDS if self._batch.records else _HEARTBEAT_SECONDS
        return now > self._sent_at + pause

    def cancel(self) -> None:
        for child in self._branches:
            self._send(child, CancelRun(self._batch.run))
        if self._agent:
            self._agent.stop()


class _LocalAgent:
    def __init__(self, request: StartRun) -> None:
        self._launch = ProcessLaunch(AgentCommand(bundle.with_python(sys.executable, request.agent), ()), request.stdin)
        os.set_blocking(self._launch.output.fileno(), False)
        self._unfinished = b""
        self.running = True

    def read(self) -> list[tuple[Fields, dict[bytes, bytes]]]:
        self._launch.read_errors()
        try:
            data = os.read(self._launch.output.fileno(), 1 << 20)
        except BlockingIOError:
            return []
        self.running = bool(data)
        *frames, self._unfinished = (self._unfinished + data).split(b">")
        return [take_apart(frame) for frame in frames]

    def stop(self) -> None:
        stop([self._launch])


def take_apart(frame: bytes) -> tuple[Fields, dict[bytes, bytes]]:
    """Return a record's fields with digests in place of the shared ones, and those by their digests."""
    text = zlib.decompress(base64.b64decode(frame.rpartition(b"<")[2]))
    raw_fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    fields = {name: bytes(raw) for name, raw in raw_fields.items()}
    shared = {}
    for name in fields.keys() & _SHARED_FIELDS:
        digest = hashlib.blake2b(fields[name], digest_size=16).digest()
        shared[digest] = fields[name]
        fields[name] = digest
    return fields, shared


def put_together(fields: Fields, shared: dict[bytes, bytes]) -> bytes:
    """Return the JSON of a record that was taken apart."""
    whole = {}
    for name, value in fields.items():
        text = shared[value] if name in _SHARED_FIELDS else value
        whole[name] = msgspec.Raw(text)
    return msgspec.json.encode(whole)
