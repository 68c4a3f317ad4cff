"""Bytes to text, for every file that a user gives us."""

from __future__ import annotations

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAMPLE_BYTES = 4096


def encoding_of(data: bytes) -> str:
    """Return the encoding of the text that begins with these bytes. With stray bytes, a log is still UTF-8."""
    from charset_normalizer import from_bytes  # late: it takes 50 ms, and most commands read no file

    match = from_bytes(data[:_SAMPLE_BYTES], cp_isolation=_UNICODE, preemptive_behaviour=False).best()
    return match.encoding if match else "utf_8"


def decode(data: bytes, errors: str = "replace") -> str:
    """Return the text, without a byte order mark."""
    return data.decode(encoding_of(data), errors).removeprefix("\ufeff")
