"""From positions in queues of calls to waits. The Flight Recorder, RAS and the watchdog all come through here.

A rank can have many unfinished calls, and only the oldest is its wait.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.types import Elsewhere, Facts, Progress, Wait, ranks_in, without
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import UNKNOWN_OPERATION, Call, Communicator, Entry, Ledger, Recorder
from stacktree.util.words import says, sentence

# The others may differ in size from rank to rank, or have inputs only on the root.
_SAME_INPUT = frozenset(
    {"allreduce", "broadcast", "reduce", "allgatherbase", "allgatherintotensor"}
    | {"reducescatter", "reducescatterbase", "reducescattertensor", "reducescattertensorcoalesced"}
)
_OPPOSITE = {"send": "recv", "recv": "send"}


def by_group(ledger: Ledger, recorder: Recorder) -> Iterator[tuple[Communicator, list[Entry]]]:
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
        conflicts += queues.conflict()
    if conflicts:
        in_conflict = ranks_in(conflicts)
        found.waits = conflicts + without(found.waits, in_conflict)
        found.elsewhere = [held for held in found.elsewhere if in_conflict.isdisjoint(held.who.ranks)]
    return found


class _Queues:
    """The positions of all members of one group."""

    def __init__(self, group: Communicator, entries: list[Entry], recorded: set[int], moving: set[int]) -> None:
        self._group = group
        self._entries = entries
        self._recorded = recorded
        self._moving = moving
        self.waiting = [(entry, call) for entry in entries for call in entry.calls if call.oldest]

    def collectives(self) -> Facts:
        """A collective waits for each member that has neither finished it nor has it as its own oldest call."""
        by_number = defaultdict(list)
        for entry, call in self.waiting:
            if not call.p2p:
                by_number[call.number].append((entry, call))
        found = Facts()
        for number in sorted(by_number):
            self._collective(by_number[number], found)
        return found

    def _collective(self, inside: list[tuple[Entry, Call]], found: Facts) -> None:
        call = max((call for _, call in inside), key=lambda call: (bool(call.site), bool(call.sizes)))
        entered = _ranks(entry for entry, _ in inside)
        waiters = entered - self._moving
        if not waiters:
            return
        passed = _ranks(self._past(call.number, max(entry.entered for entry, _ in inside))) - entered
        counted = _ranks(self._entries)
        absent = (counted | set(self._group.members)) - entered - passed
        missing = {rank for rank in absent if rank in counted or rank in self._recorded}
        not_started = _ranks(entry for entry, own in inside if not own.started) - self._moving
        if passed and not missing:
            found.elsewhere.append(self._held_by_device(waiters, call, "finished"))
            return
        if not missing and not_started and not_started != waiters:
            found.elsewhere.append(self._held_by_device(not_started, call, "started"))
            waiters, missing = waiters - not_started, not_started
        # gloo lists no members. They are those that have used the group, unless this is its first call.
        members_unknown = not self._group.members and (call.number <= 1 or not self._recorded)
        wait = self._wait(waiters, call, missing, [entry for entry, _ in inside])
        wait.is_open = members_unknown or bool(absent - missing)
        if members_unknown and self._recorded:
            wait.side = self._group.id
        found.waits.append(wait)

    def _past(self, number: int, most_entered: int) -> Iterator[Entry]:
        for entry in self._entries:
            # Nobody can have finished a collective that the waiters have not issued, so that counts messages.
            counts_messages = entry.rough and entry.finished > most_entered
            if entry.finished >= number and not counts_messages:
                yield entry

    def _held_by_device(self, ranks: set[int], call: Call, done: str) -> Elsewhere:
        who = Members(RankSet(ranks))
        reason = f"{says(who, 'has', 'have')} not {done} {call_name(call, self._group)}, though the other members have"
        doing = "held up by a GPU or network adapter"
        read_twice = all(entry.moved is not None for entry in self._entries)
        progress = Progress.PARKED if read_twice else Progress.UNKNOWN
        return Elsewhere(who, progress, (certainty.OWN_DEVICE,), doing=doing, reason=sentence(reason))

    def messages(self) -> list[Wait]:
        """A send or receive waits for its peer, unless the peer's oldest call is its other half."""
        posted = defaultdict(list)
        for entry, call in self.waiting:
            if call.p2p:
                for rank in entry.ranks:
                    posted[rank].append((entry, call))
        offers = {(rank, call.peer, call.operation) for rank in posted for _, call in posted[rank]}
        waits = []
        for rank, batch in posted.items():
            if rank in self._moving:
                continue
            unmet = [call for _, call in batch if (call.peer, rank, _OPPOSITE.get(call.operation)) not in offers]
            entry, first = batch[0]
            # A batch that has met all its peers ends when theirs do.
            peers = {call.peer for call in unmet} or {call.peer for _, call in batch}
            known = {peer for peer in peers if peer is not None and peer in self._recorded}
            wait = self._wait({rank}, unmet[0] if unmet else first, known, [entry])
            wait.is_open = known != peers
            wait.has_met = not unmet
            waits.append(wait)
        return waits

    def conflict(self) -> list[Wait]:
        """Return the sides of the first number under which members made different calls.

        A mismatch can pass on some ranks and stall a later call, so finished calls count too.
        """
        if len(self._entries) < 2:
            return []
        calls = [(entry, call) for entry in self._entries for call in entry.calls if not call.p2p]
        stalled = min((call.number for _, call in calls if not call.finished), default=-1)
        by_number: dict[int, dict[int, tuple[Entry, Call]]] = defaultdict(dict)
        for entry, call in calls:
            if call.number <= stalled and call.operation != UNKNOWN_OPERATION:
                by_number[call.number][id(entry)] = entry, call  # of a batch, the last stands for all
        for number in sorted(by_number):
            sides = _sides(list(by_number[number].values()))
            if len(sides) > 1:
                return self._conflicting(sides)
        return []

    def _conflicting(self, sides: list[list[tuple[Entry, Call]]]) -> list[Wait]:
        ranks = [_ranks(entry for entry, _ in side) for side in sides]
        everyone = set[int]().union(*ranks)
        if everyone & self._moving:
            return []
        waits = []
        for side, own in zip(sides, ranks, strict=True):
            wait = self._wait(own, side[0][1], everyone - own, [entry for entry, _ in side])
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


def _ranks(entries: Iterable[Entry]) -> set[int]:
    ranks: set[int] = set()
    for entry in entries:
        ranks.update(entry.ranks)
    return ranks


def _sides(made: list[tuple[Entry, Call]]) -> list[list[tuple[Entry, Call]]]:
    """Return the calls of one number, split into those that can meet."""
    sized = all(call.sizes for _, call in made)
    sides = defaultdict(list)
    for entry, call in made:
        sides[signature(call) if sized else call.operation].append((entry, call))
    return list(sides.values())


def signature(call: Call) -> Hashable:
    """Return what all members of a collective must agree on."""
    if call.operation.replace("_", "").lower() in _SAME_INPUT:
        return call.operation, call.elements, call.dtype
    return call.operation


def group_name(group: Communicator) -> str:
    """`group 12 (tp)`"""
    key = group.id.partition(":")[0]
    return f"group {key} ({group.name})" if group.name not in ("", key) else f"group {key}"


def call_name(call: Call, group: Communicator | None) -> str:
    """`all_reduce #4 of group 12 (tp)`"""
    name = call.operation if call.p2p or call.number < 1 else f"{call.operation} #{call.number}"
    return f"{name} of {group_name(group)}" if group and group.id.partition(":")[0] else name
