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
from stacktree.watch.command import Command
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
        return _limit([*marker.args, *marker.kwargs.values(), ""][0], f"stacktree_timeout on {item.nodeid}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Phase:
        if not self._limit_of(item):
            return (yield)
        sitecustomize.install(os.getpid())
        self._spared = set(_children())
        with environment.hook_folder(), pytest.MonkeyPatch.context() as patch:
            for name, value in (environment.for_hook(os.environ) | {_TAG: uuid.uuid4().hex}).items():
                patch.setenv(name, value)
            self._tag = f"{_TAG}={os.environ[_TAG]}"
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Phase:
        """What a wider fixture starts serves other tests too."""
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
        return family.descendants(self._spared | set(filter(_is_tracker, _children())), self._tag)

    def _examine(self, item: pytest.Item, limit: float) -> str:
        """Return the text that the test fails with."""
        warnings: list[str] = []
        investigation = Investigation(warnings.append, self._folder(item))
        request = replace(last_look.PATIENT, counters=investigation.rules.counter_rules)
        reason = f"{item.nodeid} did not finish in {duration(limit)}."
        found = Command(self._members, request.timeout).look(request).of_ended_job(item.nodeid)
        found = found._replace(snapshot=without_thread(found.snapshot, _THREAD))
        outcome = last_look.conclude(investigation, found)
        ci_files.write(outcome, reason, True, warnings.append)
        lines = [f"{outcome.report.verdict.summary}\n{reason}\n", render(outcome.report, "text").decode(), *warnings]
        if outcome.folder:
            lines.append(f"Saved in {outcome.folder}/")
        return "\n".join(lines)

    def _folder(self, item: pytest.Item) -> Path:
        stem = re.sub(r"[^\w.]+", "-", item.nodeid.rpartition("/")[2], flags=re.ASCII).strip("-.")[:100]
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
    """Around one phase of a test. Once it has rung, the phase fails with the verdict, however it would have ended."""

    def __init__(
        self, limit: float, examine: Callable[[], str], end: Callable[[], object], give_up: Callable[[str], None]
    ) -> None:
        self._limit, self._examine, self._end, self._give_up = limit, examine, end, give_up
        self._left = threading.Event()
        self._thread = threading.Thread(target=self._ring, name=_THREAD, daemon=True)
        self._verdict = ""
        self._inside = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(_INTERRUPT, self._interrupt)
        self._inside = True
        self._thread.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._inside = False
        self._left.set()
        self._thread.join()
        if self._verdict and kind is not KeyboardInterrupt:
            raise pytest.fail.Exception(self._verdict, pytrace=False) from None

    def _ring(self) -> None:
        if self._left.wait(self._limit):
            return
        try:
            self._verdict = self._examine()
        except Exception as error:  # the test must end all the same
            self._verdict = f"The test did not finish in {duration(self._limit)}, and stacktree failed: {error!r}"
        self._end()
        for _ in range(_RETURN_SECONDS):  # again and again, since its clean-up may hang too
            if callable(signal.getsignal(_INTERRUPT)):
                signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
            if self._left.wait(1):
                self._end()  # whatever it has started meanwhile
                return
        self._give_up(self._verdict)

    def _interrupt(self, *_: object) -> None:
        if self._inside and self._verdict:
            pytest.fail("stacktree has interrupted the test")


def _children() -> list[int]:
    """Return our children. It is needed for every test, and cheaper than a table of all processes."""
    if not os.path.exists("/proc/thread-self/children"):
        return proc.Table().children[os.getpid()]
    lists = (proc.read(f"/proc/self/task/{tid}/children") for tid in proc.numbered("/proc/self/task"))
    return [int(pid) for text in lists for pid in text.split()]


def _is_tracker(pid: int) -> bool:
    """multiprocessing starts one for the whole run. It frees shared memory at the end, and its death is a warning."""
    return any("multiprocessing.resource_tracker" in word for word in proc.command_line(pid))


def _limit(value: object, origin: str) -> float | None:
    try:
        return None if value is None else seconds_in(str(value))
    except ValueError as error:
        raise pytest.UsageError(f"{origin}: {error}.") from None
