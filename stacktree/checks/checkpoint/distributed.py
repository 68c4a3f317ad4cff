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
from stacktree.checks.checkpoint.contents import Broken, Contents, Tensor, Window
from stacktree.checks.checkpoint.keys import last_name
from stacktree.checks.checkpoint.shards import inside
from stacktree.checks.result import Problem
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


class Catalogue:
    """What the metadata promises."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.chunks: dict[Path, list[Chunk]] = defaultdict(list)
        self.pieces: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)  # key, offsets: elements stored

    def add(self, folder: Path, metadata: dict[str, Any]) -> None:
        shapes: dict[tuple[str, object], tuple[int, ...]] = {}
        for key, entry in metadata["state_dict_metadata"].items():
            if last_name(entry) == "TensorStorageMetadata":
                self.tensors[str(key)] = _tensor(str(key), entry.state)
                shapes |= {(key, chunk.state["offsets"]): chunk.state["sizes"] for chunk in entry.state["chunks"]}
        for index, place in metadata["storage_data"].items():
            key, offsets, where = index.state["fqn"], index.state.get("offset"), place.state
            shape, encoded = shapes.get((key, offsets)), bool(where.get("transform_descriptors"))
            chunk = Chunk(int(where["offset"]), int(where["length"]), str(key), shape, encoded)
            self.chunks[inside(folder, where["relative_path"])].append(chunk)
            if shape is not None:
                self.pieces[key][offsets] = math.prod(shape)


def _tensor(key: str, entry: dict[str, Any]) -> Tensor:
    properties = entry["properties"].state
    dtype = last_name(properties["dtype"] if isinstance(properties, dict) else properties[0])
    shape = tuple(map(int, entry["size"]))
    return Tensor(key, dtype, shape, math.prod(shape) * numbers.item_size(dtype))


def belongs(path: Path) -> bool:
    return bool(_METADATA.fullmatch(path.name) or _SHARD.fullmatch(path.name))


def read(folder: Path, paths: Sequence[Path], contents: Contents) -> None:
    """`paths` are the folder's files that belong to the format."""
    contents.formats.add("distributed")
    indexes = [path for path in paths if _METADATA.fullmatch(path.name)]
    if not indexes:
        _read_unfinished(folder, paths, contents)
        return
    catalogue = Catalogue()
    for path in indexes:
        with contents.blaming(path), contents.open(path) as file:
            catalogue.add(folder, _unpickled(file, contents))
    for path, chunks in sorted(catalogue.chunks.items()):
        with contents.blaming(path, rank_of(path.name)), contents.open(path) as file:
            _read_shard(file, sorted(chunks, key=lambda chunk: chunk.start), catalogue, contents.name(path), contents)
    _check_coverage(catalogue, indexes[0], contents)
    contents.tensors += catalogue.tensors.values()


def rank_of(name: str) -> str:
    """The writer of a shard; empty for other files."""
    match = _SHARD.fullmatch(Path(name).name)
    return str(int(match[1])) if match else ""


def _unpickled(file: Window, contents: Contents) -> Any:
    if file.at(file.size - 1, 1) != b".":  # the opcode that ends a pickle
        raise Broken("truncated", f"is cut short at {units.size(file.size)}")
    with memory_limit(file.size):
        return SafeUnpickler(io.BufferedReader(file), contents.imports).load().state


def _read_shard(file: Window, chunks: list[Chunk], catalogue: Catalogue, name: str, contents: Contents) -> None:
    if lost := [chunk for chunk in chunks if chunk.start + chunk.length > file.size]:
        full = units.size(lost[-1].start + lost[-1].length)
        share = f"{len(lost):,} of {count(len(chunks), 'chunk')} lost, from {lost[0].key}"
        raise Broken("truncated", f"is cut short at {units.size(file.size)} of {full}: {share}")
    if any(chunk.encoded for chunk in chunks):
        contents.notes.append("The chunks are compressed or encoded, so only their lengths were checked.")
        return
    for part in _parts(file, chunks, contents):
        if (tensor := catalogue.tensors.get(part.key)) and (part.nan or part.inf):
            tensor.nan, tensor.inf, tensor.file = tensor.nan + part.nan, tensor.inf + part.inf, tensor.file or name


def _parts(file: Window, chunks: list[Chunk], contents: Contents) -> list[Tensor]:
    """Each chunk is a torch file of its own, unless the tensors follow the objects as one safetensors file."""
    start = max((chunk.start + chunk.length for chunk in chunks if chunk.shape is None), default=0)
    if safetensors.recognises(file.at(start, 9)):
        return safetensors.read(file.part(start, file.size), contents)
    return [part for chunk in chunks for part in _read_chunk(file.part(chunk.start, chunk.length), chunk, contents)]


def _read_chunk(data: Window, chunk: Chunk, contents: Contents) -> list[Tensor]:
    if chunk.shape is None and data.at(0, 4) != torch_file.ZIP_MAGIC:
        return []  # a planner may store any bytes
    try:
        parts = torch_file.read_zip(data, contents)
    except Broken as error:
        raise Broken("damaged", f"is damaged in its chunk of {chunk.key}") from error
    if chunk.shape is not None and [part.shape for part in parts] != [chunk.shape]:
        raise Broken("damaged", f"holds another shape for {chunk.key} than the metadata: is it from another save?")
    for part in parts:
        part.key = chunk.key
    return parts


def _check_coverage(catalogue: Catalogue, index: Path, contents: Contents) -> None:
    for key, tensor in catalogue.tensors.items():
        stored, needed = sum(catalogue.pieces[key].values()), math.prod(tensor.shape)
        if stored < needed:
            contents.complain("missing", index, f"covers only {stored:,} of the {needed:,} values of {key}", key=key)


def _read_unfinished(folder: Path, shards: Sequence[Path], contents: Contents) -> None:
    """Without metadata nothing can be loaded, but the shards tell which rank the others waited for."""
    for path in shards:
        with contents.blaming(path, rank_of(path.name)), contents.open(path) as file:
            if file.at(0, 4) == torch_file.ZIP_MAGIC and not torch_file.ends_as_zip(file):
                raise Broken("truncated", f"is cut short at {units.size(file.size)}")
    ranks = RankSet(int(rank_of(path.name)) for path in shards)
    if absent := RankSet.below(ranks.spans[-1][1]) - ranks:
        message = f"{who(Members(absent)).capitalize()} wrote no shard."
        contents.problems.append(Problem("missing", message, ranks=str(absent), file=contents.name(folder)))
    message = f"is missing, so the save never finished; there are shards of {who(Members(ranks))}"
    contents.complain("missing", folder / ".metadata", message)
