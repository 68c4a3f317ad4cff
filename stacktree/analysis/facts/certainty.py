"""The one table of certainties: every reason to be less than sure, and how much certainty it leaves.

The confidence of a verdict is that of the weakest caveat between the waiting ranks and the suspects.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class Certainty(IntEnum):
    HINT = 0
    PRESUMED = 1
    SHOWN = 2


HINT, PRESUMED, SHOWN = Certainty


@dataclass(frozen=True, eq=False)
class Caveat:
    leaves: Certainty  # a verdict with this caveat is at most this sure
    text: str = ""  # for the reader; empty where the verdict says it in its own words


def weakest(caveats: Iterable[Caveat]) -> Certainty:
    return min((caveat.leaves for caveat in caveats), default=SHOWN)


# A suspect may itself be waiting, or be innocent in another way.
NO_RECORD = Caveat(HINT, "A rank without a Flight Recorder dump may be waiting too. If it wrote none, look there.")
UNREADABLE = Caveat(HINT, "Every rank that could be read is waiting, perhaps for one that could not.")
MAY_AWAIT_DEVICE = Caveat(HINT, "With a GPU, any line can wait for the device. A different line is only a hint.")
NATIVE_WAIT = Caveat(PRESUMED, "A wait in native code could be a communication call that no rule knows.")
POLLS = Caveat(PRESUMED, "A rank that polls or waits for a shared lock may itself be waiting for a peer.")
SHUTS_DOWN = Caveat(SHOWN)
WAITS_FOR_THREAD = Caveat(PRESUMED, "A suspect waits for its own thread, which may wait for a peer or the device.")
SPINS_LIKE_WAITERS = Caveat(PRESUMED, "The waiting ranks spin too, so a busy line could be a wait that no rule knows.")
COMMUNICATES = Caveat(HINT, "Some ranks still communicate, so the others may be waiting by design.")
ADVANCES = Caveat(SHOWN)
LATER_STEP = Caveat(SHOWN)
AFTER_THE_STEP = Caveat(PRESUMED, "Asynchronous calls let an innocent rank run ahead into saving or logging.")
LATER_LINE = Caveat(SHOWN)
MOVES = Caveat(SHOWN)

# A weak edge is a sign that a suspect is innocent. Ranks without one are suspected first.
# The strongest sign comes first.
WEAK_EDGES = (
    NO_RECORD,
    UNREADABLE,
    MAY_AWAIT_DEVICE,
    NATIVE_WAIT,
    POLLS,
    SHUTS_DOWN,
    WAITS_FOR_THREAD,
    SPINS_LIKE_WAITERS,
    COMMUNICATES,
    ADVANCES,
    LATER_STEP,
    AFTER_THE_STEP,
    LATER_LINE,
    MOVES,
)
# With these the rank may be in a wait. With the later ones it is at work.
MAY_BE_WAITING = frozenset(WEAK_EDGES[: WEAK_EDGES.index(COMMUNICATES)])
# If most ranks have one of these weak edges, they are taken to be waiting. The value is the caveat of that verdict.
BELIEVED_OF_A_MAJORITY = {
    MAY_AWAIT_DEVICE: Caveat(HINT),
    POLLS: Caveat(HINT, "Most ranks poll or wait for a lock. A rank that is in a call may have had to release them."),
    SHUTS_DOWN: Caveat(PRESUMED, "Most ranks have finished, so the rest wait for a call that will not come."),
}

# What else is known of a suspect.
ONE_SAMPLE = Caveat(PRESUMED, "One sample cannot tell a stuck rank from a late one.")
ONE_SAMPLE_RUNNING = Caveat(HINT, ONE_SAMPLE.text)
ONE_READ = Caveat(PRESUMED, "Each rank was read once, which cannot tell a stuck rank from a late one.")
HOLDS_GIL_ON_GPU = Caveat(PRESUMED, "It computes and holds the GIL, but an extension can hold that in a device wait.")
DRAINS_GPU = Caveat(PRESUMED, "Shutting down waits for the GPU's queued work, so an innocent rank can be held there.")
STREAMS = Caveat(PRESUMED, "It keeps reading or writing data, so the other ranks may be waiting by design.")
INTERRUPTED = Caveat(HINT, "It was also seen in the same wait as the others, and may only have been interrupted.")
AHEAD_OF_WAITERS = Caveat(HINT, "The waiting ranks are at an earlier step, so they may be stuck for another reason.")
AHEAD_OF_UNSEEN = Caveat(PRESUMED, "Asynchronous calls let an innocent rank run ahead, and not every rank was seen.")
OWN_DEVICE = Caveat(PRESUMED, "A suspect waits for no peer, so its own GPU or network adapter holds it up.")
IDLE_GPU = Caveat(PRESUMED)
IDLE_GPU_IN_CALL = Caveat(HINT, "A rank that has finished its step early has an idle GPU too.")
ONLY_COLLECTIVES = Caveat(PRESUMED, "RAS counts no sends, receives or CUDA graphs, so a suspect may be waiting in one.")
ONE_GROUP_ONLY = Caveat(PRESUMED, "The log counts one group only: a rank that is idle in it may wait in another.")
NUMBERED_IN_GROUP = Caveat(PRESUMED, "In a group other than the default one, these are ranks within that group.")
NAMED_IN_LOG = Caveat(PRESUMED, "The error may list only some of the absent ranks.")
WATCHDOG_STUCK = Caveat(HINT, "A rank that waits for a peer in a CUDA call can block its watchdog too.")
NO_TIMEOUT = Caveat(HINT, "A rank may also have been ended just before its own timeout, or be in another group.")

# What is known of the waits.
PARKED_ON_GPU = Caveat(PRESUMED, "The other ranks stand still with a GPU in use, which is how they would wait.")
POSTED_EARLIER = Caveat(PRESUMED, "They wait for requests posted earlier, so a matching one may be under way as well.")
OTHER_COMMUNICATOR = Caveat(PRESUMED, "This takes the communicator for the whole world. A smaller one has other ranks.")
SPINS_UNSEEN = Caveat(PRESUMED, "The waiting ranks spin and show no counter, so a healthy loop would look the same.")
DEFERRED = Caveat(HINT, "A wait for an asynchronous operation does not show which call started it.")
GROUP_UNKNOWN = Caveat(PRESUMED, "The call's group is unknown, but nobody else is left for it to wait for.")
GROUP_ASSUMED = Caveat(HINT, "The log does not show that these calls are of one group.")
NOT_STEADY = Caveat(HINT, "Counts differ for a moment in a healthy job too, and these were read only once.")

# What is known of the job as a whole.
MOST_MAY_WAIT = Caveat(PRESUMED, "Most ranks run, sleep or wait for input. They may be waiting in a way of their own.")
OTHERS_CLEARED = Caveat(PRESUMED)
SEVERAL_CAUSES = Caveat(PRESUMED, "The suspects are not all doing the same thing, so one may be waiting for another.")
NODES_LOST = Caveat(PRESUMED, "Some nodes gave no stacks, and may hold another cause.")
RANKS_UNSEEN = Caveat(HINT, "They may be separate groups that all wait for a rank that was not seen.")
STAGES_DIFFER = Caveat(HINT, "The stages of a pipeline are in different calls in a healthy job too.")
UNFINISHED_CALL = Caveat(PRESUMED, "It has an unfinished call too, but is not waiting for that.")
SIDE_PICKED = Caveat(PRESUMED)
NO_SIDE = Caveat(HINT, "The evidence does not tell which side is at fault, so the confidence is low.")
SOME_STAND_STILL = Caveat(PRESUMED)
NO_WAITER = Caveat(PRESUMED)
OUTLIER = Caveat(HINT)

# What is known of an error in a log.
OUTLIVED = Caveat(HINT, "It later waited for its peers: it got over the error, or skipped a step that they did not.")
ONLY_LOGGED = Caveat(PRESUMED, "The error was logged and not raised, so the job may have got over it.")
TASK_AS_RANK = Caveat(PRESUMED, "Slurm names a task, which is a rank only if each task is one process.")
ORDER_UNKNOWN = Caveat(PRESUMED, "The input does not tell which of them was first.")
