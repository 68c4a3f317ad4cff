"""Where each release of CPython keeps its fields, in bytes, on x86-64 with the GIL."""

from __future__ import annotations

from typing import NamedTuple


class PythonLayout(NamedTuple):
    """The defaults are those of Python 3.9."""

    minor: int = 9
    runtime_interpreter: int = 40  # the main one
    interpreter_threads: int = 8
    interpreter_modules: int = 856
    interpreter_sys: int = 872
    thread_frame: tuple[int, ...] = (24,)  # the pointers to follow
    thread_handling: int = 144  # `exc_info`
    handling_value: int = 8
    handling_previous: int = 24
    frame_previous: int = 24
    frame_code: int = 32
    frame_globals: int = 48
    frame_locals: int = 360
    frame_owner: int = 0  # 0: every frame is a function's
    code_names: tuple[int, ...] = (72, 88, 80)  # the tuples that name a frame's locals, in order
    code_file: int = 104
    code_function: int = 112
    code_first_line: int = 40
    code_lines: int = 120
    type_shared_keys: int = 864
    ascii_data: int = 48
    wide_data: int = 72
    tuple_items: int = 24
    exception_traceback: int = 32


_3_9 = PythonLayout()
_3_10 = _3_9._replace(minor=10, frame_locals=352, type_shared_keys=872)
_3_11 = _3_10._replace(
    minor=11,
    runtime_interpreter=48,
    interpreter_threads=16,
    interpreter_modules=888,
    interpreter_sys=904,
    thread_frame=(56, 8),
    thread_handling=120,
    handling_value=0,
    handling_previous=8,
    frame_previous=48,
    frame_globals=8,
    frame_locals=72,
    code_names=(96,),
    code_file=112,
    code_function=120,
    code_first_line=72,
    code_lines=136,
    exception_traceback=40,
)
_3_12 = _3_11._replace(
    minor=12,
    interpreter_threads=72,
    interpreter_modules=944,
    interpreter_sys=352,
    thread_frame=(56, 0),
    thread_handling=104,
    frame_previous=8,
    frame_code=0,
    frame_globals=24,
    frame_owner=70,
    code_first_line=68,
    type_shared_keys=880,
    ascii_data=40,
    wide_data=56,
)
_3_13 = _3_12._replace(
    minor=13,
    runtime_interpreter=640,
    interpreter_threads=7344,
    interpreter_modules=7656,
    interpreter_sys=7640,
    thread_frame=(72,),
    thread_handling=120,
)
_3_14 = _3_13._replace(
    minor=14,
    runtime_interpreter=816,
    interpreter_modules=7688,
    interpreter_sys=7672,
    frame_locals=80,
    frame_owner=74,
    tuple_items=32,
)

LAYOUTS = {layout.minor: layout for layout in (_3_9, _3_10, _3_11, _3_12, _3_13, _3_14)}
