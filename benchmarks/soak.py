"""python -m benchmarks.soak [ATTACHES [SEED]]: end attaches at random moments, and see that the job does not mind.

Pauses are so short that few uniformly random moments fall into one, so every other signal waits until a rank is paused.
"""

import itertools
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import stacktree
from benchmarks.measure import BIN, STACKTREE

RANKS = 3
MODES = {"plain": [], "native": ["--native", "--all-ranks"], "gdb": ["--gdb", "--all-ranks"]}
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
PATIENCE = 120


class HarmError(Exception):
    pass


def status(pid: int, field: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"^{field}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            return found[1]
    return ""


def family(root: int) -> list[int]:
    found = [root]
    for pid in found:
        with suppress(OSError):
            for task in Path(f"/proc/{pid}/task").iterdir():
                found += map(int, (task / "children").read_text().split())
    return found


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise HarmError(f"Waited in vain for {what}.")
        time.sleep(0.01)


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ranks: list[int] = []
        command = [BIN / "mpiexec", "-n", str(RANKS), sys.executable, "-u", Path(__file__).with_name("soak_rank.py")]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def printed(self, pattern: str) -> list:
        return re.findall(pattern, (self.folder / "log").read_text())

    def paused(self) -> bool:
        return any(status(pid, "TracerPid") not in ("0", "") for pid in self.ranks)

    def check(self) -> None:
        wait_until(lambda: not self.paused(), "the tracer to let go")
        for pid in self.ranks:
            for thread in map(int, os.listdir(f"/proc/{pid}/task")) if status(pid, "State") else [pid]:
                masks = int(status(thread, "SigPnd") or "0", 16) | int(status(thread, "ShdPnd") or "0", 16)
                if status(thread, "State") in ("", "Z", "T") or masks >> (signal.SIGSTOP - 1) & 1:
                    raise HarmError(f"Thread {thread} of pid {pid} is dead or stopped.")

    def finish(self) -> int:
        """The number of steps, if every rank has the right sum for them."""
        (self.folder / "stop").touch()
        code = self.process.wait(PATIENCE)
        results = [(int(steps), int(total)) for steps, total in self.printed(r"steps (\d+) total (\d+)")]
        steps = results[0][0] if results else 0
        if code or results != [(steps, sum(range(steps + 1)) * sum(range(RANKS + 1)))] * RANKS:
            raise HarmError(f"The job ended with code {code} and the results {results}.")
        return steps


@contextmanager
def running_job() -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder))
        try:
            wait_until(lambda: len(job.printed(r"pid (\d+)\n")) == RANKS, "the ranks to start")
            job.ranks = list(map(int, job.printed(r"pid (\d+)\n")))
            yield job
        finally:
            if job.process.poll() is None:
                send(family(job.process.pid), signal.SIGKILL)
                job.process.wait()


def start_attach(job: Job, mode: str) -> subprocess.Popen[bytes]:
    command = [STACKTREE, "attach", "--pid", str(job.process.pid), "--interval", "0.1", "-o", "out"]
    quiet = subprocess.DEVNULL
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    return subprocess.Popen([*command, *MODES[mode]], cwd=job.folder, stdout=quiet, stderr=quiet, preexec_fn=heed)


def seconds_for(job: Job, mode: str) -> float:
    began = time.monotonic()
    if start_attach(job, mode).wait(PATIENCE):
        raise HarmError(f"An undisturbed attach ({mode}) failed. Run it by hand to see why.")
    seconds = time.monotonic() - began
    samples = (sample for _, rank in stacktree.load(job.folder / "out").processes() for sample in rank.samples)
    if not any(name == "STEP" for sample in samples for _, name in sample.locals_of(0)):
        raise HarmError(f"An undisturbed attach ({mode}) read no memory, so the soak would not cover that.")
    return seconds


def interrupt(job: Job, mode: str, number: int, delay: float, aimed: bool, everyone: bool) -> str:
    """`everyone`: the agent and its tools get the signal too, as when Slurm cancels a step."""
    command = start_attach(job, mode)
    time.sleep(delay)
    while aimed and not job.paused() and command.poll() is None:
        time.sleep(0.0005)
    if command.poll() is not None:
        return "finished first"
    ours = family(command.pid)
    moment = "ended during a pause" if job.paused() else "ended at another moment"
    send(ours[::-1] if everyone else ours[:1], number)
    command.wait(PATIENCE)
    wait_until(lambda: all(status(pid, "State") in ("", "Z") for pid in ours), "the agent and its tools to end")
    return moment


def soak(attaches: int, seed: int) -> tuple[Counter[tuple[str, str]], int]:
    """How many attaches of each mode ended when, and the job's steps. One that finishes first is repeated."""
    chance, moments = random.Random(seed), Counter[tuple[str, str]]()
    with running_job() as job:
        seconds = {mode: seconds_for(job, mode) for mode in MODES}
        for number, mode in itertools.islice(itertools.cycle(itertools.product(SIGNALS, MODES)), attaches):
            aimed, everyone = chance.random() < 0.5, chance.random() < 0.5
            for attempt in itertools.count():
                delay = chance.uniform(0, seconds[mode]) * 0.7**attempt
                moment = interrupt(job, mode, number, delay, aimed and (mode != "plain" or not attempt), everyone)
                job.check()
                if moment != "finished first":
                    break
            moments[mode, moment] += 1
        return moments, job.finish()


def main(attaches: int = 300, seed: int = 1) -> None:
    try:
        moments, steps = soak(attaches, seed)
    except HarmError as error:
        sys.exit(f"FAILED: {error}")
    for (mode, moment), times in sorted(moments.items()):
        print(f"{mode}: {times} {moment}")
    print(f"No rank was killed or left stopped, and the job's sum over {steps:,} steps is right.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
