"""The pytest plugin. Every pytest run imports this file, so the work is in `pytest_timer`, imported on demand."""

from __future__ import annotations

import pytest

_TIMER = "stacktree-timer"
_HELP = "a test that takes longer than this (90, 90s, 10m) fails with stacktree's verdict, and its processes are ended"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("stacktree")
    group.addoption("--stacktree-timeout", metavar="TIME", help=_HELP)
    group.addoption("--stacktree-output", metavar="DIR", default="stacktree-reports", help="where reports are saved")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"stacktree_timeout(time): {_HELP}; None for no limit")


def pytest_collection_finish(session: pytest.Session) -> None:
    plugins = session.config.pluginmanager
    if _has_a_timeout(session) and not plugins.has_plugin(_TIMER):
        from stacktree.watch.pytest_timer import Timer

        plugins.register(Timer(session), _TIMER)


def _has_a_timeout(session: pytest.Session) -> bool:
    if session.config.getoption("stacktree_timeout") is not None:
        return True
    return any(item.get_closest_marker("stacktree_timeout") for item in session.items)
