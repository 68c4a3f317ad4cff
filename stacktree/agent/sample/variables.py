"""The locals that may leave the node: a few numbers that tell where a rank is and whom it waits for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, Union

from stacktree.agent.sample.masking import is_secret, masked
from stacktree.agent.sample.pyspy import PySpyFrame

Value = Union[int, bool, str]

MAX_PER_THREAD = 24
_INTEGER = re.compile(r"-?[0-9]{1,13}")  # longer ones are addresses, hashes, seeds or account numbers
_FIRST = (
    re.compile(r"(\w*_)?(steps?|epoch|iter|iteration|it|batch)(_(idx|index|id|num|count))?"),
    re.compile(r"(group_|global_)?(src|dst|peer|source|dest|root|tag)(_rank)?"),
    re.compile(r"(\w*_)?rank|world_size"),
)
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python[\d.]+t?/(?!(site|dist)-packages/)|^<frozen ")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen ")


class Variable(NamedTuple):
    depth: int  # of its frame
    name: str
    value: Value


@lru_cache(maxsize=4096)
def in_library(file: str) -> bool:
    return bool(_LIBRARY.search(file))


@lru_cache(maxsize=4096)
def in_standard_library(file: str) -> bool:
    return bool(_STANDARD_LIBRARY.search(file))


def is_short(number: int) -> bool:
    return bool(_INTEGER.fullmatch(str(number)))


def choose(frames: list[PySpyFrame], strings: bool) -> list[tuple[int, str, Value]]:
    """Return the frame index, name and value of the locals to keep, in the order of the stack."""
    found = list(_harmless(frames, strings))
    if len(found) <= MAX_PER_THREAD:
        return list(found)

    def order(variable: Variable) -> tuple[int, bool, int]:
        return _priority(variable.name), in_library(frames[variable.depth].file), -variable.depth

    best = sorted(found, key=order)
    # One name in every frame of a deep stack must not crowd out the other names.
    best_of_name: dict[str, Variable] = {}
    for variable in best:
        if _priority(variable.name) < len(_FIRST):
            best_of_name.setdefault(variable.name, variable)
    ranking = dict.fromkeys([*best_of_name.values(), *best])
    kept = set(list(ranking)[:MAX_PER_THREAD])
    return [variable for variable in found if variable in kept]


def _harmless(frames: list[PySpyFrame], strings: bool) -> Iterator[Variable]:
    for depth, frame in enumerate(frames):
        if in_standard_library(frame.file):  # its numbers are file descriptors and flags
            continue
        for name, text in frame.locals.items():
            value = _value(text, strings)
            if value is not None and not is_secret(name):
                yield Variable(depth, name, value)


def _priority(name: str) -> int:
    for index, names in enumerate(_FIRST):
        if names.fullmatch(name):
            return index
    return len(_FIRST)


def _value(text: str, strings: bool) -> Value | None:
    if text in ("True", "False"):
        return text == "True"
    if _INTEGER.fullmatch(text):
        return int(text)
    if strings and text.startswith('"'):
        return masked(text[1:].removesuffix('"'))
    return None
