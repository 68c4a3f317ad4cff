"""Timing each phase of a test, and what happens when one takes too long."""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path

import pytest

from stacktree.agent import proc
from stacktree.flow import last_look
from stacktree.flow.investigate import Investigation
from stacktree.render import render
from stacktree.util.durations import seconds_in
from stacktree.util.words import duration
from stacktree.watch import ci_files, environment, family
from stacktree.watch.command import WatchedCommand
from stacktree.watch.history import without_thread
from stacktree.watch.hook import sitecustomize

_TAG = "STACKTREE_TEST"
_THREAD = "stacktree timer"
_INTERRUPT = signal.SIGRTMAX - 3  # SIGALRM is pytest-timeout's, and often the test's own
_RETURN_SECONDS = 30
_EXIT_STUCK = 124

Phase = Generator[None, object, object]


class Timer:
    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self._config = config
        self._output: Path = config.invocation_params.dir / config.getoption("stacktree_output")
        self._default = _limit(config.getoption("stacktree_timeout"), "--stacktree-timeout")
        self._spared: set[int] = set()
        self._tag = ""
        for item in session.items:
            self._limit_of(item)  # a wrong marker is a usage error before any test runs

    def _limit_of(self, item: pytest.Item) -> float | None:
        marker = item.get_closest_marker("stacktree_timeout")
        if marker is None:
            return self._default
        arguments = [*marker.args, *marker.kwargs.values()]
        value = arguments[0] if arguments else ""
        return _limit(value, f"stacktree_timeout on {item.nodeid}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Phase:
        if not self._limit_of(item):
            return (yield)
        sitecustomize.install(os.getpid())
        self._spared = set(_children())
        with environment.hook_folder(), pytest.MonkeyPatch.context() as patch:
            added = environment.for_hook(os.environ) | {_TAG: uuid.uuid4().hex}
            for name, value in added.items():
                patch.setenv(name, value)
            self._tag = f"{_TAG}={os.environ[_TAG]}"
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Phase:
        """Spare the processes that a fixture of a wider scope starts: they serve other tests too."""
        if fixturedef.scope == "function":
            return (yield)
        before = set(_children())
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv(_TAG, raising=False)
            value = yield
        self._spared |= set(_children()) - before
        return value

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Phase:
        limit = self._limit_of(item)
        if not limit:
            return (yield)
        with _Alarm(limit, lambda: self._examine(item, limit), lambda: family.end(self._members), self._give_up):
            return (yield)

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def _members(self) -> list[proc.Stat]:
        """Return the processes that the running test has started."""
        trackers = set(filter(_is_tracker, _children()))
        return family.descendants(self._spared | trackers, self._tag)

    def _examine(self, item: pytest.Item, limit: float) -> str:
        """Return the text that the test fails with."""
        warnings: list[str] = []
        investigation = Investigation(warnings.append, self._folder(item))
        request = replace(last_look.PATIENT, counters=investigation.rules.counter_rules)
        reason = f"{item.nodeid} did not finish in {duration(limit)}."
        found = WatchedCommand(self._members, request.timeout).look(request).of_ended_job(item.nodeid)
        found = found._replace(snapshot=without_thread(found.snapshot, _THREAD))
        outcome = last_look.conclude(investigation, found)
        ci_files.write(outcome, reason, True, warnings.append)
        lines = [f"{outcome.report.verdict.summary}\n{reason}\n", render(outcome.report, "text").decode(), *warnings]
        if outcome.folder:
            lines.append(f"Saved in {outcome.folder}/")
        return "\n".join(lines)

    def _folder(self, item: pytest.Item) -> Path:
        """Return a folder that is named after the test and does not exist yet."""
        test_name = item.nodeid.rpartition("/")[2]
        stem = re.sub(r"[^\w.]+", "-", test_name, flags=re.ASCII).strip("-.")[:100]
        folder, number = self._output / stem, 1
        while os.path.lexists(folder):
            number += 1
            folder = self._output / f"{stem}-{number}"
        return folder

    def _give_up(self, verdict: str) -> None:
        if capture := self._config.pluginmanager.getplugin("capturemanager"):
            capture.suspend_global_capture(in_=True)
        print(f"\n{verdict}\nstacktree: the test is stuck in native code, so pytest cannot go on.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(_EXIT_STUCK)


class _Alarm:
    """The time limit on one phase of a test. Past it, the phase fails with the verdict, however it would have ended."""

    def __init__(
        self, limit: float, examine: Callable[[], str], end: Callable[[], object], give_up: Callable[[str], None]
    ) -> None:
        self._limit = limit
        self._examine = examine
        self._end_processes = end
        self._give_up = give_up
        self._phase_ended = threading.Event()
        self._thread = threading.Thread(target=self._enforce_limit, name=_THREAD, daemon=True)
        self._verdict = ""
        self._in_phase = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(_INTERRUPT, self._interrupt)
        self._in_phase = True
        self._thread.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._in_phase = False
        self._phase_ended.set()
        self._thread.join()
        if self._verdict and kind is not KeyboardInterrupt:
            raise pytest.fail.Exception(self._verdict, pytrace=False) from None

    def _enforce_limit(self) -> None:
        if self._phase_ended.wait(self._limit):
            return
        try:
            self._verdict = self._examine()
        except Exception as error:  # the test must end all the same
            self._verdict = f"The test did not finish in {duration(self._limit)}, and stacktree failed: {error!r}"
        self._end_processes()
        for _ in range(_RETURN_SECONDS):  # again and again, since its clean-up may hang too
            if callable(signal.getsignal(_INTERRUPT)):
                signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
            if self._phase_ended.wait(1):
                self._end_processes()  # whatever it has started meanwhile
                return
        self._give_up(self._verdict)

    def _interrupt(self, *_: object) -> None:
        if self._in_phase and self._verdict:
            pytest.fail("stacktree has interrupted the test")


def _children() -> list[int]:
    """Return our children. It is needed for every test, and cheaper than a table of all processes."""
    if not os.path.exists("/proc/thread-self/children"):
        return proc.ProcessTable().children[os.getpid()]
    children: list[int] = []
    for tid in proc.numbered("/proc/self/task"):
        children += map(int, proc.read(f"/proc/self/task/{tid}/children").split())
    return children


def _is_tracker(pid: int) -> bool:
    """Return whether this is the resource tracker of multiprocessing, which serves the whole run.

    It frees shared memory at the end, and multiprocessing warns if it dies.
    """
    return any("multiprocessing.resource_tracker" in word for word in proc.command_line(pid))


def _limit(value: object, origin: str) -> float | None:
    try:
        return None if value is None else seconds_in(str(value))
    except ValueError as error:
        raise pytest.UsageError(f"{origin}: {error}.") from None
