"""A rank that needs no peers: it waits as if in a collective, or sleeps if its argument is `stuck`."""

import ctypes
import sys
import threading
import time
from types import SimpleNamespace

PR_SET_DUMPABLE = 4


def main():
    if "undumpable" in sys.argv:
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    lock = threading.Lock()
    lock.acquire()
    comm = SimpleNamespace(Barrier=lock.acquire)
    print("ready", flush=True)
    if "stuck" in sys.argv:
        time.sleep(3600)
    comm.Barrier()


main()
