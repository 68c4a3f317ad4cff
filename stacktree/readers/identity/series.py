"""The dumps of one process in one file, and what they show that process to be."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

import msgspec

from stacktree.model.snapshot import Process
from stacktree.model.stacks import View
from stacktree.readers.dumps import ProcessDump
from stacktree.readers.findings import Findings
from stacktree.readers.identity.labels import Label, pid_of, value_of

Role = Literal["rank", "launcher", "worker"]
_LAUNCHER = re.compile(
    r"torch/distributed/(?:run|launch|launcher/api)\.py|deepspeed/launcher/|accelerate/commands/launch\.py"
    r"|torch/multiprocessing/spawn\.py:join$"
)
_RAY_DRIVER = re.compile(r"ray/_private/worker\.py:get$|ray/(?:train|tune)/\S+:fit$")
_WORKER = re.compile(r"worker\.py:_worker_loop$|multiprocessing/resource_tracker\.py:main$|compile_worker/__main__")


class Series(msgspec.Struct, gc=False):
    """The dumps of one process by one tool, in one file."""

    findings: Findings
    label: Label
    dumps: list[ProcessDump]
    children: tuple[Process, ...] = ()

    @property
    def last(self) -> ProcessDump:
        return self.dumps[-1]

    @property
    def pid(self) -> int | None:
        return self.last.pid or pid_of(self.label)

    @property
    def host(self) -> str:
        return value_of(self.label, "host")

    @property
    def role(self) -> Role:
        return _role(self.last.sample.view)

    @property
    def is_traceback(self) -> bool:
        return self.last.tool == "traceback"

    @property
    def has_main_thread(self) -> bool:
        return any(thread.main for thread in self.last.sample.view.threads)

    @property
    def process_id(self) -> int | str | None:
        """Return what tells this process from others: its pid, or else the id of its main thread."""
        if self.pid:
            return self.pid
        if self.last.main_thread and self.has_main_thread:
            return self.last.main_thread
        return None

    def only_reports_a_failure(self) -> bool:
        """Return whether it is the traceback of a launcher or a Ray driver, which follows from a worker's failure."""
        if not self.is_traceback:
            return False
        if self.role == "launcher":
            return True
        waits_for_actors = any(map(_RAY_DRIVER.search, _places(self.last.sample.view)))
        return waits_for_actors and not value_of(self.label, "rank")


@lru_cache(maxsize=1024)
def _role(view: View) -> Role:
    places = _places(view)
    if any(map(_WORKER.search, places)):
        return "worker"
    is_forked_rank = any(":_wrap" in place for place in places)  # it keeps the frames of its launcher
    if any(map(_LAUNCHER.search, places)) and not is_forked_rank:
        return "launcher"
    return "rank"


def _places(view: View) -> list[str]:
    """Return `file:function` for each frame of the first thread."""
    if not view.threads:
        return []
    return [f"{frame.file}:{frame.function}" for frame in view.threads[0].frames]
