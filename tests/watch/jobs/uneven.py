"""Ranks in step for ever. The one named by the argument takes 30% longer."""

import os
import sys
import time


def forward():
    time.sleep(0.05)


def augment():
    time.sleep(0.015)


def main():
    if "PMI_RANK" in os.environ:
        from mpi4py import MPI

        rank, comm = MPI.COMM_WORLD.rank, MPI.COMM_WORLD
    else:
        import torch.distributed as comm

        comm.init_process_group("gloo")
        rank = comm.get_rank()
    comm.barrier()
    print("ready", flush=True)
    while True:
        forward()
        if str(rank) == sys.argv[1]:
            augment()
        comm.barrier()


main()
