"""Health checks. The names in `__all__` are public (docs/checks.md); the modules are internal.

Only this package imports torch, and only when a check needs it.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stacktree.checks.alive import collectives_alive
    from stacktree.checks.collectives.preflight import CheckFailed, preflight
    from stacktree.checks.nan_guard import NaNGuard

__all__ = ["CheckFailed", "NaNGuard", "collectives_alive", "preflight"]

_MODULES = {
    "CheckFailed": "collectives.preflight",
    "NaNGuard": "nan_guard",
    "collectives_alive": "alive",
    "preflight": "collectives.preflight",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_torch()
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def require_torch() -> None:
    """Raise an error if torch is not installed. It is not imported here, since that takes seconds."""
    from importlib.util import find_spec

    from stacktree.model.errors import StacktreeError

    if find_spec("torch") is None:
        raise StacktreeError(
            "This check needs PyTorch, which this Python does not have.",
            "Install stacktree in your job's environment, or in stacktree's folder run `pip install '.[torch]'`.",
        )
