"""One seeded job, its folder of dumps, and what is wrong with stacktree's verdict on it."""

import json
from dataclasses import replace
from random import Random

import stacktree
from stacktree.model.ranks import RankSet
from tests.simulator import dumps, oracle
from tests.simulator.job import FAULTS, random_fault, run
from tests.simulator.layout import random_layout

# Besides each fault by itself, "two" draws a pair of them, and "none" is a healthy job.
INJECTIONS = (*FAULTS, "two", "none")
FOLDERS = (
    "complete",
    "missing",  # some ranks wrote no dump
    "stale",  # those ranks' dumps of an earlier run are still there
    "leftover",  # complete, beside the upper ranks' dumps of an earlier run of twice the size
)
SIZES = (8, 8, 12, 16, 16, 18, 24, 32, 64)
DAY = 24 * 3600


class Scenario:
    def __init__(self, injection, seed, folder="complete", ranks=None):
        self.command = f"python -m tests.simulator {injection} {seed} --folder {folder}"
        if ranks:
            self.command += f" --ranks {ranks}"
        self.folder = folder
        self.random = Random(f"{injection} {seed}")
        self.style = dumps.Style(self.random.choice(dumps.BUFFERS), self.random.choice(dumps.FORMATS))
        size = ranks or self.random.choice(SIZES)
        if injection == "none":
            self._run_healthy(size)
        else:
            self._run_until_hung(injection, size)
        self.faulty = {fault.rank for fault in self.faults}
        self.absent = set()
        if folder in ("missing", "stale"):
            self.absent = self._draw_absent(size)

    def _run_healthy(self, size):
        self.layout, self.faults, self.roots = random_layout(self.random, size), [], []
        self.ranks = run(self.layout, [], self.random)
        moment = self.random.uniform(0.1, 0.9) * self.ranks[0].issued[-1].finished
        skew = self.random.choice([0.01, 0.1, 0.5])
        self.instants = [moment + self.random.uniform(0, skew) for _ in self.ranks]

    def _run_until_hung(self, injection, size):
        # Two faults can cancel out, as when both ranks of a pair skip one call.
        while True:
            self.layout = random_layout(self.random, size)
            kinds = self.random.choices(FAULTS, k=2) if injection == "two" else [injection]
            moment = self.random.random()
            victims = zip(kinds, self.random.sample(range(size), len(kinds)), strict=True)
            self.faults = [random_fault(self.random, self.layout, kind, rank, moment) for kind, rank in victims]
            self.ranks = run(self.layout, self.faults, self.random)
            if any(rank.oldest for rank in self.ranks):
                break
        now = dumps.TIMEOUT_SECONDS + max(rank.issued[-1].created for rank in self.ranks)
        self.instants = [now + self.random.random() for _ in self.ranks]
        self.roots = oracle.roots(self.ranks, now, self.style)

    def _draw_absent(self, size):
        absent = set(self.random.sample(range(size), self.random.randint(1, size // 2)))
        # A faulty rank is the likeliest to write no dump.
        return absent | {rank for rank in sorted(self.faulty) if self.random.random() < 0.3}

    def write(self, path):
        for rank, now in zip(self.ranks, self.instants, strict=True):
            if rank.number not in self.absent:
                dumps.write(path, rank, now, self.style)
        if self.folder == "stale":
            self._write_earlier_run(path, self.layout, self.absent)
        if self.folder == "leftover":
            larger = replace(self.layout, data=self.layout.data * 2)
            self._write_earlier_run(path, larger, range(self.layout.ranks, larger.ranks))

    def _write_earlier_run(self, path, layout, numbers):
        """That run hung too. Its dumps all have entries, since only their times tell the runs apart."""
        random = Random(self.command)
        fault = random_fault(random, layout, "host-stops", random.choice(sorted(numbers)), random.random())
        ranks = run(layout, [fault], random)
        style = self.style._replace(buffer="wrapped", start=self.style.start - DAY)
        for number in numbers:
            dumps.write(path, ranks[number], dumps.TIMEOUT_SECONDS, style)

    def verdict(self, path):
        """Write the dumps into that empty folder, and return stacktree's verdict on them."""
        self.write(path)
        report = stacktree.analyze(stacktree.load(path))
        return json.loads(stacktree.render(report, "json"))["verdict"]

    def describe(self, verdict):
        said = " ".join(verdict[key] for key in ("status", "kind", "confidence", "suspects"))
        roots = [f"{RankSet(root.group)}{' (tie broken)' if root.tie_broken else ''}" for root in self.roots]
        lines = [
            f"{self.command} -o DIR",
            f"{self.layout}, {self.style.buffer} buffers, {self.style.format}",
            f"faults: {self.faults}",
            f"smallest groups: {roots}; no dump from: {RankSet(self.absent) or 'none'}",
            f"verdict: {said}: {verdict['summary']}",
        ]
        return "\n    ".join(lines)
