"""How to look at a job."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from stacktree.model.counters import CounterRules
from stacktree.model.errors import UsageError

# post-mortem: also ask our start-up hook for the Flight Recorder. profile: sample unevenly for the length of the
# window, and measure the node's load. watch: stay for the whole window, and send source lines as they come up.
Purpose = Literal["attach", "post-mortem", "profile", "watch"]
PATIENCE = 20.0  # seconds. A healthy job is quiet for several at a time


@dataclass(frozen=True)
class Depth:
    """What to add to the samples, in a second look."""

    native: bool = False
    gdb: bool = False
    cuda_gdb: bool = False
    all_ranks: bool = False
    ras: bool = False

    @property
    def pauses(self) -> bool:
        return self.native or self.gdb or self.cuda_gdb

    def __bool__(self) -> bool:
        return self.pauses or self.ras


@dataclass(frozen=True)
class Request:
    samples: int = 3
    interval: float = 1.0
    timeout: float = 15.0  # on top of the window
    source: bool = True
    string_locals: bool = False
    gpus: bool = True  # ask nvidia-smi, where there is one
    purpose: Purpose = "attach"
    memory: bool = True  # read counters, exceptions and collectives from the ranks' memory
    counters: CounterRules = CounterRules()  # from the rules  # noqa: RUF009
    patience: float = 0.0  # after `samples`, stay and sample less often until this many seconds have passed

    def __post_init__(self) -> None:
        window_is_valid = self.samples >= 1 and self.interval >= 0 and math.isfinite(self.window)
        timeout_is_valid = self.timeout > 0 and math.isfinite(self.timeout)
        if not (window_is_valid and timeout_is_valid):
            remedy = "Give at least 1 sample, an interval of 0 or more, and a timeout above 0. All must be finite."
            raise UsageError("Samples, interval or timeout is out of range.", remedy)
        if self.patience < 0 or not math.isfinite(self.patience):
            raise UsageError("The patience is out of range.", "Give a finite number of seconds, 0 or more.")

    @classmethod
    def of_flags(cls, samples: int | None, interval: float | None, patience: float | None, timeout: float) -> Request:
        """Return the request for what the user gave. Samples or an interval fix the window."""
        if samples is None and interval is None:
            return cls(timeout=timeout, patience=PATIENCE if patience is None else patience)
        if patience is not None:
            cause = "--samples and --interval fix how long to look, so --patience cannot be used with them."
            raise UsageError(cause, "Leave out --patience, or leave out both of the others.")
        return cls(
            samples=cls.samples if samples is None else samples,
            interval=cls.interval if interval is None else interval,
            timeout=timeout,
        )

    @property
    def window(self) -> float:
        """The seconds from the first sample to the last of `samples`."""
        return (self.samples - 1) * self.interval
