"""A model split over several files, as Hugging Face's libraries save it: numbered shards and an index of their keys."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from stacktree.checks.checkpoint import files
from stacktree.checks.checkpoint.contents import Broken, Contents
from stacktree.util.words import count

INDEX_SUFFIX = ".index.json"
_NUMBERED = re.compile(r"(.*\D)([0-9]{1,5})-of-([0-9]{1,5})(\.\w+)")


def read_index(path: Path, contents: Contents) -> set[Path]:
    """Returns the shards that it covers."""
    shards: dict[Path, list[str]] = {}
    with contents.blaming(path), contents.open(path) as file:
        shards = _shards(path.parent, file.read())
    for shard, keys in shards.items():
        if not shard.exists() and not shard.is_symlink():
            contents.complain("missing", shard, f"is missing, and with it {_some(keys)}")
        elif (found := files.read(shard, contents)) is not None and (lost := [k for k in keys if k not in found]):
            contents.complain("missing", shard, f"lacks {_some(lost)}, which the index puts there", key=lost[0])
    return set(shards)


def _shards(folder: Path, index: bytes) -> dict[Path, list[str]]:
    try:
        document = json.loads(index)
    except ValueError as error:
        raise Broken("damaged", f"is cut short or not JSON ({error})") from None
    weights = document.get("weight_map") if isinstance(document, dict) else None
    if not weights or not isinstance(weights, dict) or not all(isinstance(name, str) for name in weights.values()):
        raise Broken("damaged", "has no weight_map from keys to file names")
    shards = defaultdict(list)
    for key, name in weights.items():
        shards[inside(folder, name)].append(key)
    return dict(sorted(shards.items()))


def inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
        raise Broken("damaged", f"names a file outside its folder: {name}")
    return folder / name


def _some(keys: list[str]) -> str:
    return keys[0] if len(keys) == 1 else f"{keys[0]} and {count(len(keys) - 1, 'more tensor')}"


def whole_series(paths: Iterable[Path]) -> list[Path]:
    """With the other files that names such as `model-00001-of-00004.safetensors` imply."""
    found, series = set(paths), defaultdict(set)
    for path in found:
        if match := _NUMBERED.fullmatch(path.name):
            series[path.parent, match[1], len(match[2]), match[3], match[4]].add(int(match[2]))
    for (folder, stem, digits, total, suffix), seen in series.items():
        first = 0 if 0 in seen else 1
        found |= {folder / f"{stem}{n:0{digits}}-of-{total}{suffix}" for n in range(first, first + int(total))}
    return sorted(found)
