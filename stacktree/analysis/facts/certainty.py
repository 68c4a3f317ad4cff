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
    at_most: Certainty  # a verdict with this caveat is at most this sure
    text: str = ""  # for the reader; empty where the verdict says it in its own words


def weakest(caveats: Iterable[Caveat]) -> Certainty:
    return min((caveat.at_most for caveat in caveats), default=SHOWN)


# A suspect may itself be waiting, or be innocent in another way.
NO_RECORD = Caveat(
    HINT, "A rank without a Flight Recorder dump may be waiting too. If it never wrote one, check that rank."
)
UNREADABLE = Caveat(HINT, "Every rank that could be read is waiting. The cause may be a rank that could not be read.")
MAY_AWAIT_DEVICE = Caveat(HINT, "A suspect may only be waiting for its GPU: that can happen at any line.")
NATIVE_WAIT = Caveat(
    PRESUMED, "A suspect waits in native code. That may be a communication call that stacktree does not know."
)
POLLS = Caveat(PRESUMED, "A suspect polls or waits for a shared lock, so it may be waiting for another rank.")
SHUTS_DOWN = Caveat(SHOWN)
WAITS_FOR_THREAD = Caveat(
    PRESUMED, "A suspect waits for one of its threads. That thread may be waiting for another rank or the GPU."
)
SPINS_LIKE_WAITERS = Caveat(
    PRESUMED, "A suspect may be waiting too, in an unknown call: the waiting ranks use the CPU as it does."
)
COMMUNICATES = Caveat(HINT, "Some ranks still communicate, so the others may be waiting by design.")
ADVANCES = Caveat(SHOWN)
LATER_STEP = Caveat(SHOWN)
AFTER_THE_STEP = Caveat(
    PRESUMED, "A suspect is saving or logging. With asynchronous calls, a healthy rank can get that far too."
)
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
    POLLS: Caveat(
        HINT, "Most ranks poll or wait for a lock. They may need a rank that is stuck in a call to release them."
    ),
    SHUTS_DOWN: Caveat(PRESUMED, "Most ranks have finished, so they will never join the call that the others wait in."),
}

# What else is known of a suspect.
ONE_SAMPLE = Caveat(PRESUMED, "With only one sample, a stuck rank and a slow rank look the same.")
ONE_SAMPLE_RUNNING = Caveat(HINT, ONE_SAMPLE.text)
ONE_READ = Caveat(PRESUMED, "Each rank was read only once, so a stuck rank and a slow rank look the same.")
HOLDS_GIL_ON_GPU = Caveat(
    PRESUMED, "A suspect is busy and holds the GIL. It may still be waiting for the GPU, in an extension."
)
DRAINS_GPU = Caveat(
    PRESUMED, "A suspect is shutting down, which waits for queued GPU work. A healthy rank can stop there too."
)
STREAMS = Caveat(PRESUMED, "A suspect keeps reading or writing data, so the other ranks may be waiting by design.")
INTERRUPTED = Caveat(
    HINT, "A suspect was also seen in the same wait as the others. It may have left that only for a moment."
)
AHEAD_OF_WAITERS = Caveat(
    HINT, "The waiting ranks are at an earlier step than a suspect, so they may be stuck for another reason."
)
AHEAD_OF_UNSEEN = Caveat(
    PRESUMED, "Some ranks were not seen. A suspect may only have run ahead of them, with asynchronous calls."
)
OWN_DEVICE = Caveat(PRESUMED, "A suspect waits for no other rank, so the delay is in its own GPU or network adapter.")
IDLE_GPU = Caveat(PRESUMED)
IDLE_GPU_IN_CALL = Caveat(HINT, "A rank that has finished its step early has an idle GPU too.")
ONLY_COLLECTIVES = Caveat(PRESUMED, "RAS counts no sends, receives or CUDA graphs, so a suspect may be waiting in one.")
ONE_GROUP_ONLY = Caveat(PRESUMED, "The log has counts for only one group. A suspect may be waiting in another group.")
NUMBERED_IN_GROUP = Caveat(
    PRESUMED, "If the call is not in the default group, these numbers are ranks within its group, not global ones."
)
NAMED_IN_LOG = Caveat(PRESUMED, "The error may list only some of the absent ranks.")
WATCHDOG_STUCK = Caveat(
    HINT, "A rank may only be waiting for a peer: a wait in a CUDA call can block its watchdog too."
)
NO_TIMEOUT = Caveat(HINT, "A rank without a timeout may have been killed just before it, or may be in another group.")

# What is known of the waits.
PARKED_ON_GPU = Caveat(PRESUMED, "The other ranks are assumed to be waiting, because they use a GPU and do not move.")
POSTED_EARLIER = Caveat(
    PRESUMED, "The ranks wait for asynchronous sends or receives. The matching call may have been made too."
)
OTHER_COMMUNICATOR = Caveat(
    PRESUMED, "The peers are assumed to be global ranks. In a smaller communicator they would be other ranks."
)
SPINS_UNSEEN = Caveat(
    PRESUMED, "The waiting ranks may be in a healthy loop: they use the CPU and show no step counter."
)
DEFERRED = Caveat(HINT, "Some ranks wait for an asynchronous call. Their stacks do not show which call it is.")
GROUP_UNKNOWN = Caveat(
    PRESUMED, "The call's group is unknown. These ranks are assumed to wait for each other, since all ranks wait."
)
GROUP_ASSUMED = Caveat(HINT, "These calls are assumed to be in the same group. The log does not say.")
NOT_STEADY = Caveat(HINT, "The counts were read only once. In a healthy job they can also differ for a moment.")

# What is known of the job as a whole.
MOST_MAY_WAIT = Caveat(
    PRESUMED, "The suspects are the majority. They may be waiting too, in a loop, a sleep or a socket read."
)
OTHERS_CLEARED = Caveat(PRESUMED)
SEVERAL_CAUSES = Caveat(PRESUMED, "The suspects are not all doing the same thing, so one may be waiting for another.")
NODES_LOST = Caveat(PRESUMED, "Some nodes gave no stacks. The cause may be on one of them.")
RANKS_UNSEEN = Caveat(
    HINT, "Some ranks were not seen. The calls may be in separate groups that all wait for one of those."
)
STAGES_DIFFER = Caveat(
    HINT, "This may be normal: the stages of a pipeline are in different calls in a healthy job too."
)
UNFINISHED_CALL = Caveat(
    PRESUMED, "A suspect has an unfinished call too, but its stack shows that it is not waiting for it."
)
SIDE_PICKED = Caveat(PRESUMED)
NO_SIDE = Caveat(HINT, "The evidence does not tell which side is at fault.")
SOME_STAND_STILL = Caveat(PRESUMED)
NO_WAITER = Caveat(PRESUMED)
OUTLIER = Caveat(HINT)

# What is known of an error in a log.
OUTLIVED = Caveat(
    HINT, "The rank kept running after this error. It either recovered, or skipped a step that the others ran."
)
ONLY_LOGGED = Caveat(PRESUMED, "The error was logged but not raised, so the job may have recovered.")
TASK_AS_RANK = Caveat(
    PRESUMED, "The rank is taken from Slurm's task number. That is wrong if a task runs several ranks."
)
ORDER_UNKNOWN = Caveat(PRESUMED, "The logs do not show which of these ranks failed first.")
