"""What the scan of a checkpoint found, as a result."""

from __future__ import annotations

import math
from collections import defaultdict

from stacktree.checks import units
from stacktree.checks.checkpoint import distributed
from stacktree.checks.checkpoint.scan import SavedTensor, Scan
from stacktree.checks.result import CheckProblem, Result
from stacktree.util.words import count, listing

_MAX_ROWS = 8
_TITLES = {"torch": "torch", "torch-legacy": "legacy torch", "safetensors": "safetensors", "distributed": "distributed"}
_USUAL_MODULES = ("torch", "collections", "_codecs", "numpy", "pathlib")
_USUAL_BUILTINS = ("set", "frozenset", "complex", "bytearray", "slice", "dict", "list", "int", "float", "getattr")


def summarise(name: str, scan: Scan) -> Result:
    non_finite = [_non_finite_problem(tensor, scan) for tensor in scan.tensors if _is_bad(tensor)]
    problems = scan.problems + non_finite
    return Result(
        check="checkpoint",
        scope=_scope(name, scan, passed=not problems),
        problems=problems,
        notes=_notes(scan),
        next_steps=_advice(problems),
        table=_table(scan.tensors),
        details={
            "path": name,
            "formats": sorted(scan.formats),
            "bytes": sum(scan.sizes.values()),
            "files": scan.sizes,
            "imports": sorted(scan.imports),
            "tensors": scan.tensors,
        },
    )


def _scope(name: str, scan: Scan, passed: bool) -> str:
    facts = []
    if scan.formats:
        formats = " and ".join(_TITLES[format] for format in sorted(scan.formats))
        facts.append(f"{formats} checkpoint")
    if scan.tensors or passed:
        facts.append(count(len(scan.tensors), "tensor"))
    facts.append(units.size(sum(scan.sizes.values())))

    scope = f"{name}: {', '.join(facts)}"
    if len(scan.sizes) > 1:
        scope += f" in {len(scan.sizes):,} files"
    if passed:
        scope += "; complete, no NaN or infinity"
    return scope


def _advice(problems: list[CheckProblem]) -> list[str]:
    kinds = {problem.kind for problem in problems}
    if kinds <= {"unreadable", "unknown-format"}:  # these do not show that the checkpoint is damaged
        return []
    return ["Do not resume from this checkpoint. Check the previous one."]


def _is_bad(tensor: SavedTensor) -> bool:
    """Return whether its values fail the check. An infinite scalar passes: "the best loss so far" begins as one."""
    if tensor.nan:
        return True
    return tensor.inf > 0 and math.prod(tensor.shape) > 1


def _non_finite_problem(tensor: SavedTensor, scan: Scan) -> CheckProblem:
    counts = []
    if tensor.nan:
        counts.append(count(tensor.nan, "NaN"))
    if tensor.inf:
        counts.append(count(tensor.inf, "infinity", "infinities"))
    values = count(math.prod(tensor.shape), "value")
    message = f"{tensor.key or 'The tensor'} has {' and '.join(counts)} among its {values}"

    rank = distributed.rank_of(tensor.file)
    if rank:
        message += f", first in {tensor.file} (rank {rank})"
    elif len(scan.sizes) > 1:
        message += f", in {tensor.file}"
    return CheckProblem("non-finite", f"{message}.", ranks=rank, file=tensor.file, key=tensor.key)


def _notes(scan: Scan) -> list[str]:
    notes = list(dict.fromkeys(scan.notes))
    infinite = [tensor for tensor in scan.tensors if tensor.inf]
    scalars = [tensor.key for tensor in infinite if not _is_bad(tensor)]
    if scalars:
        notes.append(f"These scalars are infinite, which may be intended: {listing(scalars)}.")
    unusual = sorted(filter(_is_unusual_import, scan.imports))
    if unusual:
        notes.append(f"Loading it would call {listing(unusual)}. Nothing in it was run here.")
    return notes


def _is_unusual_import(name: str) -> bool:
    module, _, rest = name.partition(".")
    if module in ("builtins", "__builtin__"):
        return rest not in _USUAL_BUILTINS
    return module not in _USUAL_MODULES


def _table(tensors: list[SavedTensor]) -> list[tuple[str, ...]]:
    """Return a row for each tensor if they are few, otherwise for each first word of their keys."""
    if not tensors:
        return []
    header = ("key", "shape", "dtype", "size")
    if len(tensors) <= _MAX_ROWS:
        return [header, *map(_tensor_row, tensors)]

    groups = defaultdict(list)
    for tensor in tensors:
        groups[tensor.key.partition(".")[0]].append(tensor)
    rows: list[tuple[str, ...]] = []
    others = []
    for word, group in groups.items():
        if len(rows) < _MAX_ROWS:
            rows.append(_group_row(f"{word}.*", group))
        else:
            others += group
    if others:
        rows.append(_group_row("(others)", others))
    return [header, *rows]


def _tensor_row(tensor: SavedTensor) -> tuple[str, ...]:
    shape = " x ".join(map(str, tensor.shape)) or "scalar"
    return tensor.key or "(tensor)", shape, tensor.dtype, units.size(tensor.bytes)


def _group_row(name: str, group: list[SavedTensor]) -> tuple[str, ...]:
    if len(group) == 1:
        return _tensor_row(group[0])
    dtypes = sorted({tensor.dtype for tensor in group})
    size = sum(tensor.bytes for tensor in group)
    return name, count(len(group), "tensor"), ", ".join(dtypes), units.size(size)
