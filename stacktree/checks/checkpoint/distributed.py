"""`torch.distributed.checkpoint`: each rank's chunks in `__RANK_N.distcp`, and `.metadata`, written last."""

from __future__ import annotations

import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stacktree.checks import units
from stacktree.checks.checkpoint import numbers, safetensors, torch_file
from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.keys import last_name
from stacktree.checks.checkpoint.scan import BadFile, SavedTensor, Scan
from stacktree.checks.checkpoint.shards import path_inside
from stacktree.checks.result import CheckProblem
from stacktree.model.ranks import Members, RankSet
from stacktree.render.words import who
from stacktree.util.pickles import SafeUnpickler, memory_limit
from stacktree.util.words import count

_METADATA = re.compile(r"(?:__([0-9]{1,7}))?\.metadata")  # one for each rank, when they save without collectives
_SHARD = re.compile(r"__([0-9]{1,7})_[0-9]+\.distcp")


class Chunk(NamedTuple):
    start: int
    length: int
    key: str
    shape: tuple[int, ...] | None  # None: an object that is no tensor
    encoded: bool  # by an extension, such as compression

    @property
    def end(self) -> int:
        return self.start + self.length


class Metadata:
    """What the `.metadata` files say that the shards hold."""

    def __init__(self) -> None:
        self.tensors: dict[str, SavedTensor] = {}
        self.chunks: dict[Path, list[Chunk]] = defaultdict(list)
        self.stored: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)  # elements, by key and then by offsets

    def add(self, folder: Path, pickled: dict[str, Any]) -> None:
        shapes: dict[tuple[str, object], tuple[int, ...]] = {}
        for key, entry in pickled["state_dict_metadata"].items():
            if last_name(entry) != "TensorStorageMetadata":
                continue
            self.tensors[str(key)] = _tensor(str(key), entry.state)
            for chunk in entry.state["chunks"]:
                shapes[key, chunk.state["offsets"]] = chunk.state["sizes"]

        for index, storage in pickled["storage_data"].items():
            key = index.state["fqn"]
            offsets = index.state.get("offset")
            shape = shapes.get((key, offsets))
            location = storage.state
            encoded = bool(location.get("transform_descriptors"))
            chunk = Chunk(int(location["offset"]), int(location["length"]), str(key), shape, encoded)
            self.chunks[path_inside(folder, location["relative_path"])].append(chunk)
            if shape is not None:
                self.stored[key][offsets] = math.prod(shape)


def _tensor(key: str, entry: dict[str, Any]) -> SavedTensor:
    properties = entry["properties"].state
    dtype = last_name(properties["dtype"] if isinstance(properties, dict) else properties[0])
    shape = tuple(map(int, entry["size"]))
    return SavedTensor(key, dtype, shape, math.prod(shape) * numbers.item_size(dtype))


def belongs(path: Path) -> bool:
    """Return whether the file is named like a part of a distributed checkpoint."""
    return bool(_METADATA.fullmatch(path.name) or _SHARD.fullmatch(path.name))


def read(folder: Path, paths: Sequence[Path], scan: Scan) -> None:
    """Check a distributed checkpoint. `paths` are the folder's files that belong to the format."""
    scan.formats.add("distributed")
    metadata_paths = [path for path in paths if _METADATA.fullmatch(path.name)]
    if not metadata_paths:
        _read_unfinished(folder, paths, scan)
        return

    metadata = Metadata()
    for path in metadata_paths:
        with scan.catching_errors(path), scan.open(path) as file:
            metadata.add(folder, _unpickle(file, scan))

    for path, chunks in sorted(metadata.chunks.items()):
        chunks.sort(key=lambda chunk: chunk.start)
        with scan.catching_errors(path, rank_of(path.name)), scan.open(path) as file:
            _check_length(file, chunks)
            for part in _read_shard(file, chunks, scan):
                _add_non_finite(part, metadata, scan.name(path))
    _check_coverage(metadata, metadata_paths[0], scan)
    scan.tensors += metadata.tensors.values()


def rank_of(name: str) -> str:
    """Return the rank that wrote a shard, or an empty string for other files."""
    match = _SHARD.fullmatch(Path(name).name)
    return str(int(match[1])) if match else ""


def _unpickle(file: FileSlice, scan: Scan) -> Any:
    if file.at(file.size - 1, 1) != b".":  # the opcode that ends a pickle
        raise BadFile("truncated", f"is cut short at {units.size(file.size)}")
    with memory_limit(file.size):
        return SafeUnpickler(io.BufferedReader(file), scan.imports).load().state


def _check_length(file: FileSlice, chunks: list[Chunk]) -> None:
    lost = [chunk for chunk in chunks if chunk.end > file.size]
    if lost:
        full = units.size(lost[-1].end)
        share = f"{len(lost):,} of {count(len(chunks), 'chunk')} lost. The first belongs to {lost[0].key}"
        raise BadFile("truncated", f"is cut short at {units.size(file.size)} of {full}: {share}")


def _add_non_finite(part: SavedTensor, metadata: Metadata, shard_name: str) -> None:
    """Add the counts of one part to its whole tensor, which remembers the first shard that had any."""
    tensor = metadata.tensors.get(part.key)
    if tensor is None:
        return
    if part.nan or part.inf:
        tensor.nan += part.nan
        tensor.inf += part.inf
        tensor.file = tensor.file or shard_name


def _read_shard(file: FileSlice, chunks: list[Chunk], scan: Scan) -> list[SavedTensor]:
    """Return the parts of tensors that a shard holds.

    Each chunk is a torch file of its own, unless the tensors follow the other objects as one safetensors file.
    """
    if any(chunk.encoded for chunk in chunks):
        scan.notes.append("The chunks are compressed or encoded, so only their lengths were checked.")
        return []

    objects = [chunk for chunk in chunks if chunk.shape is None]
    objects_end = max((chunk.end for chunk in objects), default=0)
    if safetensors.recognises(file.at(objects_end, 9)):
        return safetensors.read(file.part(objects_end, file.size), scan)

    parts = []
    for chunk in chunks:
        parts += _read_chunk(file.part(chunk.start, chunk.length), chunk, scan)
    return parts


def _read_chunk(data: FileSlice, chunk: Chunk, scan: Scan) -> list[SavedTensor]:
    if chunk.shape is None and data.at(0, 4) != torch_file.ZIP_MAGIC:
        return []  # a planner may store any bytes
    try:
        parts = torch_file.read_zip(data, scan)
    except BadFile as error:
        raise BadFile("damaged", f"is damaged in its chunk of {chunk.key}") from error
    shapes = [part.shape for part in parts]
    if chunk.shape is not None and shapes != [chunk.shape]:
        raise BadFile(
            "damaged", f"and the metadata disagree on the shape of {chunk.key}. They may be from different saves"
        )
    for part in parts:
        part.key = chunk.key
    return parts


def _check_coverage(metadata: Metadata, path: Path, scan: Scan) -> None:
    for key, tensor in metadata.tensors.items():
        stored = sum(metadata.stored[key].values())
        needed = math.prod(tensor.shape)
        if stored < needed:
            scan.add_problem(
                "missing", path, f"lists chunks for only {stored:,} of the {needed:,} values of {key}", key=key
            )


def _read_unfinished(folder: Path, shards: Sequence[Path], scan: Scan) -> None:
    """Report a save that has no metadata. It cannot be loaded, but its shards tell which rank the others waited for."""
    for path in shards:
        with scan.catching_errors(path, rank_of(path.name)), scan.open(path) as file:
            if file.at(0, 4) == torch_file.ZIP_MAGIC and not torch_file.ends_as_zip(file):
                raise BadFile("truncated", f"is cut short at {units.size(file.size)}")
    ranks = RankSet(int(rank_of(path.name)) for path in shards)
    absent = RankSet.below(ranks.spans[-1][1]) - ranks
    if absent:
        message = f"{who(Members(absent)).capitalize()} wrote no shard."
        scan.problems.append(CheckProblem("missing", message, ranks=str(absent), file=scan.name(folder)))
    message = f"is missing, so the save never finished. The folder has shards from {who(Members(ranks))}"
    scan.add_problem("missing", folder / ".metadata", message)
