"""What the jobs share."""

import mmap
import os
from pathlib import Path


def ready(rank):
    """Tell a harness that this rank is about to block; the file holds its pid."""
    if folder := os.environ.get("READY_DIR"):
        Path(folder, str(rank)).write_text(str(os.getpid()))


def never_answered(name):
    """A path that blocks whoever opens it, as one on a dead file server does."""
    path = f"{name}-{os.getpid()}"
    os.mkfifo(path)
    return path


def pretend_gpu():
    """A stand-in for the one sign of a GPU that shows from outside: its driver among the mapped files."""
    path = Path(f"driver-{os.getpid()}", "libcuda.so.1")
    path.parent.mkdir()
    path.write_bytes(bytes(4096))
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


class DeviceResult:
    """Like a GPU tensor behind NCCL: the collective returns at once, and a later read waits for it in C."""

    def __init__(self, work):
        self.item = self.cpu = self.launch = work.wait
