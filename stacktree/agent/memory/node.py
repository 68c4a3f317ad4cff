"""Reads the memory of a node's ranks, and chooses which of their counters are sent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from stacktree.agent import parallel
from stacktree.agent.discover.roles import Rank
from stacktree.agent.memory.counters import Counter, CounterRules
from stacktree.agent.memory.interpreter import SourceLine
from stacktree.agent.memory.reader import RankMemory, RankReader
from stacktree.agent.sample import variables
from stacktree.agent.sample.sampler import ProcessSample

GROUPS_MADE = "torch.groups_made"
_MAX_PER_THREAD = 20
_MAX_SHOWN = 1024

Variable = tuple[str, str]  # function, path


class NodeMemory:
    def __init__(self, rules: CounterRules) -> None:
        self._rules = rules
        self._readers: dict[tuple[int, int], RankReader] = {}
        self._values: dict[tuple[int, int, Variable], int] = {}  # by pid and thread too, from the look before
        self._shown: set[Variable] = set()  # a variable stays shown, and for all ranks, so that their views stay equal
        self.readings: dict[int, RankMemory] = {}  # by pid

    def read(self, ranks: list[Rank], looks: dict[int, ProcessSample], seconds: float) -> dict[int, ProcessSample]:
        """Return the looks with their counters. It has its own time limit, so that a stuck read costs no stack."""
        readers = self._readers_for(ranks, looks)
        found = parallel.gather(lambda pid: readers[pid].read(looks[pid].threads), list(readers), seconds)
        self.readings = {pid: found.get(pid) or reader.timed_out() for pid, reader in readers.items()}
        looks = looks | {pid: _with_whole_stacks(looks[pid], reading) for pid, reading in self.readings.items()}
        self._choose(looks)
        return looks | {pid: self._with_counters(looks[pid], reading) for pid, reading in self.readings.items()}

    def _readers_for(self, ranks: list[Rank], looks: dict[int, ProcessSample]) -> dict[int, RankReader]:
        """Return a reader for each rank that has Python threads, by pid. A rank keeps its reader from look to look."""
        earlier, self._readers = self._readers, {}
        by_pid = {}
        for program, _ in ranks:
            if program.python and looks[program.pid].threads:
                key = program.pid, program.stat.born
                reader = earlier.get(key) or RankReader(program.pid, self._rules)
                self._readers[key] = by_pid[program.pid] = reader
        return by_pid

    def places(self, pid: int) -> Iterator[SourceLine]:
        """Yield the lines that a reading names."""
        reading = self.readings.get(pid, RankMemory())
        if reading.exception and reading.exception.place:
            yield reading.exception.place
        for entry in reading.collectives.entries:
            yield from (call.site for call in entry.position.calls if call.site)

    def misnumbered(self, ranks: list[Rank]) -> frozenset[int]:
        """Return the pids that torch numbers otherwise than we do, as when we came before it was set up."""
        pids = []
        for program, claim in ranks:
            standing = self.readings.get(program.pid, RankMemory()).standing
            ours = (claim.rank, claim.world) if claim else None
            if standing and standing != ours:
                pids.append(program.pid)
        return frozenset(pids)

    def _choose(self, looks: dict[int, ProcessSample]) -> None:
        """Add to the shown variables those that move, differ between ranks, or look like a counter and are not zero."""
        earlier, self._values = self._values, {}
        across_ranks = defaultdict(set)
        worth_showing = set()
        for pid, reading in self.readings.items():
            for index, variable, counter in _variables(looks[pid], reading):
                self._values[pid, index, variable] = counter.value
                across_ranks[index, variable].add(counter.value)
                moved = earlier.get((pid, index, variable), counter.value) != counter.value
                has_counted = counter.likely and counter.value != 0
                if moved or has_counted:
                    worth_showing.add(variable)
        for (_, variable), values in across_ranks.items():
            if len(values) > 1:
                worth_showing.add(variable)
        room = _MAX_SHOWN - len(self._shown)
        self._shown.update(sorted(worth_showing - self._shown)[:room])

    def _with_counters(self, look: ProcessSample, reading: RankMemory) -> ProcessSample:
        shown = defaultdict(list)
        for index, variable, counter in _variables(look, reading):
            if variable in self._shown and variables.is_short(counter.value):
                shown[index].append(counter)
        threads = []
        for index, thread in enumerate(look.threads):
            best = sorted(shown[index], key=lambda counter: not counter.likely)[:_MAX_PER_THREAD]
            counters = [(counter.depth, counter.name, counter.value) for counter in best]
            is_main = index == 0 and bool(thread.stack.frames)
            if is_main and reading.groups_made:
                counters.append((0, GROUPS_MADE, reading.groups_made))
            wchan = f"{thread.wchan} under jaxlib" if thread.tid in reading.in_jax else thread.wchan
            threads.append(thread._replace(wchan=wchan, counters=tuple(sorted(counters))))
        return look._replace(threads=threads)


def _with_whole_stacks(look: ProcessSample, reading: RankMemory) -> ProcessSample:
    threads = list(look.threads)
    for index, stack in reading.stacks.items():
        threads[index] = threads[index]._replace(stack=stack)
    return look._replace(threads=threads)


def _variables(look: ProcessSample, reading: RankMemory) -> Iterator[tuple[int, Variable, Counter]]:
    """Yield each counter, after the index of its thread and its variable."""
    for index, counters in reading.counters.items():
        frames = look.threads[index].stack.frames
        for counter in counters:
            yield index, (frames[counter.depth].function, counter.name), counter
