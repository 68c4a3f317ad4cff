"""No bytes crash a reader, or anything downstream of it. FUZZ_ROUNDS=2000 looks for longer."""

import gzip
import os
import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stacktree
from stacktree.model import snapshot_file
from tests.analysis import test_flight_recorder as flight
from tests.analysis import test_log_events as events
from tests.readers.samples import RECORDED
from tests.readers.test_layouts import PREFIXES, TITLES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "12"))
FILES = [
    *(path for folder in ("one", "logs", "native/gdb") for path in sorted((RECORDED / folder).iterdir())),
    RECORDED / "flight/group/trace_rank_2",
    RECORDED / "flight/group-json/trace_rank_2.json",
]
MESSAGES = events.timeout(0) + events.timeout(1, elements=4) + events.signalled(2, 6) + events.barrier(0, 1)
SEEDS = {f"{path.parent.name}/{path.name}": path.read_bytes()[:12_000] for path in FILES} | {
    "messages": (MESSAGES + events.raised(3, events.CUDA) + events.KERNEL.format(7, "python")).encode(),
    "nccl": flight.dumps([flight.call(1, "recv 0<-1", "a"), flight.call(2)])["nccl_trace_rank_0"],
    "snapshot": snapshot_file.encode(stacktree.load(RECORDED / "logs/torchrun-memory.log", RECORDED / "flight/size")),
}
LINES = sorted({line for data in SEEDS.values() for line in data.split(b"\n") if len(line) < 400})
LABELS = [label.format(rank).encode() for label in (*PREFIXES, *(f"{title}\n" for title in TITLES)) for rank in (0, 1)]
NUMBERS = [b"0", b"-1", b"00", b"16777215", b"16777216", b"9" * 19, b"9" * 5000, "٣²".encode(), b"1.5", b""]


def survives(read, data):
    """Either a clear error, or a snapshot that can be saved, analysed and shown."""
    try:
        snapshot = read({"trace_2": data})
    except stacktree.StacktreeError as error:
        assert error.cause.endswith((".", "-"))
        return
    assert snapshot_file.decode(snapshot_file.encode(snapshot), "saved") == snapshot
    report = stacktree.analyze(snapshot)
    assert all(stacktree.render(report, format) for format in ("text", "json", "dot"))


def mutated(data, choice):
    for _ in range(choice.randint(1, 4)):
        at, end = sorted(choice.randint(0, len(data)) for _ in range(2))
        number = choice.choice([*re.finditer(rb"\d+", data), None])
        data = choice.choice(
            [
                data[:at] + choice.randbytes(1) + data[at + 1 :],
                data[:at] + bytes([choice.randrange(4)]) + data[at + 1 :],
                data[:at] + data[min(end, at + 40) :],
                data[:end] + data[at:],
                data[:at] + choice.choice(LABELS) + data[at:],
                data[:at] + b"\n" + choice.choice(LINES) + b"\n" + data[at:],
                data[: number.start()] + choice.choice(NUMBERS) + data[number.end() :] if number else data[:end],
            ]
        )
    return data


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_real_files(name, read):
    choice = random.Random(name)
    for _ in range(ROUNDS):
        survives(read, mutated(SEEDS[name], choice))


def test_real_lines_in_any_order(read):
    choice = random.Random(0)
    for _ in range(ROUNDS * 10):
        labels = [b"", *choice.sample(LABELS, 2)]
        survives(read, b"\n".join(choice.choice(labels) + choice.choice(LINES) for _ in range(40)))


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=ROUNDS * 10,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.sampled_from(
        [b"", b"\x80\2", b"\x80\4", b"\x1f\x8b", b"\xff\xfe", b"\xff\xfe\0\0", b'[{"pid"', b'{"pg_config"']
    ),
    st.binary(max_size=200),
    st.booleans(),
)
def test_any_bytes(read, start, rest, packed):
    survives(read, gzip.compress(start + rest) if packed else start + rest)
