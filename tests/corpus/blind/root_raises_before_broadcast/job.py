"""Rank 0 cannot pack the particles and raises, then waits in MPI_Finalize. The others wait for it to broadcast the
positions."""

import numpy as np
from harness import ready
from mpi4py import MPI

comm = MPI.COMM_WORLD
BOX = 6


def pack_particles(volume_fraction):
    count = int(volume_fraction * BOX**3 / (np.pi / 6))
    sites = np.indices((BOX, BOX, BOX)).reshape(3, -1).T
    if count > len(sites):
        raise RuntimeError(f"{count} particles do not fit on {len(sites)} sites")
    return sites[:count].astype(float)


def initialize(volume_fraction):
    positions = pack_particles(volume_fraction) if comm.rank == 0 else None
    return comm.bcast(positions, root=0)


def simulate(positions, steps=20):
    generator = np.random.default_rng(comm.rank)
    local = positions[comm.rank :: comm.size]
    for step in range(steps):
        local += generator.normal(scale=0.01, size=local.shape)
    return comm.allreduce(np.square(local).sum())


def main():
    for run, volume_fraction in enumerate([0.2, 0.35, 0.5, 0.65]):
        if run == 3:
            ready(comm.rank)
        spread = simulate(initialize(volume_fraction))
        if comm.rank == 0:
            print(volume_fraction, spread)


if __name__ == "__main__":
    main()
