"""One file, of whatever format its first bytes show."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from stacktree.checks.checkpoint import safetensors, torch_file
from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.scan import BadFile, SavedTensor, Scan

_HEAD = 64
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"<": "a web page or XML. A download may have failed",
    b"\x80": "a plain pickle, not a file that torch.save wrote",
    bytes(16): "all zeros at its start. The write may never have reached the disk",
}


def read(path: Path, scan: Scan) -> set[str] | None:
    """Check one file. Return its keys, or None if it is broken."""
    with scan.catching_errors(path), scan.open(path) as file:
        format, reader = identify(file)
        scan.formats.add(format)
        tensors = reader(file, scan)
        for tensor in tensors:
            tensor.file = scan.name(path)
        scan.tensors += tensors
        return {tensor.key for tensor in tensors}
    return None


def identify(file: FileSlice) -> tuple[str, Callable[[FileSlice, Scan], list[SavedTensor]]]:
    """Return the name of the file's format and the function that reads it."""
    head = file.at(0, _HEAD)
    if safetensors.recognises(head):
        return "safetensors", safetensors.read
    if head.startswith(torch_file.ZIP_MAGIC):
        return "torch", torch_file.read_zip
    if torch_file.LEGACY_MAGIC in head:
        return "torch-legacy", torch_file.read_legacy
    if len(head) < 16:
        raise BadFile("truncated", f"is cut short at {len(head)} bytes" if head else "is empty")
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise BadFile("unknown-format", f"is {description}")
    raise BadFile("unknown-format", "is neither a torch file nor a safetensors file")
