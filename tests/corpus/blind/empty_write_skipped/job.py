"""Rank 1 has no events in one chunk and skips the collective write. It waits to sum the event counts while the others
wait for it in the write."""

import numpy as np
from harness import ready
from mpi4py import MPI

comm = MPI.COMM_WORLD
THRESHOLD = 50.0
CHUNK_BYTES = 4096


class EventFile:
    def __init__(self, path):
        self.handle = MPI.File.Open(comm, path, MPI.MODE_CREATE | MPI.MODE_WRONLY)

    def write(self, offset, values):
        if values.size == 0:
            return
        self.handle.Write_at_all(offset, values)

    def close(self):
        self.handle.Close()


def read_energies(chunk):
    peak = 40 if chunk == 19 else 100
    return np.linspace(0, peak, 64)


def main():
    output = EventFile("events.bin")
    for index, chunk in enumerate(range(comm.rank, 60, comm.size)):
        if index == 6:
            ready(comm.rank)
        energies = read_energies(chunk)
        selected = energies[energies > THRESHOLD]
        output.write(chunk * CHUNK_BYTES, selected)
        total = comm.allreduce(len(selected))
        if comm.rank == 0:
            print(f"round {index}: {total} events")
    output.close()


if __name__ == "__main__":
    main()
