"""The memory of a node's ranks, and which of it leaves the node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from stacktree.agent import parallel
from stacktree.agent.discover.roles import Rank
from stacktree.agent.memory.counters import Counter, CounterRules
from stacktree.agent.memory.interpreter import Place
from stacktree.agent.memory.reader import RankReader, Reading
from stacktree.agent.sample import variables
from stacktree.agent.sample.sampler import Look

GROUPS_MADE = "torch.groups_made"
_MAX_PER_THREAD = 20
_MAX_SHOWN = 1024

Variable = tuple[str, str]  # function, path


class NodeMemory:
    def __init__(self, rules: CounterRules) -> None:
        self._rules = rules
        self._readers: dict[tuple[int, int], RankReader] = {}
        self._values: dict[tuple[int, int, Variable], int] = {}  # by pid and thread too, from the look before
        self._shown: set[Variable] = set()  # from then on, and for all ranks, so that they keep sharing their views
        self.readings: dict[int, Reading] = {}  # by pid

    def read(self, ranks: list[Rank], looks: dict[int, Look], seconds: float) -> dict[int, Look]:
        """Return the looks with their counters. It has its own time limit, so that a stuck read costs no stack."""
        programs = [rank.program for rank in ranks if rank.program.python and looks[rank.program.pid].threads]
        keys = [(program.pid, program.stat.born) for program in programs]
        readers = self._readers = {key: self._readers.get(key) or RankReader(key[0], self._rules) for key in keys}
        found = parallel.gather(lambda key: readers[key].read(looks[key[0]].threads), keys, seconds)
        self.readings = {key[0]: found.get(key) or readers[key].timed_out() for key in keys}
        looks = looks | {pid: _with_whole_stacks(looks[pid], reading) for pid, reading in self.readings.items()}
        self._choose(looks)
        return looks | {pid: self._with_counters(looks[pid], reading) for pid, reading in self.readings.items()}

    def places(self, pid: int) -> Iterator[Place]:
        """Yield the lines that a reading names."""
        reading = self.readings.get(pid, Reading())
        if reading.exception and reading.exception.place:
            yield reading.exception.place
        for entry in reading.collectives.entries:
            yield from (call.site for call in entry.position.calls if call.site)

    def misnumbered(self, ranks: list[Rank]) -> frozenset[int]:
        """Return the pids that torch numbers otherwise than we do, as when we came before it was set up."""
        pids = []
        for program, claim in ranks:
            standing = self.readings.get(program.pid, Reading()).standing
            if standing and not (claim and (claim.rank, claim.world) == standing):
                pids.append(program.pid)
        return frozenset(pids)

    def _choose(self, looks: dict[int, Look]) -> None:
        """An integer is shown once it moves, differs between ranks, or looks like a counter and is not zero."""
        earlier, self._values = self._values, {}
        across_ranks = defaultdict(set)
        telling = set()
        for pid, reading in self.readings.items():
            for place, variable, counter in _variables(looks[pid], reading):
                self._values[pid, place, variable] = counter.value
                across_ranks[place, variable].add(counter.value)
                moved = earlier.get((pid, place, variable), counter.value) != counter.value
                if moved or (counter.likely and counter.value):
                    telling.add(variable)
        telling |= {variable for (_, variable), values in across_ranks.items() if len(values) > 1}
        self._shown.update(sorted(telling - self._shown)[: _MAX_SHOWN - len(self._shown)])

    def _with_counters(self, look: Look, reading: Reading) -> Look:
        shown = defaultdict(list)
        for place, variable, counter in _variables(look, reading):
            if variable in self._shown and variables.is_short(counter.value):
                shown[place].append(counter)
        threads = []
        for place, thread in enumerate(look.threads):
            best = sorted(shown[place], key=lambda counter: not counter.likely)[:_MAX_PER_THREAD]
            counters = [(counter.depth, counter.name, counter.value) for counter in best]
            if place == 0 and reading.groups_made and thread.stack.frames:
                counters.append((0, GROUPS_MADE, reading.groups_made))
            wchan = f"{thread.wchan} under jaxlib" if thread.tid in reading.in_jax else thread.wchan
            threads.append(thread._replace(wchan=wchan, counters=tuple(sorted(counters))))
        return look._replace(threads=threads)


def _with_whole_stacks(look: Look, reading: Reading) -> Look:
    threads = list(look.threads)
    for place, stack in reading.stacks.items():
        threads[place] = threads[place]._replace(stack=stack)
    return look._replace(threads=threads)


def _variables(look: Look, reading: Reading) -> Iterator[tuple[int, Variable, Counter]]:
    for place, counters in reading.counters.items():
        frames = look.threads[place].stack.frames
        for counter in counters:
            yield place, (frames[counter.depth].function, counter.name), counter
