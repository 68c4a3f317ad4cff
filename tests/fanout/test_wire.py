"""An agent's output, with what a login shell may print around it."""

import pytest

from stacktree.agent.wire import frame
from stacktree.fanout.wire import End, Hello, RecordReader


@pytest.mark.parametrize("banner", [b"", b"Welcome <admin@site>\n", b'<?xml version="1.0"?>\n', b"==> <eek> <==\n"])
@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_records_are_found_behind_a_banner_however_they_are_cut(banner, piece):
    data = banner + frame({"type": "hello", "host": "gpu01"}) + frame({"type": "end"})
    reader = RecordReader()
    records = [record for start in range(0, len(data), piece) for record in reader.feed(data[start : start + piece])]
    assert records == [Hello("gpu01"), End()]
