"""Stands in for a rank: `rank.py VARIABLE [QUIRK...]` says which rank it is by that variable, and waits."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import threading
import time

PR_SET_NAME, PR_SET_DUMPABLE = 15, 4


def park(rank):
    os.write(1, f"rank {rank} is pid {os.getpid()} on {os.uname().nodename}\n".encode())
    time.sleep(3600)


def loader():
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"pt_data_worker")
    time.sleep(3600)


def family():
    multiprocessing.get_context("fork").Process(target=loader).start()
    multiprocessing.get_context("spawn").Process(target=time.sleep, args=(3600,)).start()
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])


def title():
    import setproctitle

    setproctitle.setproctitle("trainer " + "x" * 20000)  # long enough to overwrite /proc/PID/environ


def undumpable():
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)


def uninterruptible():
    """Until its child has called exec, the parent of a vfork is in state D."""
    os.mkfifo("never-written")
    os.write(1, f"rank {os.environ[sys.argv[1]]} is pid {os.getpid()} on {os.uname().nodename}\n".encode())
    threading.Thread(target=spin, daemon=True).start()
    os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "never-written", os.O_RDONLY, 0)])


def busy():
    """Keeps moving, so that it has to be paused for a true stack."""
    threading.Thread(target=spin, daemon=True).start()


def spin():
    while True:
        time.sleep(0.001)
        time.sleep(0.001)


if __name__ == "__main__":
    for quirk in sys.argv[2:]:
        if not quirk.startswith("--"):
            globals()[quirk]()
    park(os.environ[sys.argv[1]])
