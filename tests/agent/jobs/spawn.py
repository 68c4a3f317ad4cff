"""`spawn.py NODE NODES METHOD` starts two ranks with torch.multiprocessing, which gives them no variable."""

import os
import subprocess
import sys

from rank import park


def worker(index, node, world_size):
    rank = node * 2 + index
    subprocess.Popen(["sleep", "3600"], env=os.environ | {"RANK": str(rank)})  # a child that passes for the rank
    park(rank)


if __name__ == "__main__":
    import torch.multiprocessing

    torch.multiprocessing.start_processes(worker, (int(sys.argv[1]), 2 * int(sys.argv[2])), 2, start_method=sys.argv[3])
