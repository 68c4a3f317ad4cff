"""How the ranks agree on each step's outcome. They use the key-value store, since the collectives are in doubt."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec

from stacktree.checks.collectives.plan import RankStatus
from stacktree.checks.deadline import TimedOut, first_line, pauses, poll, within
from stacktree.model.ranks import RankSet

if TYPE_CHECKING:
    from torch.distributed import Store

T = TypeVar("T")
STORE_SECONDS = 10.0  # for the store to answer


class LostContact(Exception):
    """The store does not answer, so no other rank can be reached."""


class StepOutcome(NamedTuple):
    """The same on every rank, so that all decide alike with no leader to lose."""

    absent: RankSet
    statuses: dict[int, RankStatus]  # of the ranks that had something to report

    @property
    def is_stuck(self) -> bool:
        return bool(self.absent) or any(status.timed_out for status in self.statuses.values())

    def status_of(self, rank: int) -> RankStatus:
        return self.statuses.get(rank, RankStatus())


class Coordinator:
    """A barrier, and values that ranks share. Every method raises `LostContact` if the store does not answer."""

    def __init__(self, store: Store, rank: int, world_size: int) -> None:
        self._store = store
        self._rank = rank
        self._numbers = count()
        self.present = RankSet.below(world_size)

    def exchange(self, status: RankStatus, seconds: float) -> StepOutcome:
        """Give this rank's status, and wait for those of the ranks that are still present."""
        key = f"step{next(self._numbers)}"
        encoded = self._with_deadline(seconds, lambda: self._barrier(key, status, seconds))
        absent, statuses = msgspec.json.decode(encoded, type=tuple[str, dict[int, RankStatus]])
        self.present -= RankSet.parse(absent)
        return StepOutcome(RankSet.parse(absent), statuses)

    def _barrier(self, key: str, status: RankStatus, seconds: float) -> bytes:
        """Return the encoded outcome. The last rank to come, or the first to give up, writes it."""
        came_last = False
        if self._rank in self.present:
            self._store.append(f"{key}/statuses", _json((self._rank, status)) + "\n")
            came_last = self._store.add(f"{key}/count", 1) == len(self.present)
        if came_last or not self._await_key(key, seconds):
            self._store.compare_set(key, "", self._encode_outcome(key))
        return bytes(self._store.get(key))

    def _encode_outcome(self, key: str) -> str:
        statuses = {}
        if self._store.check([f"{key}/statuses"]):
            lines = self._store.get(f"{key}/statuses").splitlines()
            statuses = dict(msgspec.json.decode(line, type=tuple[int, RankStatus]) for line in lines)
        absent = self.present - RankSet(statuses)
        not_empty = {rank: statuses[rank] for rank in sorted(statuses) if statuses[rank] != RankStatus()}
        return _json((str(absent), not_empty))

    def write(self, key: str, value: object) -> None:
        self._with_deadline(0, lambda: self._store.set(key, _json(value)))

    def read(self, key: str, kind: type[T], seconds: float = 0) -> T | None:
        """Return the value that a rank wrote, or None if none has come within `seconds`."""

        def fetch() -> bytes:
            return bytes(self._store.get(key)) if self._await_key(key, seconds) else b""

        encoded = self._with_deadline(seconds, fetch)
        return msgspec.json.decode(encoded, type=kind) if encoded else None

    def _await_key(self, key: str, seconds: float) -> bool:
        """Return whether the key appears in time.

        It sleeps here, not in `poll`: python.toml knows this frame and `_barrier` as waits for the other ranks.
        """
        for pause in pauses(seconds):
            if self._store.check([key]):
                return True
            time.sleep(pause)
        return bool(self._store.check([key]))

    def read_while_stuck(self, key: str, kind: type[T], seconds: float) -> T | None:
        """Like `read`, for a rank whose step is stuck. An attach must find that step, not a wait for the others."""

        def wait_for_key() -> None:
            with suppress(RuntimeError):
                poll(lambda: self._store.check([key]), seconds)

        thread = threading.Thread(target=wait_for_key, daemon=True)
        thread.start()
        thread.join(seconds + STORE_SECONDS)
        return self.read(key, kind)

    def leave(self) -> None:
        """Say that this rank is done. Rank 0 may be the store's server, so it waits for the others."""

        def go() -> None:
            self._store.add("left", 1)
            if self._rank == 0:
                poll(lambda: self._store.add("left", 0) >= len(self.present), STORE_SECONDS)

        self._with_deadline(STORE_SECONDS, go)

    def _with_deadline(self, seconds: float, call: Callable[[], T]) -> T:
        try:
            return within(seconds + STORE_SECONDS, call)
        except TimedOut:
            raise LostContact("no answer") from None
        except RuntimeError as error:
            raise LostContact(first_line(error)) from error


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
