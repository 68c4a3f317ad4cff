"""Native frames, named so that they are equal in every process and for every tool."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame

UNKNOWN = "??"
_ADDRESS = re.compile(r"(?:0x[0-9a-fA-F]+|\?+)?")
_TEMPLATE = re.compile(r"<[^<>]*>")
_VARIANT = re.compile(r"@.*|\.(?:constprop|isra|part|cold|lto_priv|llvm|localalias)\b.*")
_MAX_NESTING = 12


def native_frame(symbol: str, file: str = "", line: int = 0) -> Frame:
    return Frame(_function(symbol) or UNKNOWN, file, line, "native")


def _function(symbol: str) -> str:
    """Without return type, template arguments and arguments, whose values can be secrets."""
    name = symbol.replace("(anonymous namespace)::", "")
    for _ in range(_MAX_NESTING if "<" in name else 0):
        name = _TEMPLATE.sub("", name)
    words = name.partition("(")[0].partition("<")[0].partition(" [")[0].split()
    name = _VARIANT.sub("", words[-1]) if words else ""
    return "" if _ADDRESS.fullmatch(name) else name
