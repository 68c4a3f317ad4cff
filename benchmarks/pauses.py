"""python -m benchmarks.pauses [RUNS]: how long each mode holds a rank that waits in gloo's all_reduce.

The rank's state in /proc is read in a tight loop while `attach` runs. cuda-gdb is measured if it is on PATH.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from statistics import median

from benchmarks.measure import STACKTREE

RANK = """
import mmap, os, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
with open(f"libcuda.so.{rank}", "w+b") as file:  # or cuda-gdb would not be attached
    file.truncate(1)
    driver = mmap.mmap(file.fileno(), 1)
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
print(flush=True)
input() if rank else dist.all_reduce(torch.ones(4))
"""


def pauses(pid: int, command: list[str]) -> tuple[list[float], float]:
    """Each pause, and the command's wall time."""
    found, since, began = [], None, time.monotonic()
    with open(f"/proc/{pid}/stat", "rb") as stat:
        attach = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while attach.poll() is None:
            held, now = b") t " in os.pread(stat.fileno(), 100, 0), time.monotonic()
            if since and not held:
                found.append(now - since)
            since = (since or now) if held else None
            time.sleep(0.0001)
    if attach.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return found, time.monotonic() - began


def start_ranks(folder: str, cleanup: ExitStack) -> list[int]:
    Path(folder, "rank.py").write_text(RANK)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environments = (os.environ | {"RANK": rank, "WORLD_SIZE": "2"} for rank in "01")
    ranks = [subprocess.Popen([sys.executable, "rank.py"], cwd=folder, env=env, **pipes) for env in environments]
    for rank in ranks:
        cleanup.enter_context(rank)
        cleanup.callback(rank.kill)
    for rank in ranks:
        rank.stdout.readline()
    return [rank.pid for rank in ranks]


def main(runs: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        pids = start_ranks(folder, cleanup)
        attach = [STACKTREE, "attach", "-o", f"{folder}/out", "--pid", *map(str, pids)]
        for flags in ([], ["--native"], ["--gdb"], *[["--cuda-gdb"]] * bool(shutil.which("cuda-gdb"))):
            held, seconds = zip(*(pauses(pids[0], attach + flags) for _ in range(runs)), strict=True)
            each = " + ".join(f"{1000 * median(times):,.0f} ms" for times in zip_longest(*held, fillvalue=0))
            print(f"{''.join(flags) or 'plain'}: paused {each or 'never'}; the command took {median(seconds):.1f} s")
    print(f"Load average {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} cores.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
