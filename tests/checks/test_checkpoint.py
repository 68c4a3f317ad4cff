"""`check checkpoint`, on files that torch and safetensors really wrote."""

import json
import os
import pickle
import random
import sys
import warnings
import zipfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from stacktree.checks.checkpoint import numbers
from stacktree.checks.checkpoint.survey import survey
from stacktree.checks.output import text
from tests.support import STACKTREE, run

NAN, INF = float("nan"), float("inf")
WRITERS = {
    "torch": torch.save,
    "torch-legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "safetensors": save_file,
}
every_format = pytest.mark.parametrize("format", WRITERS)


def check(path):
    return survey(lambda doing: None, str(path))


def problems(path):
    return [(each.kind, each.file) for each in check(path).problems]


def weights():
    return {f"layer{index}.weight": torch.ones(32, 64) for index in range(4)}


def saved(tmp_path, state, format="torch"):
    WRITERS[format](state, tmp_path / "model.pt")
    return tmp_path / "model.pt"


def tensors(result):
    return {each["key"]: each for each in result.document()["tensors"]}


@every_format
def test_lists_keys_shapes_dtypes_and_size(tmp_path, format):
    dtypes = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int8, torch.bool)
    state = {str(dtype): torch.ones(3, 5, dtype=dtype) for dtype in dtypes} | {"none": torch.ones(0, 2)}
    path = saved(tmp_path, state, format)
    result = check(path)
    assert result.passed
    assert (result.details["formats"], result.details["bytes"]) == ([format], path.stat().st_size)
    assert {key: (each["shape"], f"torch.{each['dtype']}", each["bytes"]) for key, each in tensors(result).items()} == {
        key: (tuple(tensor.shape), str(tensor.dtype), tensor.nbytes) for key, tensor in state.items()
    }


@every_format
def test_names_the_non_finite_tensor(tmp_path, format):
    state = weights() | {"large": torch.zeros(numbers.BLOCK, dtype=torch.bfloat16)}
    state["large"][[0, -2, -1]] = torch.tensor([NAN, NAN, -INF], dtype=torch.bfloat16)
    [problem] = check(saved(tmp_path, state, format)).problems
    assert (problem.kind, problem.key) == ("non-finite", "large")
    assert "2 NaNs and 1 infinity" in problem.message


@pytest.mark.parametrize("dtype", [name for name in numbers.FLOATS if "complex" not in name])
def test_counts_agree_with_torch_on_random_bits(dtype):
    data = random.Random(1).randbytes(1 << 19) + b"\0\0\0\0\0\0\xf0\x7f\0\0\x80\xff\0\0\x80\x7f"
    values = torch.frombuffer(bytearray(data), dtype=getattr(torch, dtype)).double()
    assert numbers.count_in_block(data, dtype) == (values.isnan().sum(), values.isinf().sum())


@every_format
def test_a_file_cut_anywhere_is_truncated(tmp_path, format):
    path = saved(tmp_path, weights(), format)
    whole = path.read_bytes()
    for size in [*range(0, 700, 23), *range(700, len(whole), 997), len(whole) - 30, len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert problems(path) == [("truncated", "model.pt")], size
    path.write_bytes(whole[: len(whole) * 6 // 10])
    assert "2 of 4 tensors lost. The first is layer" in check(path).problems[0].message


@every_format
def test_random_damage_never_escapes_as_an_exception(tmp_path, format):
    path = saved(tmp_path, {"a": torch.ones(4), "b": torch.ones(2, 2)}, format)
    whole, dice, failed = path.read_bytes(), random.Random(2), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[dice.randrange(len(whole))] = dice.randrange(256)
        path.write_bytes(damaged)
        failed += text(check(path)).startswith("FAILED")
    assert failed > 40


def test_one_wrong_bit_fails_the_checksum(tmp_path):
    path = saved(tmp_path, weights())
    data = bytearray(path.read_bytes())
    data[len(data) * 6 // 10] ^= 1
    path.write_bytes(data)
    assert "layer2.weight does not match its checksum" in check(path).problems[0].message


def test_files_without_checksums_or_zipped_again_pass(tmp_path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert check(saved(tmp_path, weights())).passed
    with zipfile.ZipFile(saved(tmp_path, weights() | {"bad": torch.tensor([1, NAN])})) as original:
        members = {name: original.read(name) for name in original.namelist()}
    with zipfile.ZipFile(tmp_path / "again.pt", "w", zipfile.ZIP_DEFLATED) as again:
        for name, data in members.items():
            again.writestr(name, data)
    assert [each.key for each in check(tmp_path / "again.pt").problems] == ["bad"]


def test_a_view_answers_only_for_its_own_elements(tmp_path):
    base = torch.zeros(4, 6)
    base[1, 5] = NAN
    state = {"rows": base[2:], "columns": base[:, :5], "last": base[:, 5], "turned": base.t(), "none": base[1:1]}
    assert [each.key for each in check(saved(tmp_path, state)).problems] == ["last", "turned"]


def test_finds_tensors_in_a_whole_training_state(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    tagged = torch.ones(2, dtype=torch.float8_e4m3fn)
    tagged.tag = "x"
    state = {"model": model, "optimizer": [{0: {"mean": torch.ones(2, dtype=torch.complex64)}}], "tagged": tagged}
    state |= {"best": torch.tensor(INF), "step": 7, "seen": {1, 2}, "loop": state}
    result = check(saved(tmp_path, state))
    assert result.passed
    assert list(tensors(result))[:5] == ["model.0.weight", "model.0.bias", "optimizer.0.0.mean", "tagged", "best"]
    assert result.notes == ["These scalars are infinite, which may be intended: best."]


def test_tensors_without_data_fail(tmp_path):
    assert problems(saved(tmp_path, {"w": torch.empty(3, device="meta")})) == [("missing", "model.pt")]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.live
def test_runs_nothing_of_a_checkpoint(tmp_path, stacktree):
    state = {"w\x1b[2J": torch.ones(2), "code": MakesFolder(tmp_path / "ran")}
    torch.save(state, tmp_path / "zip.pt")
    WRITERS["torch-legacy"](state, tmp_path / "legacy.pt")
    (tmp_path / ".metadata").write_bytes(pickle.dumps(state["code"]))
    (tmp_path / "msgspec.py").write_text("open('ran', 'w')")
    result = stacktree("check", "checkpoint", ".")
    assert not (tmp_path / "ran").exists()
    assert result.returncode == 3
    assert ".metadata is damaged" in result.stdout
    assert "would call posix.mkdir" in result.stdout
    assert r"w\x1b[2J" in result.stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (bytes(4096), "zeros"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><title>403</title>", "web page"),
        (pickle.dumps(list(range(99))), "plain pickle"),
        (b"just some words, and many of them", "neither"),
    ],
)
def test_says_what_a_file_is_instead(tmp_path, content, words):
    (tmp_path / "model.pt").write_bytes(content)
    assert words in check(tmp_path / "model.pt").problems[0].message


@pytest.fixture
def sharded(tmp_path):
    shards = {key: f"model-0000{n}-of-00004.safetensors" for n, key in enumerate(weights(), 1)}
    for key, name in shards.items():
        save_file({key: torch.ones(8)}, tmp_path / name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    return index, [tmp_path / name for name in shards.values()]


def test_missing_shards_are_named_with_or_without_the_index(tmp_path, sharded):
    index, shards = sharded
    assert check(index).passed
    assert len(tensors(check(tmp_path))) == 4
    shards[3].unlink()
    save_file({"other": torch.ones(8)}, shards[0])
    assert problems(index) == problems(tmp_path) == [("missing", shards[0].name), ("missing", shards[3].name)]
    index.unlink()
    assert problems(tmp_path) == [("missing", shards[3].name)]


@pytest.mark.parametrize("content", ['{"weight_map": {"a": "', "[]", '{"weight_map": {"a": "../model.pt"}}'])
def test_a_bad_index_is_damaged(sharded, content):
    sharded[0].write_text(content)
    assert problems(sharded[0]) == [("damaged", sharded[0].name)]


def test_an_empty_folder_or_a_pipe_is_no_pass(tmp_path):
    assert problems(tmp_path) == [("missing", "")]
    os.mkfifo(tmp_path / "model.pt")
    assert problems(tmp_path) == [("unreadable", "model.pt")]


@pytest.mark.parametrize("format", list(dcp.filesystem.SerializationFormat))
def test_a_distributed_checkpoint_in_either_serialization(tmp_path, format):
    state = weights() | {"step": 3}
    state["layer1.weight"][0, 0] = NAN
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, serialization_format=format), no_dist=True)
    result = check(tmp_path)
    assert [(each.key, each.ranks) for each in result.problems] == [("layer1.weight", "0")]
    assert {each["shape"] for each in tensors(result).values()} == {(32, 64)}


@pytest.mark.live
def test_the_command_exits_by_the_contract(tmp_path, stacktree):
    path = saved(tmp_path, weights())
    whole = stacktree("check", "checkpoint", path.name)
    assert (whole.returncode, whole.stdout[:17]) == (0, "PASSED  model.pt:")
    os.truncate(path, 20000)
    half = stacktree("check", "checkpoint", path.name, "--format", "json")
    assert (half.returncode, half.json()["passed"], half.json()["problems"][0]["kind"]) == (3, False, "truncated")
    absent = stacktree("check", "checkpoint", "nothing.pt")
    assert (absent.returncode, absent.stdout) == (1, "")
    assert "No such file" in absent.stderr


@pytest.mark.live
def test_a_file_larger_than_memory(tmp_path):
    size = 512 << 20
    header = json.dumps({"w": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "large.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek(size - 4, os.SEEK_CUR)
        file.write(b"\xff" * 4)
    result = run("prlimit", f"--data={size // 4}", STACKTREE, "check", "checkpoint", tmp_path)
    assert "w has 1 NaN among its 134,217,728 values" in result.stdout


@pytest.mark.live
@pytest.mark.skipif(sys.platform != "linux", reason="Leases are Linux's.")
def test_a_read_that_hangs_is_attached_to(tmp_path, stacktree, start_job):
    """While another process holds a lease on a file, opening it blocks, as on a file server that is gone."""
    path = saved(tmp_path, weights())
    start_job(sys.executable, Path(__file__).with_name("jobs") / "lease.py", path).wait_for_output("held")
    result = stacktree("check", "checkpoint", path, "--timeout", "2", "--format", "json")
    document = result.json()
    assert (result.returncode, document["problems"][0]["kind"]) == (3, "timeout")
    assert "reading model.pt" in document["problems"][0]["message"]
    assert document["verdict"]["summary"]
    assert "scan.py" in (tmp_path / document["folder"] / "report.txt").read_text()
