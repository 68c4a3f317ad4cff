"""The locals that may leave the node: a few numbers that tell where a rank is and whom it waits for."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Union

from stacktree.agent.sample.pyspy import Frame

Value = Union[int, bool, str]

MAX_PER_THREAD = 24
_INTEGER = re.compile(r"-?[0-9]{1,13}")  # longer ones are addresses, hashes, seeds or account numbers
_SECRET = re.compile(
    r"passw|passphrase|secret|credential|apikey|authkey|cookie|private"
    r"|(^|_)(token|key|pin|otp|auth|pwd|salt|nonce|dsn)(_|$)",
    re.IGNORECASE,
)
_URL_WITH_LOGIN = re.compile(r"://[^/\s]*@")
_FIRST = (
    re.compile(r"(\w*_)?(steps?|epoch|iter|iteration|it|batch)(_(idx|index|id|num|count))?"),
    re.compile(r"(group_|global_)?(src|dst|peer|source|dest|root|tag)(_rank)?"),
    re.compile(r"(\w*_)?rank|world_size"),
)
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python[\d.]+t?/(?!(site|dist)-packages/)|^<frozen ")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen ")


@lru_cache(maxsize=4096)
def in_library(file: str) -> bool:
    return bool(_LIBRARY.search(file))


@lru_cache(maxsize=4096)
def in_standard_library(file: str) -> bool:
    return bool(_STANDARD_LIBRARY.search(file))


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def mentions_secret(text: str) -> bool:
    """Free text has no name to judge it by, so each of its words counts as one."""
    return any(map(is_secret, re.findall(r"\w+", text))) or bool(_URL_WITH_LOGIN.search(text))


def is_short(number: int) -> bool:
    return bool(_INTEGER.fullmatch(str(number)))


def choose(frames: list[Frame], strings: bool) -> list[tuple[int, str, Value]]:
    """Frame index, name and value, in the order of the stack."""
    found = [
        (depth, name, value)
        for depth, frame in enumerate(frames)
        if not in_standard_library(frame.file)  # its numbers are file descriptors and flags
        for name, text in frame.locals.items()
        if (value := _value(text, strings)) is not None and not is_secret(name)
    ]
    if len(found) <= MAX_PER_THREAD:
        return found
    best = sorted(found, key=lambda each: (_priority(each[1]), in_library(frames[each[0]].file), -each[0]))
    # One name in every frame of a deep stack must not crowd out the other names.
    firsts = list({each[1]: each for each in reversed(best)}.values())
    useful = [each for each in best if each in firsts and _priority(each[1]) < len(_FIRST)]
    kept = list(dict.fromkeys(useful + best))[:MAX_PER_THREAD]
    return [each for each in found if each in kept]


def _priority(name: str) -> int:
    return next((index for index, names in enumerate(_FIRST) if names.fullmatch(name)), len(_FIRST))


def _value(text: str, strings: bool) -> Value | None:
    if text in ("True", "False"):
        return text == "True"
    if _INTEGER.fullmatch(text):
        return int(text)
    return text[1:].removesuffix('"') if strings and text.startswith('"') else None
