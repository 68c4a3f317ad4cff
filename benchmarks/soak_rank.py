"""A rank of the job that soak.py attaches to: it sums over MPI, step by step, until the file `stop` appears."""

import os
import sys
import time
from array import array

from mpi4py import MPI

STEP = 0  # a global shows only to the memory reads


def all_reduce(numbers: list[int]) -> list[int]:
    """Sleeps while it waits, where a blocking call would spin."""
    values = array("q", numbers)
    request = MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, values)
    while not request.Test():
        time.sleep(0.01)
    return list(values)


def main() -> None:
    global STEP
    rank = MPI.COMM_WORLD.rank
    sys.stdout.write(f"pid {os.getpid()}\n")
    step = total = stop = 0
    while not stop:
        STEP = step = step + 1
        part, stop = all_reduce([step * (rank + 1), os.path.exists("stop")])
        total += part
        time.sleep(0.05)
    sys.stdout.write(f"steps {step} total {total}\n")


if __name__ == "__main__":
    main()
