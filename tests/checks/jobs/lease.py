"""Holds a lease on a file, and does not give it up when asked."""

import fcntl
import signal
import sys

signal.signal(signal.SIGIO, signal.SIG_IGN)
with open(sys.argv[1], "r+b") as file:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    print("held", flush=True)
    signal.pause()
