"""A branch and bound search has one open node at a time, so the dispatcher and one worker always wait while the other
worker solves it. The workers take turns and a node is done about every three seconds."""

import time
from collections import deque

from harness import ready
from mpi4py import MPI

comm = MPI.COMM_WORLD
DISPATCHER = 0
MAX_DEPTH = 1000


def solve_relaxation(depth, choice):
    time.sleep(1.5)  # Stands for the call to the solver.
    return choice + 1 / (depth + 2)


def branch(depth):
    if depth == MAX_DEPTH:
        return []
    bounds = [solve_relaxation(depth, choice) for choice in (0, 1)]
    return [depth + 1 for bound in bounds if bound < 1]


def work():
    while (node := comm.recv(source=DISPATCHER)) is not None:
        comm.send(branch(node), dest=DISPATCHER)


def dispatch():
    nodes = deque([0])
    idle = deque(range(1, comm.size))
    status = MPI.Status()
    explored = 0
    while nodes or len(idle) < comm.size - 1:
        while nodes and idle:
            comm.send(nodes.popleft(), dest=idle.popleft())
        nodes.extend(comm.recv(source=MPI.ANY_SOURCE, status=status))
        idle.append(status.Get_source())
        explored += 1
    for worker in idle:
        comm.send(None, dest=worker)
    print(f"explored {explored} nodes")


def main():
    comm.Barrier()
    ready(comm.rank)
    if comm.rank == DISPATCHER:
        dispatch()
    else:
        work()


if __name__ == "__main__":
    main()
