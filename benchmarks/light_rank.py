"""A rank that costs little and needs no network. Rank 5 is stuck; the others wait as if in a collective."""

import os
import threading
import time
from types import SimpleNamespace


def main() -> None:
    lock = threading.Lock()
    lock.acquire()
    comm = SimpleNamespace(Barrier=lock.acquire)
    print("ready", flush=True)
    if os.environ["SLURM_PROCID"] == "5":
        time.sleep(3600)
    comm.Barrier()


if __name__ == "__main__":
    main()
