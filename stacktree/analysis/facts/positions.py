"""From positions in queues of calls to waits. The Flight Recorder, RAS and the watchdog all come through here.

A rank can have many unfinished calls, and only the oldest is its wait.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.types import Elsewhere, Facts, Progress, Wait, ranks_in, remove_ranks
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import UNKNOWN_OPERATION, Call, Communicator, Entry, Ledger, Recorder
from stacktree.util.words import says, sentence

# All members give these collectives an input of one size. Others may differ by rank, or have one only on the root.
_SAME_INPUT = frozenset(
    {"allreduce", "broadcast", "reduce", "allgatherbase", "allgatherintotensor"}
    | {"reducescatter", "reducescatterbase", "reducescattertensor", "reducescattertensorcoalesced"}
)
_OPPOSITE = {"send": "recv", "recv": "send"}

_Made = tuple[Entry, Call]  # a call, and the entry of the ranks that made it


def by_group(ledger: Ledger, recorder: Recorder) -> Iterator[tuple[Communicator, list[Entry]]]:
    """Yield each group that this recorder has entries for, with those entries."""
    entries = defaultdict(list)
    for entry in ledger.entries:
        entries[entry.group].append(entry)
    for group in ledger.groups:
        if group.recorder == recorder and group.id in entries:
            yield group, entries[group.id]


def facts(groups: Iterable[tuple[Communicator, list[Entry]]], recorded: set[int], moving: set[int]) -> Facts:
    """Return the waits, and the ranks that their own device holds.

    Every unfinished call of the ranks in `recorded` is known. Those in `moving` finish calls, so they do not wait.
    """
    found = Facts()
    conflicts: list[Wait] = []
    for group, entries in groups:
        queues = _Queues(group, entries, recorded, moving)
        if queues.waiting:
            found.add(queues.collectives())
            found.waits += queues.messages()
        conflicts += queues.first_conflict()
    if conflicts:
        in_conflict = ranks_in(conflicts)
        found.waits = conflicts + remove_ranks(found.waits, in_conflict)
        found.elsewhere = [held for held in found.elsewhere if in_conflict.isdisjoint(held.who.ranks)]
    return found


class _Queues:
    """The positions of all members of one group."""

    def __init__(self, group: Communicator, entries: list[Entry], recorded: set[int], moving: set[int]) -> None:
        self._group = group
        self._entries = entries
        self._recorded = recorded
        self._moving = moving
        self.waiting: list[_Made] = []
        for entry in entries:
            for call in entry.calls:
                if call.oldest:
                    self.waiting.append((entry, call))

    def collectives(self) -> Facts:
        """Return the facts about each collective that is the oldest call of some ranks."""
        by_number = defaultdict(list)
        for entry, call in self.waiting:
            if not call.p2p:
                by_number[call.number].append((entry, call))
        found = Facts()
        for number in sorted(by_number):
            self._add_collective(by_number[number], found)
        return found

    def _add_collective(self, inside: list[_Made], found: Facts) -> None:
        """Add its wait, which is for each member that has neither finished it nor has it as its own oldest call."""
        call = _most_detailed(inside)
        entries = _entries_of(inside)
        entered = _ranks(entries)
        waiters = entered - self._moving
        if not waiters:
            return
        finished = self._finished(call, entries) - entered
        missing, unseen = self._absent(entered | finished)
        if not missing:
            if finished:
                found.elsewhere.append(self._held_by_device(waiters, call, "finished"))
                return
            not_started = _not_started(inside) - self._moving
            if not_started and not_started != waiters:
                found.elsewhere.append(self._held_by_device(not_started, call, "started"))
                waiters -= not_started
                missing = not_started
        wait = self._wait(waiters, call, missing, entries)
        wait.is_open = bool(unseen)
        if self._members_unknown(call):
            wait.is_open = True
            if self._recorded:
                wait.side = self._group.id
        found.waits.append(wait)

    def _finished(self, call: Call, waiting: list[Entry]) -> set[int]:
        """Return the ranks that have finished this collective."""
        most_entered = max(entry.entered for entry in waiting)
        past = []
        for entry in self._entries:
            # Nobody can have finished a collective that the waiters have not issued, so that counts messages.
            counts_messages = entry.rough and entry.finished > most_entered
            if entry.finished >= call.number and not counts_messages:
                past.append(entry)
        return _ranks(past)

    def _absent(self, came: set[int]) -> tuple[set[int], set[int]]:
        """Return the other members: those that are known not to have come, and those of which nothing is known."""
        counted = _ranks(self._entries)
        absent = counted.union(self._group.members) - came
        unseen = absent - counted - self._recorded
        return absent - unseen, unseen

    def _members_unknown(self, call: Call) -> bool:
        if self._group.members:
            return False
        # gloo lists no members. They are those that have used the group, unless this is its first call.
        return call.number <= 1 or not self._recorded

    def _held_by_device(self, ranks: set[int], call: Call, done: str) -> Elsewhere:
        who = Members(RankSet(ranks))
        reason = f"{says(who, 'has', 'have')} not {done} {call_name(call, self._group)}, though the other members have"
        doing = "held up by a GPU or network adapter"
        read_twice = all(entry.moved is not None for entry in self._entries)
        progress = Progress.PARKED if read_twice else Progress.UNKNOWN
        return Elsewhere(who, progress, (certainty.OWN_DEVICE,), doing=doing, reason=sentence(reason))

    def messages(self) -> list[Wait]:
        """Return a wait for each rank whose oldest call is a send, a receive or a batch of them."""
        batches = defaultdict(list)
        posted: set[Hashable] = set()
        for entry, call in self.waiting:
            if call.p2p:
                for rank in entry.ranks:
                    batches[rank].append((entry, call))
                    posted.add((rank, call.peer, call.operation))
        return [self._message(rank, batch, posted) for rank, batch in batches.items() if rank not in self._moving]

    def _message(self, rank: int, batch: list[_Made], posted: set[Hashable]) -> Wait:
        """Return the batch's wait, which is for each peer that has not posted the other half as its oldest call."""
        unmet = [call for _, call in batch if (call.peer, rank, _OPPOSITE.get(call.operation)) not in posted]
        # A batch that has met all its peers ends when theirs do.
        calls = unmet or [call for _, call in batch]
        peers = {call.peer for call in calls}
        known_peers = self._recorded.intersection(peers)
        entry, _ = batch[0]
        wait = self._wait({rank}, calls[0], known_peers, [entry])
        wait.is_open = known_peers != peers
        wait.has_met = not unmet
        return wait

    def first_conflict(self) -> list[Wait]:
        """Return a wait for each side of the first number under which members made different calls."""
        if len(self._entries) < 2:
            return []
        by_number = self._collectives_until_unfinished()
        for number in sorted(by_number):
            sides = _sides(list(by_number[number].values()))
            if len(sides) > 1:
                return self._conflicting(sides)
        return []

    def _collectives_until_unfinished(self) -> dict[int, dict[int, _Made]]:
        """Return the collectives up to the first unfinished one, by their number and the index of their entry.

        A mismatch can pass on some ranks and stall a later call, so finished calls count too.
        """
        by_number: dict[int, dict[int, _Made]] = defaultdict(dict)
        unfinished = set()
        for index, entry in enumerate(self._entries):
            for call in entry.calls:
                if call.p2p:
                    continue
                if not call.finished:
                    unfinished.add(call.number)
                if call.operation != UNKNOWN_OPERATION:
                    by_number[call.number][index] = entry, call  # of a batch, the last stands for all
        first_unfinished = min(unfinished, default=-1)
        return {number: made for number, made in by_number.items() if number <= first_unfinished}

    def _conflicting(self, sides: list[list[_Made]]) -> list[Wait]:
        """Return the waits of sides that made different calls, each of which waits for all the others."""
        ranks_by_side = [_ranks(_entries_of(side)) for side in sides]
        all_ranks = set[int]().union(*ranks_by_side)
        if all_ranks & self._moving:
            return []
        waits = []
        for side, ranks in zip(sides, ranks_by_side, strict=True):
            _, call = side[0]
            wait = self._wait(ranks, call, all_ranks - ranks, _entries_of(side))
            wait.conflicts = True
            waits.append(wait)
        return waits

    def _wait(self, ranks: set[int], call: Call, awaited: set[int], entries: list[Entry]) -> Wait:
        ages = [entry.age for entry in entries if entry.age is not None]
        return Wait(
            Members(RankSet(ranks)),
            call.operation,
            RankSet(awaited),
            is_message=call.p2p,
            group=self._group,
            call=call,
            age=min(ages, default=None),
        )


def _entries_of(made: list[_Made]) -> list[Entry]:
    return [entry for entry, _ in made]


def _most_detailed(made: list[_Made]) -> Call:
    calls = [call for _, call in made]
    return max(calls, key=lambda call: (bool(call.site), bool(call.sizes)))


def _not_started(made: list[_Made]) -> set[int]:
    """Return the ranks whose device is not known to have begun the call."""
    return _ranks(entry for entry, call in made if not call.started)


def _ranks(entries: Iterable[Entry]) -> set[int]:
    ranks: set[int] = set()
    for entry in entries:
        ranks.update(entry.ranks)
    return ranks


def _sides(made: list[_Made]) -> list[list[_Made]]:
    """Return the calls of one number, split into those that can meet."""
    sized = all(call.sizes for _, call in made)
    sides = defaultdict(list)
    for entry, call in made:
        key = signature(call) if sized else call.operation
        sides[key].append((entry, call))
    return list(sides.values())


def signature(call: Call) -> Hashable:
    """Return what all members of a collective must agree on."""
    if call.operation.replace("_", "").lower() in _SAME_INPUT:
        return call.operation, call.elements, call.dtype
    return call.operation


def group_name(group: Communicator) -> str:
    """Return text such as `group 12 (tp)`."""
    short_id = _short_id(group)
    if group.name in ("", short_id):
        return f"group {short_id}"
    return f"group {short_id} ({group.name})"


def call_name(call: Call, group: Communicator | None) -> str:
    """Return text such as `all_reduce #4 of group 12 (tp)`."""
    name = call.operation
    if not call.p2p and call.number > 0:
        name += f" #{call.number}"
    if group and _short_id(group):
        name += f" of {group_name(group)}"
    return name


def _short_id(group: Communicator) -> str:
    return group.id.partition(":")[0]
