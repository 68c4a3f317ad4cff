"""Finding secrets by their name or their shape, and masking them. Reports are passed around."""

from __future__ import annotations

import re
from functools import lru_cache

MASK = "***"

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_ANYWHERE = r"passw|passphrase|secret|credential|apikey|authkey|accesskey|(?:access|api|auth)token|authorization|cookie"
_WORDS = r"token|key|pin|otp|auth|pwd|salt|nonce|dsn"
_SECRET_NAME = re.compile(rf"{_ANYWHERE}|private|(?:^|_)(?:{_WORDS})(?:_|$)")
# In text only the last word counts, or `KeyError: 'loss'` and `pin_memory=1` would be masked.
_NAMES_A_SECRET = re.compile(rf"{_ANYWHERE}|(?:^|_)(?:{_WORDS}|pass|login|sig|signature)$")

_STRING = r"""(?:"(?:[^"\\]|\\.)*(?:"|$)|'(?:[^'\\]|\\.)*(?:'|$))"""  # the text may have been cut inside it
_LITERAL = re.compile(_STRING)
# A name and what joins it to its value: `token=`, `"token": `, `["TOKEN"] = `, `token: str = `, `--token `.
_NAME = re.compile(r"""(?<![\w-])(?P<name>[\w-]+)(?P<joint>["']\]? *(?:=+|[:,]) *|: str = | *(?:=+|:(?!:)) *| +|\()""")
_WORD_VALUE = re.compile(rf"(?:(?:Bearer|Basic|[Tt]oken) +)?(?:[bfr]?{_STRING}|[^\s\"'&]+)")
_CODE_VALUE = re.compile(rf"[bfr]?{_STRING}|\d{{4,}}|\((?:{_STRING}|[^()\"'])*")

_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s:/@\"']*:(?P<secret>[^\s\"']+)@",
        r"://[^\s:/@\"']*:(?P<secret>[^\s\d/\"'{][^\s/@\"']*)$",  # cut before its host
        r"://(?P<secret>[^\s:/@\"']+)@",
        r"\bBearer +(?P<secret>[\w.~+/=-]{8,})",
        rf"\bsshpass +-p *(?P<secret>{_STRING}|\S+)",
        r"\bcurl .*?(?:-u|--user)[ =]*[\"']?[^\s:]+:(?P<secret>[^\s\"']+)",
        r"\b(?:hf_|gh[opsur]_|github_pat_|glpat-|sk-|xox[abeprs]-|nvapi-|pypi-|AKIA|ASIA|AIza)"
        r"(?=[\w-]*?[A-Z0-9])(?P<secret>[\w-]{16,})",
        r"\b(?P<secret>eyJ[\w-]{8,}\.[\w.-]{8,})",  # a JSON web token
        # A long run of letters with several digits. C++ symbols begin with _Z.
        r"(?<![A-Za-z0-9])(?!(?<=_)Z)(?=(?:[A-Za-z]*[0-9]){3})(?![0-9]+\b)(?P<secret>[A-Za-z0-9]{24,})",
    )
]


def _snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).replace("-", "_").lower()


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Return whether a variable with this name may hold a secret."""
    return bool(_SECRET_NAME.search(_snake_case(name)))


def mentions_secret(text: str) -> bool:
    """Return whether free text may hold a secret. It has no name to judge it by, so each word counts as one."""
    return any(map(is_secret, re.findall(r"\w+", text))) or masked(text) != text


@lru_cache(maxsize=4096)
def masked(text: str) -> str:
    """Return a log line or a command line without its secrets."""
    return _without_values(_without_shapes(text), in_code=False)


@lru_cache(maxsize=4096)
def masked_code(statement: str) -> str:
    """Return a Python statement without its secrets. `token=args.token` holds none, and stays."""
    statement = _without_values(statement, in_code=True)
    return _without_shapes(_LITERAL.sub(_masked_literal, statement))


def _masked_literal(literal: re.Match[str]) -> str:
    quote, text = literal[0][0], literal[0][1:]
    if text.endswith(quote):
        return quote + masked(text[:-1]) + quote
    return quote + masked(text)


def _without_shapes(text: str) -> str:
    for shape in _SHAPES:
        text = shape.sub(_with_mask, text)
    return text


def _with_mask(found: re.Match[str]) -> str:
    start, end = found.span("secret")
    return found.string[found.start() : start] + MASK + found.string[end : found.end()]


def _without_values(text: str, in_code: bool) -> str:
    """Return the text with a mask for each value that follows the name of a secret."""
    kept, position = [], 0
    for name in _NAME.finditer(text):
        value = _value_of(name, in_code) if name.start() >= position else None
        if value:
            kept += [text[position : value.start()], _mask_for(value[0])]
            position = value.end()
    return "".join(kept) + text[position:]


def _value_of(name: re.Match[str], in_code: bool) -> re.Match[str] | None:
    if not _NAMES_A_SECRET.search(_snake_case(name["name"])):
        return None
    if name["joint"].isspace() and not name["name"].startswith("--"):
        return None
    if name["joint"] == "(":  # a call, whose brackets are the value
        return _CODE_VALUE.match(name.string, name.end() - 1)
    return (_CODE_VALUE if in_code else _WORD_VALUE).match(name.string, name.end())


def _mask_for(value: str) -> str:
    """Return the mask for a value. Quotes stay, so that the line can still be parsed."""
    if value.startswith("(") or _LITERAL.search(value):
        return _LITERAL.sub(lambda literal: literal[0][0] + MASK + literal[0][0], value)
    return MASK
