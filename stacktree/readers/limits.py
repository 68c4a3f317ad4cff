"""How much input is read. docs/dumps.md states the main limits."""

from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import MAX_RANK

MAX_LINE = 1 << 32  # characters: a log that was truncated while open can begin with gigabytes of NULs
MAX_FRAMES = 5_000  # in a stack
MAX_THREADS = 5_000  # in a dump
MAX_PROCESSES = 1 << 20
MAX_FILES = 1 << 18
MAX_DOCUMENT = 256 << 20  # bytes of JSON, which cannot be streamed
MAX_PICKLE = 64 << 20  # about 400,000 entries of the Flight Recorder
MAX_UNPACKED = 16 << 30
# Logs shrink to a tenth or a hundredth. Only filler reaches gzip's best, about a thousandth.
MAX_RATIO = 500
RATIO_FROM = 32 << 20  # unpacked bytes; below this, any ratio is accepted

KEPT_LINE = 1 << 20  # characters: the two ends of a longer one
KEPT_SAMPLES = 3  # the last ones: a job that hangs now was moving earlier
KEPT_UNNAMED = 1_024  # dumps that nothing ties to a process; the last ones


class Refusal(StacktreeError):
    """A file is not read. The cause is worded to follow the file's name."""


def checked_rank(rank: int) -> int:
    if not 0 <= rank <= MAX_RANK:
        raise Refusal(
            f"names rank {rank}, outside the limit of 0 to {MAX_RANK:,}.",
            "Correct the rank in the file's name or text.",
        )
    return rank


def check_depth(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise Refusal(f"has a stack of over {MAX_FRAMES:,} frames.", "Cut the repeated frames out.")


def check_threads(threads: int) -> None:
    if threads > MAX_THREADS:
        raise Refusal(f"has a dump of over {MAX_THREADS:,} threads.", "Keep only the threads that matter.")
