"""From a path to a result: find the files, read each, and sum up."""

from __future__ import annotations

import math
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from stacktree.checks import units
from stacktree.checks.checkpoint import distributed, files, shards
from stacktree.checks.checkpoint.contents import Contents, Tensor
from stacktree.checks.result import Problem, Result
from stacktree.model.errors import StacktreeError
from stacktree.util.words import count, listing

ROWS = 8  # the most that the table shows
_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".pth.tar")
_TITLES = {"torch": "torch", "torch-legacy": "legacy torch", "safetensors": "safetensors", "distributed": "distributed"}
_USUAL_MODULES = ("torch", "collections", "_codecs", "numpy", "pathlib")
_USUAL_BUILTINS = ("set", "frozenset", "complex", "bytearray", "slice", "dict", "list", "int", "float", "getattr")


def survey(progress: Callable[[str], None], name: str) -> Result:
    path = Path(name)
    progress(f"opening {name}")
    try:
        folder = stat.S_ISDIR(os.stat(name).st_mode)
    except OSError as error:
        raise StacktreeError(f"Cannot read {name}: {error.strerror}.", "Give a checkpoint file or folder.") from error
    contents = Contents(path if folder else path.parent, _seldom(progress))
    if folder:
        _read_tree(path, contents)
    elif distributed.belongs(path):
        distributed.read(path.parent, sorted(filter(distributed.belongs, path.parent.iterdir())), contents)
    elif path.name.endswith(shards.INDEX_SUFFIX):
        shards.read_index(path, contents)
    else:
        files.read(path, contents)
    return _result(name, contents)


def _seldom(progress: Callable[[str], None]) -> Callable[[str], None]:
    last, due = "", 0.0

    def tell(doing: str) -> None:
        nonlocal last, due
        if doing != last or time.monotonic() > due:
            last, due = doing, time.monotonic() + 0.1
            progress(doing)

    return tell


def _read_tree(root: Path, contents: Contents) -> None:
    def unreadable(error: OSError) -> None:
        contents.complain("unreadable", Path(error.filename), f"cannot be read: {error.strerror}")

    for folder, subfolders, names in os.walk(root, onerror=unreadable):
        contents.progress(f"listing {folder}")
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        _read_folder(Path(folder), [Path(folder, name) for name in sorted(names) if name[:2] != "._"], contents)
    if not contents.sizes and not contents.problems:
        kinds = ", ".join(f"*{suffix}" for suffix in (*_SUFFIXES, ".distcp"))
        contents.problems.append(Problem("missing", f"The folder holds no checkpoint file ({kinds})."))


def _read_folder(folder: Path, paths: list[Path], contents: Contents) -> None:
    if parts := list(filter(distributed.belongs, paths)):
        distributed.read(folder, parts, contents)
    covered: set[Path] = set()
    for index in (path for path in paths if path.name.endswith(shards.INDEX_SUFFIX)):
        covered |= shards.read_index(index, contents)
    loose = shards.whole_series(path for path in paths if path.name.endswith(_SUFFIXES) and path not in covered)
    for path in (path for path in loose if path not in covered):
        files.read(path, contents)


def _result(name: str, contents: Contents) -> Result:
    size = sum(contents.sizes.values())
    problems = contents.problems + [_non_finite(tensor, contents) for tensor in contents.tensors if _is_bad(tensor)]
    facts = []
    if contents.formats:
        formats = " and ".join(_TITLES[format] for format in sorted(contents.formats))
        facts.append(f"{formats} checkpoint")
    if contents.tensors or not problems:
        facts.append(count(len(contents.tensors), "tensor"))
    in_files = f" in {len(contents.sizes):,} files" if len(contents.sizes) > 1 else ""
    facts.append(units.size(size) + in_files)
    return Result(
        check="checkpoint",
        scope=f"{name}: {', '.join(facts)}" + ("" if problems else "; whole and finite"),
        problems=problems,
        notes=list(dict.fromkeys(contents.notes)) + _notes(contents),
        next_steps=["Do not resume from it; check the checkpoint before it."] if _is_spoilt(problems) else [],
        table=_table(contents.tensors),
        details={
            "path": name,
            "formats": sorted(contents.formats),
            "bytes": size,
            "files": contents.sizes,
            "imports": sorted(contents.imports),
            "tensors": contents.tensors,
        },
    )


def _is_spoilt(problems: list[Problem]) -> bool:
    return any(problem.kind not in ("unreadable", "unknown-format") for problem in problems)


def _is_bad(tensor: Tensor) -> bool:
    """A lone infinity is how "the best loss so far" begins."""
    return bool(tensor.nan or (tensor.inf and math.prod(tensor.shape) > 1))


def _non_finite(tensor: Tensor, contents: Contents) -> Problem:
    counts = [count(n, *words) for n, *words in ((tensor.nan, "NaN"), (tensor.inf, "infinity", "infinities")) if n]
    rank = distributed.rank_of(tensor.file)
    where = f", first in {tensor.file} (rank {rank})" if rank else f", in {tensor.file}" * (len(contents.sizes) > 1)
    among = count(math.prod(tensor.shape), "value")
    message = f"{tensor.key or 'The tensor'} has {' and '.join(counts)} among its {among}{where}."
    return Problem("non-finite", message, ranks=rank, file=tensor.file, key=tensor.key)


def _notes(contents: Contents) -> list[str]:
    lone = [tensor.key for tensor in contents.tensors if tensor.inf and not _is_bad(tensor)]
    foreign = sorted(filter(_is_foreign, contents.imports))
    return [
        *([f"Infinite scalars, which may be meant: {listing(lone)}."] if lone else []),
        *([f"Loading it would call {listing(foreign)}. Nothing in it was run here."] if foreign else []),
    ]


def _is_foreign(name: str) -> bool:
    module, _, rest = name.partition(".")
    return rest not in _USUAL_BUILTINS if module in ("builtins", "__builtin__") else module not in _USUAL_MODULES


def _table(tensors: list[Tensor]) -> list[tuple[str, ...]]:
    """A row for each tensor if they are few, otherwise for each first word of their keys."""
    groups = defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.key.partition(".")[0] if len(tensors) > ROWS else str(index)].append(tensor)
    listed = list(groups.items())
    rows = [_row(f"{word}.*", group) for word, group in listed[:ROWS]]
    if rest := [tensor for _, group in listed[ROWS:] for tensor in group]:
        rows.append(_row("(others)", rest))
    return [("key", "shape", "dtype", "size"), *rows] if rows else []


def _row(name: str, group: list[Tensor]) -> tuple[str, ...]:
    dtypes, size = ", ".join(sorted({each.dtype for each in group})), units.size(sum(each.bytes for each in group))
    if len(group) > 1:
        return name, count(len(group), "tensor"), dtypes, size
    return group[0].key or "(tensor)", " x ".join(map(str, group[0].shape)) or "scalar", dtypes, size
