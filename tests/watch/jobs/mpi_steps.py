"""MPI ranks in step, each with a heartbeat. Rank 1 sleeps for ever once the file `hang` exists; `stop` ends the job."""

import os
import threading
import time

from mpi4py import MPI


def beat():
    while True:
        print("alive", flush=True)
        time.sleep(0.2)


def load(rank):
    time.sleep(0.3)
    if rank == 1 and os.path.exists("hang"):
        time.sleep(3600)


def main():
    comm = MPI.COMM_WORLD
    threading.Thread(target=beat, daemon=True).start()
    for step in range(10**6):
        load(comm.rank)
        if comm.allreduce(os.path.exists("stop")):
            return
        if comm.rank == 0 and step % 10 == 0:
            print(f"step {step}", flush=True)


main()
