"""A model split over several files, as Hugging Face's libraries save it: numbered shards and an index of their keys."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from stacktree.checks.checkpoint import files
from stacktree.checks.checkpoint.scan import BadFile, Scan
from stacktree.util.words import count

INDEX_SUFFIX = ".index.json"
_NUMBERED = re.compile(r"(.*\D)([0-9]{1,5})-of-([0-9]{1,5})(\.\w+)")


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def read_index(path: Path, scan: Scan) -> set[Path]:
    """Check the shards that an index names, and return their paths."""
    shards: dict[Path, list[str]] = {}
    with scan.catching_errors(path), scan.open(path) as file:
        shards = _keys_by_shard(path.parent, file.read())
    for shard, keys in shards.items():
        _read_shard(shard, keys, scan)
    return set(shards)


def _read_shard(shard: Path, keys: list[str], scan: Scan) -> None:
    if not shard.exists() and not shard.is_symlink():
        scan.add_problem("missing", shard, f"is missing. It should hold {_brief(keys)}")
        return
    found = files.read(shard, scan)
    if found is None:
        return
    lost = [key for key in keys if key not in found]
    if lost:
        scan.add_problem("missing", shard, f"lacks {_brief(lost)}, which the index lists for this file", key=lost[0])


def _keys_by_shard(folder: Path, index: bytes) -> dict[Path, list[str]]:
    try:
        document = json.loads(index)
    except ValueError as error:
        raise BadFile("damaged", f"is cut short or not JSON ({error})") from None
    shards = defaultdict(list)
    for key, name in _weight_map(document).items():
        shards[path_inside(folder, name)].append(key)
    if not shards:
        raise BadFile("damaged", "has no weight_map from keys to file names")
    return dict(sorted(shards.items()))


def _weight_map(document: object) -> dict[str, str]:
    """Return the file name of each key, or nothing if the document is no index."""
    try:
        return msgspec.convert(document, _ShardIndex).weight_map
    except msgspec.ValidationError:
        return {}


def path_inside(folder: Path, name: str) -> Path:
    """Return the path of a file that a checkpoint names. It must not lead out of the checkpoint's folder."""
    leads_out = Path(name).is_absolute() or ".." in Path(name).parts
    if leads_out or "\0" in name:
        raise BadFile("damaged", f"names a file outside its folder: {name}")
    return folder / name


def _brief(keys: list[str]) -> str:
    if len(keys) == 1:
        return keys[0]
    return f"{keys[0]} and {count(len(keys) - 1, 'more tensor')}"


def whole_series(paths: Iterable[Path]) -> list[Path]:
    """Return the paths, and the other files that a name such as `model-00001-of-00004.safetensors` implies."""
    found = set(paths)
    series = defaultdict(set)
    for path in found:
        if match := _NUMBERED.fullmatch(path.name):
            stem, digits, total, suffix = match.groups()
            series[path.parent, stem, len(digits), total, suffix].add(int(digits))

    for (folder, stem, width, total, suffix), seen in series.items():
        first = 0 if 0 in seen else 1
        for number in range(first, first + int(total)):
            found.add(folder / f"{stem}{number:0{width}}-of-{total}{suffix}")
    return sorted(found)
