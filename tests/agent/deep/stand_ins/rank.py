"""A rank that parks as its first argument says, and looks as if it had a GPU."""

import ctypes
import mmap
import os
import sys
import threading
from types import SimpleNamespace


def map_a_gpu_driver():
    with open(f"libcuda.so.{os.getpid()}", "w+b") as file:
        file.truncate(1)
        return mmap.mmap(file.fileno(), 1)


def item():
    lock = threading.Lock()
    lock.acquire()
    loss = SimpleNamespace(item=lock.acquire)
    print("parked") or loss.item()


def read():
    source, _ = os.pipe()
    print("parked") or os.read(source, 1)


def call():
    """The second argument is a function of the library that the third names. The line does not say which."""
    function = getattr(ctypes.CDLL(sys.argv[3]), sys.argv[2])
    print("parked") or function()


driver = map_a_gpu_driver()
if "RAS_ANSWERS" in os.environ:
    import ras_server

    ras_server.start()
globals()[sys.argv[1]]()
