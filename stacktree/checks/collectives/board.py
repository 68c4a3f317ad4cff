"""How the ranks confer. They use the key-value store, since the collectives are what is in doubt."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec

from stacktree.checks.collectives.plan import Trial
from stacktree.checks.deadline import Overdue, first_line, pauses, poll, within
from stacktree.model.ranks import RankSet

if TYPE_CHECKING:
    from torch.distributed import Store

T = TypeVar("T")
STORE_SECONDS = 10.0  # for the store to answer


class LostContact(Exception):
    """With the store, and so with every other rank."""


class Minutes(NamedTuple):
    """The same on every rank, so that all decide alike with no leader to lose."""

    absent: RankSet
    trials: dict[int, Trial]  # of the ranks that had something to say


class Board:
    def __init__(self, store: Store, rank: int, world_size: int) -> None:
        self._store, self._rank = store, rank
        self._numbers = count()
        self.present = RankSet.below(world_size)

    def meet(self, trial: Trial, patience: float) -> Minutes:
        """Wait for the ranks that are still present. The last to come, or the first to give up, writes the minutes."""
        name = f"meeting{next(self._numbers)}"
        written = self._guarded(patience, lambda: self._barrier(name, trial, patience))
        absent, trials = msgspec.json.decode(written, type=tuple[str, dict[int, Trial]])
        self.present -= RankSet.parse(absent)
        return Minutes(RankSet.parse(absent), trials)

    def _barrier(self, name: str, trial: Trial, patience: float) -> bytes:
        last = False
        if self._rank in self.present:
            self._store.append(f"{name}/said", msgspec.json.encode((self._rank, trial)).decode() + "\n")
            last = self._store.add(f"{name}/count", 1) == len(self.present)
        if last or not self._await_post(name, patience):
            self._store.compare_set(name, "", self._minutes(name))
        return bytes(self._store.get(name))

    def _minutes(self, name: str) -> str:
        lines = self._store.get(f"{name}/said").splitlines() if self._store.check([f"{name}/said"]) else []
        said = dict(msgspec.json.decode(line, type=tuple[int, Trial]) for line in lines)
        absent = str(self.present - RankSet(said))
        return msgspec.json.encode(
            (absent, {rank: said[rank] for rank in sorted(said) if said[rank] != Trial()})
        ).decode()

    def post(self, name: str, value: object) -> None:
        self._guarded(0, lambda: self._store.set(name, msgspec.json.encode(value).decode()))

    def read(self, name: str, kind: type[T], patience: float = 0) -> T | None:
        written = self._guarded(patience, lambda: self._await_post(name, patience) and self._store.get(name))
        return msgspec.json.decode(written, type=kind) if written else None

    def _await_post(self, name: str, patience: float) -> bool:
        """Sleeps here, not in `poll`: python.toml knows this frame and `_barrier` as waits for the other ranks."""
        for pause in pauses(patience):
            if self._store.check([name]):
                return True
            time.sleep(pause)
        return bool(self._store.check([name]))

    def overhear(self, name: str, kind: type[T], patience: float) -> T | None:
        """`read`, for a rank whose step is stuck. An attach must find that step, not this rank waiting for others."""

        def listen() -> None:
            with suppress(RuntimeError):
                poll(lambda: self._store.check([name]), patience)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        listener.join(patience + STORE_SECONDS)
        return self.read(name, kind)

    def leave(self) -> None:
        """Rank 0 may be the store's server, so it goes last."""

        def go() -> None:
            self._store.add("left", 1)
            if self._rank == 0:
                poll(lambda: self._store.add("left", 0) >= len(self.present), STORE_SECONDS)

        self._guarded(STORE_SECONDS, go)

    def _guarded(self, patience: float, call: Callable[[], T]) -> T:
        try:
            return within(patience + STORE_SECONDS, call)
        except Overdue:
            raise LostContact("no answer") from None
        except RuntimeError as error:
            raise LostContact(first_line(error)) from error
