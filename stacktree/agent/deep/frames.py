"""Native frames in a form that is the same on every rank, and short enough to read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import dropwhile
from typing import NamedTuple

UNKNOWN = "??"  # stands for a run of frames without symbols
_INTERPRETER = re.compile(r"(lib|platform-)?python[\d.]*[a-z]?(\.so[\d.]*)?")
_INTERPRETER_WAITS = re.compile(r"PyThread_acquire_lock\w*|take_gil|time_sleep")
_GLUE = re.compile(
    r"pybind11::(cpp_function|detail)::.*|std::(_Function_handler|_Function_base|function|thread::_State_impl)::.*"
    r"|c10::(impl|Dispatcher|KernelFunction|BoxedKernel)::.*|ffi_\w+|_start|__libc_start_\w+|start_thread|_*clone3?"
    r"|execute_native_thread_routine"
)
_SYSTEM = re.compile(r"lib(c|pthread|stdc\+\+)[.-].*")
_DECORATION = re.compile(
    r"\(anonymous namespace\)::|<<<.*>>>| ?\[(clone|abi)[^]]*]|@.*"
    r"|\.(part|isra|constprop|cold|lto_priv|llvm|localalias)\b.*"
)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')  # among the values of a kernel's arguments
_OPERATOR = re.compile(r"operator ?(\(\)|<<=?|>>=?|<=>|[<>]=?|->)")
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^()]*\)")
_UNCLOSED_BRACKET = re.compile(r"[(<].*| \[.*")  # the line was cut or wrapped
_QUALIFIER = re.compile(r" (const|volatile|&+)(?=::| |$)")


class NativeFrame(NamedTuple):
    function: str
    file: str = ""
    line: int = 0
    kind: str = "native"


def name(symbol: str) -> str:
    """Return `c10d::Work::wait`, without return type, template arguments and parameters, which can hold secrets."""
    if symbol.startswith(("0x", "?")):
        return UNKNOWN
    text = _STRING.sub("", symbol[:20000])
    text = _DECORATION.sub("", text)
    text = _OPERATOR.sub("operator", text)
    removed = 1
    while removed:
        text, removed = _INNERMOST_BRACKETS.subn("", text)
    text = _UNCLOSED_BRACKET.sub("", text)
    words = _QUALIFIER.sub("", text).split()
    if "operator" in text:
        return " ".join(dropwhile(lambda word: "operator" not in word, words))[:200]
    return words[-1][:200] if words else UNKNOWN


def library(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(" (deleted)")


def tidy(frames: Iterable[NativeFrame]) -> list[NativeFrame]:
    """Return the frames without the interpreter's internals, glue code, and repeats of an unknown frame.

    Both lists have the outermost frame first.
    """
    kept: list[NativeFrame] = []
    for frame in dropwhile(_starts_the_thread, frames):
        is_repeat = frame.function == UNKNOWN and kept[-1:] == [frame]
        is_useless = is_repeat or _is_noise(frame)
        if frame.kind == "python" or not is_useless:
            kept.append(frame)
    if _ends_in_system_helper(kept):
        kept.pop()
    return kept


def _ends_in_system_helper(frames: list[NativeFrame]) -> bool:
    """Which of its own helpers the C library shows last depends on its debug symbols."""
    if len(frames) < 2 or frames[-2].kind == "python":
        return False
    return frames[-1].function == UNKNOWN and bool(_SYSTEM.fullmatch(frames[-1].file))


def _starts_the_thread(frame: NativeFrame) -> bool:
    return frame.kind != "python" and (_is_noise(frame) or bool(_SYSTEM.fullmatch(frame.file)))


def _is_noise(frame: NativeFrame) -> bool:
    if _INTERPRETER.fullmatch(frame.file):
        return not _INTERPRETER_WAITS.fullmatch(frame.function)
    return bool(_GLUE.fullmatch(frame.function)) or frame.file.startswith(("libffi", "_ctypes."))


def below_python(frames: list[NativeFrame]) -> list[NativeFrame]:
    """Return those of a debugger's frames that the innermost Python frame has called."""
    evaluations = [depth for depth, frame in enumerate(frames) if frame.function.startswith("_PyEval_EvalFrame")]
    return frames[evaluations[-1] + 1 :] if evaluations else frames
